"""The parts that the decoder's layers are built from, one kind to a file."""
