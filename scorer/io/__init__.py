"""Reading tables from the files people have, and writing results."""

from pairscore.io.read import read_table
from pairscore.io.results import read_results
from pairscore.io.writable import check_writable
from pairscore.io.write import check_output, write_results

__all__ = ["check_output", "check_writable", "read_results", "read_table", "write_results"]
