"""A command whose `--help` lists its options under headings."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class GroupedCommand(click.Command):
    """`headings` gives each heading's flags, in order. The other options come first."""

    def __init__(self, *args: Any, headings: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._headings = {heading: flags.split() for heading, flags in headings.items()}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {
            max(param.opts, key=len): record
            for param in self.get_params(ctx)
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx))
        }
        sections = {
            heading: [records.pop(flag) for flag in flags]
            for heading, flags in self._headings.items()
        }
        for heading, rows in ({"Options": list(records.values())} | sections).items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def stacked(*options: Decorator) -> Decorator:
    """Several option decorators as one, in the order of `--help`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
