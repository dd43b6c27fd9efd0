"""The papers' two architectures, with fairseq's arithmetic. Both stop short of the output layer."""
