"""Options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from pairscore.settings import DTYPES, METHODS, SEGMENTERS, ModelSettings

_MODEL_OPTIONS = (
    click.option("-m", "--model", required=True, help="A hub name or a folder."),
    click.option("--revision", help="A branch, tag or commit of a hub model."),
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


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the model's options to a command, which receives them as one argument, `settings`."""

    @functools.wraps(command)
    def collect(**values: Any) -> Any:
        chosen = {field.name: values.pop(field.name) for field in dataclasses.fields(ModelSettings)}
        return command(settings=ModelSettings(**chosen), **values)

    wrapped: Callable[..., Any] = collect
    for option in reversed(_MODEL_OPTIONS):
        wrapped = option(wrapped)
    return wrapped


def comma_list(_ctx: click.Context, _param: click.Parameter, value: str | None) -> tuple[str, ...]:
    """A click callback for options of the form `A,B,C`."""
    return tuple(name.strip() for name in value.split(",")) if value else ()
