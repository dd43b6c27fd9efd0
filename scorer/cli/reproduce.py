"""`pairscore reproduce`."""

import logging
import shlex
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pairscore.cli import judgments
from pairscore.cli.options import dialect_options
from pairscore.experiments.profiles import PROFILES

log = logging.getLogger("pairscore")

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path)


def _names(
    _ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    """Split at spaces and commas, except inside quotes or in the name of an existing folder."""
    names = []
    for value in values:
        words = shlex.shlex(value, posix=True)
        words.whitespace, words.whitespace_split = " \t\n,", True
        words.escape = words.commenters = ""
        try:
            names += [value] if value and Path(value).is_dir() else list(words)
        except (ValueError, OSError) as error:
            raise click.BadParameter(str(error)) from error
    return tuple(names)


@click.group(commands=judgments.COMMANDS, invoke_without_command=True)
@click.option(
    "--profile",
    type=click.Choice(list(PROFILES)),
    default="default",
    show_default=True,
    help="quick only checks that every step runs; paper trains at full size on --corpus.",
)
@click.option("-o", "--out", type=_NEW_FOLDER, default="out/reproduce", show_default=True)
@click.option(
    "--models",
    multiple=True,
    callback=_names,
    metavar="'A B'",
    help="Hub names, folders or presets of `train`, in place of the profile's. "
    "The word `default` stands for those.",
)
@click.option("--corpus", type=_FILE, help="Train on this UTF-8 text, one paragraph a line.")
@click.option(
    "--ntc-dir",
    type=click.Path(path_type=Path),
    envvar="NTC_DIR",
    show_envvar=True,
    help="A copy of the NAIST Text Corpus 1.5.",
)
@click.option("--judgments", type=_FILE, help="Votes of your own, from `reproduce import`.")
@click.option("--offline", is_flag=True, help="Download no data set.")
@click.option("--device", default="auto", help="cpu, cuda or cuda:N. [default: cuda, else cpu]")
@dialect_options
@click.pass_context
def reproduce(ctx: click.Context, **options: Any) -> None:
    """Reproduce two papers on Japanese: は/が topicalization, and relative-clause islands.

    Writes OUT/report.html, with each table also as Markdown, CSV and LaTeX. Public data is taken
    from the folder that PAIRSCORE_DATA names, or downloaded. A second run redoes only what
    changed. The subcommands collect new は/が judgments from people.
    """
    if ctx.invoked_subcommand:
        for name in ctx.params:
            if ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE:
                flag = name.replace("_", "-")
                raise click.UsageError(f"--{flag} cannot come before {ctx.invoked_subcommand}")
        return
    from pairscore.experiments import reproduction

    outcome = reproduction.run(reproduction.Options(**options))
    for remedy in outcome.missing:
        log.info(f"missing: {remedy}")
    click.echo(f"The report is {outcome.page}")
    if outcome.failed:
        click.echo(f"pairscore: it lacks {', '.join(outcome.failed)}, which you named", err=True)
        ctx.exit(3)
