"""Benchmarks: `make bench`, `make bench-scale` and `make bench-gpu`."""
