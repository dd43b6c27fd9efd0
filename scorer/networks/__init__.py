"""Defines the papers' two architectures as fairseq does, without their output layers."""
