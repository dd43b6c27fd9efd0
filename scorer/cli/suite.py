"""`pairscore suite`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pairscore.cli.options import chat_option, plain_csv_option, sweep_options
from pairscore.cli.questions import FILE
from pairscore.errors import PairscoreError
from pairscore.settings import ModelSettings

if TYPE_CHECKING:
    import polars as pl


@click.command()
@click.argument("files", metavar="SUITE.json...", nargs=-1, required=True, type=FILE)
@sweep_options
@chat_option
@click.option("-o", "--out", type=FILE, help="One verdict an item. [default: standard output]")
@click.option(
    "--predictions",
    type=click.Choice(["all", "first"]),
    default="all",
    show_default=True,
    help="Which of a suite's predictions an item must meet.",
)
@click.option(
    "--scores", type=FILE, help="Also write each region's scores, for compare and report."
)
@plain_csv_option
@click.option("--overwrite", is_flag=True, help="Replace existing files.")
@click.option("-q", "--quiet", is_flag=True, help="Show neither progress nor the summary.")
def suite(
    files: tuple[Path, ...],
    models: tuple[ModelSettings, ...],
    chat: bool,
    out: Path | None,
    predictions: str,
    scores: Path | None,
    plain_csv: bool,
    overwrite: bool,
    quiet: bool,
) -> None:
    """Run SyntaxGym test suites, and judge each item by its predictions."""
    from pairscore.io import check_output, write_results
    from pairscore.suites.running import read_suites

    if out and scores and out.resolve() == scores.resolve():
        raise PairscoreError("-o and --scores name the same file")
    for path in filter(None, (out, scores)):
        check_output(path, files, overwrite)
    suites = read_suites(files, predictions)

    from pairscore.suites.sweep import sweep_suites

    verdicts, regions, provenance = sweep_suites(suites, models, chat, progress=not quiet)
    provenance |= {"predictions": predictions}
    write_results(verdicts, out, provenance, overwrite=overwrite, plain_csv=plain_csv)
    if scores:
        write_results(regions, scores, provenance, overwrite=overwrite, plain_csv=plain_csv)

    if not quiet:
        click.echo(_summary(verdicts), err=True, nl=False)
    if unscored := verdicts["correct"].null_count():
        click.echo(f"{unscored} items could not be judged; `status` says why.", err=True)
        sys.exit(3)


def _summary(verdicts: "pl.DataFrame") -> str:
    from pairscore.reports.findings import tables
    from pairscore.stats.analysis import analyse
    from pairscore.stats.question import Question

    return tables(analyse(verdicts, Question()))[0].render("text")
