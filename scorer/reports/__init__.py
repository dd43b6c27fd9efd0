"""Tables, figures and self-contained HTML pages."""

from pairscore.reports.document import report
from pairscore.reports.figures import Figure, plot_estimates
from pairscore.reports.page import Section, export, render_markdown, write_page
from pairscore.reports.tables import Table

__all__ = [
    "Figure",
    "Section",
    "Table",
    "export",
    "plot_estimates",
    "render_markdown",
    "report",
    "write_page",
]
