"""Derives the flags that `compare` and `report` share from `Question`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import stacked
from pairscore.cli.options import flags
from pairscore.options import declared
from pairscore.stats.question import HEADINGS as HEADINGS
from pairscore.stats.question import Question

FILE = click.Path(dir_okay=False, path_type=Path)


def _joining_repeats(command: Callable[..., Any]) -> Callable[..., Any]:
    """Read `--by a --by b,c` as `--by a,b,c`. Each `--contrast` stays a pair of its own."""

    @functools.wraps(command)
    def joined(**values: Any) -> Any:
        for name, option in declared(Question).items():
            if option.repeatable and name != "contrasts":
                values[name] = ",".join(filter(None, values[name]))
        return command(**values)

    return joined


question_options = stacked(
    click.argument("scores", nargs=-1, required=True, type=click.Path(path_type=Path)),
    flags(Question),
    _joining_repeats,
)
