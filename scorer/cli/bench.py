"""Defines `pairscore bench`."""

from pathlib import Path

import click

from pairscore.cli.options import chat_option, dialect_options, layout_options, model_options
from pairscore.errors import PairscoreError
from pairscore.settings import Dialect, Layout, ModelSettings, Request, check_fast


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--fast", is_flag=True, help="Time --fast too, in a row of its own.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .json file for the figures.",
)
@click.option(
    "--items",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="How many items to time, from the first.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace the output.")
@layout_options
@model_options
@chat_option
@dialect_options
def bench(
    source: str,
    settings: ModelSettings,
    layout: Layout,
    chat: bool,
    fast: bool,
    dialect: Dialect,
    output: Path | None,
    items: int,
    repeats: int,
    overwrite: bool,
) -> None:
    """Measure throughput, memory and exactness on your own model and file."""
    check_fast(settings, fast)
    if output and output.suffix != ".json":
        raise PairscoreError(f"{output}: the figures are written as .json")
    if output and output.exists() and (not overwrite or output.resolve() == Path(source).resolve()):
        raise PairscoreError(
            f"{output} exists; choose another name, or pass --overwrite if it is no input"
        )

    from pairscore.timing import figures
    from pairscore.timing.own_data import first_items, time_own_data

    table = first_items(source, dialect, layout, Request(chat=chat), settings.separator, items)
    report = time_own_data(table, settings, repeats, fast, chat)
    work = report["work"]
    click.echo(
        f"{settings.model}, {settings.dtype}: {work['sentences']:,} sentences of "
        f"{work['tokens']:,} tokens, "
        f"{work['forward']:,} through the model. Medians of {repeats} runs.\n"
        f"Matrix-product peak: {report['peak_gflops']:,.0f} GFLOP/s. "
        f"Reference: {report['reference']}.\n\n" + figures.table(report["results"])
    )
    if output:
        try:
            figures.save(report, output)
        except OSError as error:
            raise PairscoreError(f"cannot write {output}: {error.strerror}") from error
