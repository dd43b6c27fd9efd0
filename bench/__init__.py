"""Holds the benchmarks that `docs/performance.md` describes."""
