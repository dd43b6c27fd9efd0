"""`pairscore score`."""

import re
import sys
from pathlib import Path
from typing import Any

import click

from pairscore.cli.dialect import dialect_options
from pairscore.cli.help import GroupedCommand
from pairscore.cli.options import sweep_options
from pairscore.cli.score_options import layout_options, request_options
from pairscore.cli.stopping import stopping
from pairscore.jobs.job import COMMIT_EVERY, Job, unfinished


def _shard(
    _ctx: click.Context, _param: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (found := re.fullmatch(r"(\d+)/(\d+)", value)):
        raise click.BadParameter("write it as I/N, such as 0/3")
    return int(found[1]), int(found[2])


def _how_to_go_on(output: Path | None) -> str:
    if output is None:
        return "With -o FILE, a stopped job can be resumed"
    if unfinished(output).exists():
        return f"The work so far is in {unfinished(output)}; run the same command to resume"
    if output.exists():
        return f"There is nothing to resume; {output} is a whole file"
    return "Nothing was scored yet; run the same command to resume from the start"


_HEADINGS = {
    "Where the sentences are": "--variants --context --no-context --item --condition --alternate "
    "--columns --choices --word-rows --settings --regions --region-marker --separator",
    "What to score": "--words --word-correction --truncate --stride --leading-space --eos --bos "
    "--predictors --top-k --frequencies",
    "The model": "--revision --name --tokenizer --chat --method --segmenter --device --dtype "
    "--batch-tokens --trust-remote-code --allow-pickle",
    "How the files are written": "--input-format --encoding --delimiter --quotes --sheet",
    "Long runs": "--restart --commit-every --shard --ray --workers",
}


@click.command(cls=GroupedCommand, headings=_HEADINGS)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@sweep_options
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A .parquet, .arrow, .csv, .tsv, .jsonl or .xlsx file. [default: TSV on standard output]",
)
@request_options
@layout_options
@dialect_options
@click.option("--overwrite", is_flag=True, help="Replace a finished OUT.")
@click.option("--restart", is_flag=True, help="Discard the unfinished work for OUT.")
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only show the first item as it will be scored, and estimate the time.",
)
@click.option(
    "--commit-every",
    type=float,
    default=COMMIT_EVERY,
    metavar="SECONDS",
    show_default=True,
    help="About how often finished work is saved.",
)
@click.option("--shard", callback=_shard, metavar="I/N", help="Score part I of N, counted from 0.")
@click.option("--ray", metavar="ADDRESS|local", help="Score on a Ray cluster, or start one here.")
@click.option("--workers", type=int, help="Ray workers. [default: one per GPU, or per 8 cores]")
@click.option("-q", "--quiet", is_flag=True, help="Show neither progress nor the summary.")
def score(
    inputs: tuple[str, ...],
    output: str | None,
    restart: bool,
    dry_run: bool,
    quiet: bool,
    **options: Any,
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
    with stopping(lambda: _how_to_go_on(path)):
        from pairscore.jobs import summary as report
        from pairscore.jobs.estimate import forecast
        from pairscore.jobs.run import run_job

        if dry_run:
            click.echo(report.describe_forecast(forecast(job), len(job.models)))
            return
        summary = run_job(job, restart=restart)
    lines = report.unscored_lines(summary.unscored) if quiet else [report.describe(summary, path)]
    for line in lines:
        click.echo(line, err=True)
    if summary.unscored:
        sys.exit(3)
