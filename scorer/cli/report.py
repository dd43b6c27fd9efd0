"""`pairscore report`"""

from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import GroupedCommand
from pairscore.cli.options import input_dialect_options, plain_csv_option
from pairscore.cli.questions import FILE, HEADINGS, question_options
from pairscore.options import names


@click.command(cls=GroupedCommand, headings=HEADINGS)
@click.option("-o", "--out", type=FILE, default="report.html", show_default=True)
@question_options
@click.option("--title", default="pairscore report", help="The page's heading.")
@click.option("--examples", default=3, show_default=True, help="Heat maps at each end, per model.")
@click.option(
    "--export",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write each table and figure as a file in this folder.",
)
@click.option(
    "--formats",
    default="md,csv,tex,svg,png,pdf",
    show_default=True,
    callback=lambda _context, _parameter, value: names(value),
    help="For --export.",
)
@click.option("--overwrite", is_flag=True, help="Replace existing files.")
@plain_csv_option
@input_dialect_options
def report(scores: tuple[Path, ...], out: Path, export: Path | None, **options: Any) -> None:
    """Write one self-contained HTML page from stored scores.

    It has the tables of `compare`, their figures, heat maps and provenance. Give region scores
    for plots by region and token scores for the heat maps; files of several levels go together.
    """
    from pairscore import reports

    written = reports.report(scores, out, export=export, **options)
    extra = f" and {len(written) - 1} files in {export}" if export else ""
    click.echo(f"Wrote {out}{extra}", err=True)
