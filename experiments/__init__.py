"""Reproduce two papers on Japanese, for `pairscore reproduce`.

The command and its output files are stable. The modules here are not: they may change in any
release.
"""
