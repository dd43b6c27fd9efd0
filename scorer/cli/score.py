"""`pairscore score`."""

import contextlib
import re
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from pairscore.cli.options import sweep_options
from pairscore.cli.score_options import layout_options, request_options
from pairscore.jobs.job import COMMIT_EVERY, Job, unfinished
from pairscore.settings import INPUT_FORMATS, QUOTES


def _shard(
    _ctx: click.Context, _param: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    if not (found := re.fullmatch(r"(\d+)/(\d+)", value)):
        raise click.BadParameter("write it as I/N, such as 0/3")
    return int(found[1]), int(found[2])


def _delimiter(_ctx: click.Context, _param: click.Parameter, value: str | None) -> str | None:
    return "\t" if value in ("tab", r"\t") else value


@contextlib.contextmanager
def _stopping(output: Path | None) -> Iterator[None]:
    """Turn Ctrl-C, SIGTERM and a failing disk into a message that says how to go on."""
    received = signal.SIGINT

    def interrupt(number: int, _frame: object) -> None:
        nonlocal received
        received = signal.Signals(number)
        raise KeyboardInterrupt

    def stop(why: str, status: int) -> None:
        if output is None:
            advice = "With -o FILE, a stopped job can be resumed"
        elif unfinished(output).exists():
            advice = f"The work so far is in {unfinished(output)}; run the same command to resume"
        elif output.exists():
            advice = f"There is nothing to resume; {output} is a whole file"
        else:
            advice = "Nothing was scored yet; run the same command to resume from the start"
        click.echo(f"pairscore: {why}. {advice}.", err=True)
        sys.exit(status)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        except KeyboardInterrupt:
            stop(f"stopped by {received.name}", 128 + received)
        except BrokenPipeError:
            raise  # as after `| head`; click ends quietly
        except OSError as error:
            stop(f"stopped: {error}", 1)


@click.command()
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
@click.option("--format", type=click.Choice(INPUT_FORMATS), help="The inputs' format.")
@click.option("--encoding", help="The inputs' encoding, such as cp932.")
@click.option("--delimiter", callback=_delimiter, metavar="CHAR|tab", help="What divides cells.")
@click.option(
    "--quotes", type=click.Choice(QUOTES), help="Whether quotation marks wrap cells or are text."
)
@click.option("--sheet", help="The name of the workbook's sheet.")
@click.option("--overwrite", is_flag=True, help="Replace a finished OUT.")
@click.option("--restart", is_flag=True, help="Discard the unfinished work for OUT.")
@click.option("--dry-run", is_flag=True, help="Only report rows, tokens, reuse and estimated time.")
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

    An input is CSV, TSV, JSON Lines, plain text, Excel, Parquet or Arrow, and may be compressed.
    After an interruption, the same command resumes.

    Exit status: 0 all scored; 2 a bad call or input, with nothing written; 3 finished, but some
    rows have a null score and a `status` that says why.
    """
    path = None if output in (None, "-") else Path(str(output))
    job = Job.of(inputs, path, progress=not quiet, **options)
    with _stopping(path):
        from pairscore.jobs import summary as report
        from pairscore.jobs.estimate import estimate
        from pairscore.jobs.run import run_job

        if dry_run:
            click.echo(report.describe_estimate(estimate(job)))
            return
        summary = run_job(job, restart=restart)
    lines = report.unscored_lines(summary.unscored) if quiet else [report.describe(summary, path)]
    for line in lines:
        click.echo(line, err=True)
    if summary.unscored:
        sys.exit(3)
