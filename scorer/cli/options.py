"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from pairscore.cli.help import stacked
from pairscore.settings import DTYPES, METHODS, SEGMENTERS, take_models

_MODEL = "A hub name or a folder."
_REVISION = "A branch, tag or commit of a hub model."
_NAME = "What the column `model` says."

_one_model = stacked(
    click.option("-m", "--model", required=True, multiple=True, help=_MODEL),
    click.option("--revision", multiple=True, help=_REVISION),
    click.option("--name", multiple=True, help=_NAME),
)
_several_models = stacked(
    click.option("-m", "--model", required=True, multiple=True, help=f"{_MODEL} Repeatable."),
    click.option("--revision", multiple=True, help=f"{_REVISION} Repeatable."),
    click.option("--name", multiple=True, help=f"{_NAME} One for each -m."),
)
_how_to_run = stacked(
    click.option("--tokenizer", metavar="NAME", help="Another hub name or folder's tokenizer."),
    click.option(
        "--device", default="auto", help="cpu, cuda, cuda:N or mps. [default: cuda, else cpu]"
    ),
    click.option("--dtype", type=click.Choice(DTYPES), default="float32", show_default=True),
    click.option("--bos", default="auto", metavar="auto|none|TOKEN", help="The start token."),
    click.option(
        "--separator", help="What joins context and text, and regions. [default: by script]"
    ),
    click.option(
        "--method",
        type=click.Choice(METHODS),
        default="auto",
        help="How to score. [default: causal, or pll for a masked LM]",
    ),
    click.option(
        "--segmenter",
        type=click.Choice(SEGMENTERS),
        help="Split into morphemes before SentencePiece. [default: as the model says]",
    ),
    click.option(
        "--batch-tokens",
        type=click.IntRange(1),
        help="Tokens per batch. [default: fitted to the device]",
    ),
    click.option("--trust-remote-code", is_flag=True, help="Run the model's own Python code."),
    click.option(
        "--allow-pickle", is_flag=True, help="Unpickle arbitrary objects in a checkpoint."
    ),
)
chat_option = click.option(
    "--chat",
    is_flag=True,
    help="Score the text as a reply to the context, under the model's chat template.",
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add one model's options to a command, which receives them as one argument, `settings`."""

    @functools.wraps(command)
    def collect(**values: Any) -> Any:
        settings, *others = take_models(values)
        if others:
            raise click.UsageError("this command takes one model at one revision")
        return command(settings=settings, **values)

    return _one_model(_how_to_run(collect))


def sweep_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """As `model_options`, but the command receives several, as `models`."""

    @functools.wraps(command)
    def collect(**values: Any) -> Any:
        models = take_models(values)
        return command(models=models, **values)

    return _several_models(_how_to_run(collect))


def comma_list(_ctx: click.Context, _param: click.Parameter, value: str | None) -> tuple[str, ...]:
    """A click callback for options of the form `A,B,C`."""
    return tuple(name.strip() for name in value.split(",")) if value else ()
