"""The flags that say how a table is written, for every command that reads one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from pairscore.settings import INPUT_FORMATS, QUOTES, Dialect


def _delimiter(_ctx: click.Context, _param: click.Parameter, value: str | None) -> str | None:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(value or "", value)


_OPTIONS = (
    click.option("--encoding", help="The tables' encoding, such as cp932."),
    click.option(
        "--delimiter", callback=_delimiter, metavar="CHAR|tab", help="What divides cells."
    ),
    click.option(
        "--quotes",
        type=click.Choice(QUOTES),
        help="Whether quotation marks wrap cells or are text.",
    ),
    click.option("--sheet", help="The name of the workbook's sheet."),
)


def dialect_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the dialect's options to a command, which receives them as one argument, `dialect`."""
    return _with_options(command, format_flags=("--format", "--input-format"))


def input_dialect_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The same, for a command whose `--format` says how it prints."""
    return _with_options(command, format_flags=("--input-format",))


def _with_options(command: Callable[..., Any], format_flags: tuple[str, ...]) -> Callable[..., Any]:
    @functools.wraps(command)
    def collect(**values: Any) -> Any:
        chosen = {field.name: values.pop(field.name) for field in dataclasses.fields(Dialect)}
        return command(dialect=Dialect(**chosen), **values)

    format_option = click.option(
        *format_flags, "format", type=click.Choice(INPUT_FORMATS), help="The tables' format."
    )
    wrapped: Callable[..., Any] = collect
    for option in reversed((format_option, *_OPTIONS)):
        wrapped = option(wrapped)
    return wrapped
