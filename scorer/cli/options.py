"""Turns declared options into click's flags."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from pairscore.cli.help import Decorator, Flag, stacked
from pairscore.options import Option, declared, defaults, take
from pairscore.settings import FILES, Dialect, Layout, ModelSettings, Request, take_models

_PER_MODEL = ("model", "revision", "name")


def flags(group: type, *only: str, **changed: Option) -> Decorator:
    """Add a flag for each option of a group, or for `only` these. Each is an argument of its own.

    A flag's value is left as text, for the group to convert and check.
    """
    options = declared(group) | changed
    return stacked(*(_flag(name, options[name], defaults(group)[name]) for name in only or options))


def _flag(name: str, option: Option, default: Any) -> Decorator:
    spellings = option.flags or (f"--{name.replace('_', '-')}",)
    is_one_choice = option.choices and not isinstance(default, tuple)
    return click.option(
        *spellings,
        name,
        cls=Flag,
        heading=option.heading,
        help=f"{option.help} Repeatable." if option.repeatable else option.help,
        metavar=option.metavar,
        type=click.Choice(option.choices) if is_one_choice else None,
        multiple=option.repeatable,
        required=default is dataclasses.MISSING,
        **({"is_flag": True} if default is False else {}),
        **({"default": default} if isinstance(default, str) else {}),
    )


def gathered(argument: str, gather: Callable[[dict[str, Any]], Any], added: Decorator) -> Decorator:
    """Add flags whose values reach the command as one argument, which `gather` takes from them."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def collect(**values: Any) -> Any:
            group = gather(values)
            return command(**values, **{argument: group})

        return added(collect)

    return decorate


def _one_model(values: dict[str, Any]) -> ModelSettings:
    settings, *others = take_models(values)
    if others:
        raise click.UsageError("this command takes one model at one revision")
    return settings


def _changed(group: type, *names: str, **changes: Any) -> dict[str, Option]:
    """Copy some of a group's declarations, with the same changes to each."""
    return {name: dataclasses.replace(declared(group)[name], **changes) for name in names}


model_flags = flags(ModelSettings, **_changed(ModelSettings, *_PER_MODEL, repeatable=True))
_take_dialect = functools.partial(take, Dialect)

model_options = gathered("settings", _one_model, model_flags)
sweep_options = gathered("models", take_models, model_flags)
layout_options = gathered("layout", functools.partial(take, Layout), flags(Layout))
dialect_options = gathered("dialect", _take_dialect, flags(Dialect))
# For a command whose own --format says how it prints.
input_dialect_options = gathered(
    "dialect",
    _take_dialect,
    flags(Dialect, **_changed(Dialect, "format", flags=("--input-format",))),
)
chat_option = flags(Request, "chat")
plain_csv_option = click.option(
    "--plain-csv",
    cls=Flag,
    heading=FILES,
    is_flag=True,
    help="Write CSV cells unchanged, even if they look like formulas.",
)
