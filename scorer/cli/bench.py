"""`pairscore bench`."""

from pathlib import Path

import click

from pairscore.cli.dialect import dialect_options
from pairscore.cli.options import chat_option, comma_list, model_options
from pairscore.errors import PairscoreError
from pairscore.settings import Dialect, Layout, ModelSettings, check_fast


@click.command()
@click.argument("source", metavar="INPUT")
@model_options
@chat_option
@click.option("--fast", is_flag=True, help="Time --fast too, in a row of its own.")
@dialect_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .json file for the figures.",
)
@click.option(
    "--variants", callback=comma_list, metavar="COL,COL", help="A wide table's sentence columns."
)
@click.option("--regions", callback=comma_list, metavar="COL,COL", help="One column per region.")
@click.option(
    "--items",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="How many items to time, from the first.",
)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace the output.")
def bench(
    source: str,
    settings: ModelSettings,
    chat: bool,
    fast: bool,
    dialect: Dialect,
    output: Path | None,
    variants: tuple[str, ...],
    regions: tuple[str, ...],
    items: int,
    repeats: int,
    overwrite: bool,
) -> None:
    """Measure throughput, memory and exactness on your own model and file."""
    from pairscore.io import read_table

    check_fast(settings, fast)
    if output and output.suffix != ".json":
        raise PairscoreError(f"{output}: the figures are written as .json")
    if output and output.exists() and (not overwrite or output.resolve() == Path(source).resolve()):
        raise PairscoreError(
            f"{output} exists; choose another name, or pass --overwrite if it is no input"
        )
    layout = Layout(variants, regions)
    frame = read_table(source, layout=layout, dialect=dialect)

    from pairscore.timing import figures
    from pairscore.timing.own_data import time_own_data, whole_items

    table = whole_items(frame, layout, settings.separator, source, items)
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
