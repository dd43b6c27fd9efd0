"""`pairscore compare`"""

from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import GroupedCommand
from pairscore.cli.options import input_dialect_options, plain_csv_option
from pairscore.cli.questions import FILE, HEADINGS, question_options

_PROSE = {".txt": "text", ".md": "md", ".tex": "tex"}


@click.command(cls=GroupedCommand, headings=HEADINGS)
@question_options
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "md", "tex", "csv"]),
    default="text",
    show_default=True,
    help="How tables are printed.",
)
@click.option(
    "-o", "--out", type=FILE, help="Also write them: .md, .tex, .txt, .csv, .parquet, ..."
)
@click.option("--items", type=FILE, help="Write every item's values and status to this table.")
@click.option("--overwrite", is_flag=True, help="Replace existing files.")
@input_dialect_options
@plain_csv_option
def compare(
    scores: tuple[Path, ...],
    form: str,
    out: Path | None,
    items: Path | None,
    overwrite: bool,
    plain_csv: bool,
    **options: Any,
) -> None:
    """Statistics from stored scores; no model is needed.

    Without options: accuracy for good/bad pairs, a preference for other pairs, and paired
    contrasts for larger designs and for region scores. --factors gives main effects and
    interactions. Several models on the same items are tested against each other.
    """
    import polars as pl

    from pairscore import __version__
    from pairscore.errors import PairscoreError
    from pairscore.io import check_output, write_results
    from pairscore.io.write import csv_text
    from pairscore.reports.findings import tables
    from pairscore.reports.page import check_targets, mention_engine, write_file
    from pairscore.stats.analysis import analyse, item_table
    from pairscore.stats.findings import as_given
    from pairscore.stats.question import Question
    from pairscore.stimuli.table import free_name

    question = Question(**options)
    inputs = [*scores, *filter(None, [question.human])]
    prose = _PROSE.get(out.suffix.lower()) if out else None
    if out and items and out.resolve() == items.resolve():
        raise PairscoreError("-o and --items name the same file")
    check_targets([out] if out else [], inputs, overwrite)
    for path in filter(None, [None if prose else out, items]):
        check_output(path, inputs, overwrite)

    findings = analyse(scores, question)
    own = {"table": free_name("table", findings.scores.keys)}
    named = (
        frame.rename(own, strict=False).select(pl.lit(name).alias("table"), pl.all())
        for name, frame in findings.tables.items()
    )
    stacked = as_given(pl.concat(named, how="diagonal_relaxed"))

    def render(form: str) -> str:
        if form == "csv":
            return csv_text(stacked, plain_csv=plain_csv)
        return "\n".join(table.render(form) for table in tables(findings))

    provenance = {
        "version": __version__,
        "scores": {file.where: file.provenance for file in findings.scores.files},
        "options": question.recorded_options(),
    }
    if out and prose:
        write_file(out, render(prose).encode())
    elif out:
        write_results(stacked, out, provenance, overwrite=overwrite, plain_csv=plain_csv)
    if items:
        write_results(
            as_given(item_table(findings)),
            items,
            provenance,
            overwrite=overwrite,
            plain_csv=plain_csv,
        )
    if "tex" in (form, prose):
        mention_engine(render("tex"))
    # As bytes: a redirected stream on Windows cannot encode Japanese.
    click.echo(render(form).encode(), nl=False)
