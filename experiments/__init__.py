"""The two papers that `pairscore reproduce` reproduces.

The command and its output files are stable. The modules here are not: they may change in any
release.
"""
