"""`pairscore eval`."""

import logging
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import GroupedCommand
from pairscore.cli.options import flags, plain_csv_option, sweep_options
from pairscore.cli.stopping import stopping
from pairscore.jobs.job import Running
from pairscore.settings import HEADINGS, Layout, ModelSettings, Request


def _list(ctx: click.Context, _param: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    from pairscore.benchmarks.definition import bundled
    from pairscore.benchmarks.report import describe

    for benchmark in bundled():
        start = f"{benchmark.name:<18}"
        wrapper = textwrap.TextWrapper(100, start, " " * len(start), break_on_hyphens=False)
        click.echo(wrapper.fill(describe(benchmark)) + "\n")
    ctx.exit()


@click.command("eval", cls=GroupedCommand, headings=HEADINGS)
@click.argument("names", nargs=-1, required=True, metavar="NAME[=PATH]...")
@sweep_options
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="For the scores, summary.csv and report.html.",
)
@click.option(
    "--list",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list,
    help="Show the benchmarks, with their sources, licences and papers.",
)
@flags(Layout, "limit")
@click.option("--offline", is_flag=True, help="Download no data set.")
@flags(Request, "fast", "leading_space", "truncate", "temperature", "chat", "chat_arg")
@plain_csv_option
@flags(Running, "restart", "commit_every", "ray", "workers")
@click.option("--overwrite", is_flag=True, help="Replace scores from other data or options.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def eval(
    names: tuple[str, ...],
    models: tuple[ModelSettings, ...],
    output: Path,
    quiet: bool,
    **options: Any,
) -> None:
    """Score named benchmarks, and give each one's published statistic.

    NAME is a benchmark of --list, or a .toml file that defines one. =PATH names a local copy of
    its data. After an interruption, the same command resumes.

    Exit status: 0 all scored; 2 a bad call or missing data; 3 finished, but some items are
    left out, as when they could not be scored.
    """
    if quiet:
        logging.getLogger("pairscore").setLevel(logging.WARNING)
    with stopping(lambda: f"The work so far is in {output}; run the same command to resume"):
        from pairscore.benchmarks.report import overview
        from pairscore.benchmarks.run import REPORT, Evaluation

        outcome = Evaluation(output, models, options | {"progress": not quiet}).run(names)
    for table in overview(outcome.tables):
        click.echo(table.render("text"))
    if not quiet:
        for benchmark in outcome.benchmarks:
            if benchmark.note:
                click.echo(f"{benchmark.name}: {benchmark.note}", err=True)
        click.echo(f"The report is {output / REPORT}", err=True)
    for path, causes in outcome.left_out.items():
        counts = ", ".join(f"{count:,} {cause}" for cause, count in causes.items())
        click.echo(
            f"{sum(causes.values()):,} item(s) could not be scored or compared ({counts}); "
            f"see {path}",
            err=True,
        )
    if outcome.left_out:
        sys.exit(3)
