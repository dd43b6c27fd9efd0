"""`pairscore score`."""

import sys
from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import GroupedCommand
from pairscore.cli.options import flags, model_flags, plain_csv_option
from pairscore.cli.stopping import stopping
from pairscore.jobs.job import Job, Running, unfinished
from pairscore.settings import HEADINGS, Dialect, Layout, Request


def _how_to_go_on(output: Path | None) -> str:
    if output is None:
        return "With -o FILE, a stopped job can be resumed"
    if unfinished(output).exists():
        return f"The work so far is in {unfinished(output)}; run the same command to resume"
    if output.exists():
        return f"There is nothing to resume; {output} is a whole file"
    return "Nothing was scored yet; run the same command to resume from the start"


@click.command(cls=GroupedCommand, headings=HEADINGS)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@model_flags
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A .parquet, .arrow, .csv, .tsv, .jsonl or .xlsx file. [default: TSV on standard output]",
)
@flags(Layout)
@flags(Request)
@flags(Dialect)
@plain_csv_option
@flags(Running)
@click.option(
    "--dry-run", is_flag=True, help="Only show the first item, and estimate the time and memory."
)
@click.option("-q", "--quiet", is_flag=True, help="Show neither progress nor the summary.")
def score(
    inputs: tuple[str, ...], output: str | None, dry_run: bool, quiet: bool, **options: Any
) -> None:
    """Score the sentences in files, or in standard input (-).

    An input is CSV, TSV, JSON Lines, plain text, Excel, Parquet or Arrow, and may be compressed
    or in an archive.
    After an interruption, the same command resumes.

    Exit status: 0 all scored; 2 a bad call or input, with nothing written; 3 finished, but some
    rows have a null score and a `status` that says why.
    """
    path = None if output in (None, "-") else Path(str(output))
    job = Job.of(inputs, path, progress=not quiet, **options)
    unit = "words" if job.layout.word_rows else "sentences"
    with stopping(lambda: _how_to_go_on(path)):
        from pairscore.jobs import summary as report
        from pairscore.jobs.estimate import forecast
        from pairscore.jobs.run import run_job

        if dry_run:
            click.echo(report.describe_forecast(forecast(job), len(job.models), unit))
            return
        summary = run_job(job)
    lines = (
        report.unscored_lines(summary.unscored) if quiet else [report.describe(summary, path, unit)]
    )
    for line in lines:
        click.echo(line, err=True)
    if summary.unscored:
        sys.exit(3)
