"""Read tables from the files that people have, and write results."""

from pairscore.io.read import read_table
from pairscore.io.results import read_results
from pairscore.io.write import check_output, check_writable, write_results

__all__ = ["check_output", "check_writable", "read_results", "read_table", "write_results"]
