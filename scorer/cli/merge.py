"""`pairscore merge`."""

import sys
from pathlib import Path

import click

from pairscore.cli.options import dialect_options, plain_csv_option
from pairscore.settings import Dialect


@click.command()
@click.argument("shards", nargs=-1, required=True, metavar="SHARD...")
@click.option("-o", "--output", metavar="OUT", help="[default: TSV on standard output]")
@click.option("--overwrite", is_flag=True, help="Replace a finished OUT.")
@dialect_options
@plain_csv_option
def merge(
    shards: tuple[str, ...], output: str | None, overwrite: bool, dialect: Dialect, plain_csv: bool
) -> None:
    """Join the outputs of `score --shard` in input order.

    Every shard of the job must be given, once. The exit status is that of `score`.
    """
    from pairscore.jobs.merge import merge_shards
    from pairscore.jobs.summary import unscored_lines

    path = None if output in (None, "-") else Path(str(output))
    tally = merge_shards(shards, path, overwrite, dialect, plain_csv)
    first = f"Merged {tally.sentences:,} sentences from {len(shards)} shard(s)"
    click.echo("\n".join([first, *unscored_lines(tally.unscored)]), err=True)
    if tally.unscored:
        sys.exit(3)
