"""SyntaxGym test suites."""

from pairscore.suites.running import run_suites

__all__ = ["run_suites"]
