"""The command line. Each command is a module here that imports the heavy parts when it runs."""

import gc
import logging
import sys
from importlib import import_module
from typing import Any

import click

from pairscore import __version__
from pairscore.cli.stopping import stopping
from pairscore.errors import PairscoreError

COMMANDS = (
    *("score", "eval", "merge", "compare", "suite", "report", "lm-eval"),
    *("train", "bench", "reproduce", "demo"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return getattr(import_module(f"pairscore.cli.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with stopping(lambda: "The command did not finish"):
                return super().invoke(ctx)
        except PairscoreError as error:
            click.echo(f"pairscore: {error}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="pairscore")
def main() -> None:
    """Score linguistic minimal pairs with language models."""
    logger = logging.getLogger("pairscore")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO)


def run() -> None:
    """Run the installed command."""
    # Importing torch and transformers makes a million lasting objects. Searching them for cycles
    # again and again while they load would take a good part of a short run.
    gc.set_threshold(200_000)
    main(prog_name="pairscore")
