"""The options that `compare` and `report` share: the fields of `pairscore.stats.question`."""

from pathlib import Path
from typing import Any

import click

from pairscore.cli.help import stacked
from pairscore.cli.options import comma_list

FILE = click.Path(dir_okay=False, path_type=Path)


def _each(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(comma_list(ctx, param, value) for value in values if value)


def _together(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(name for names in _each(ctx, param, values) for name in names)


def _names(*flags: str, metavar: str, help: str) -> Any:
    return click.option(*flags, multiple=True, callback=_together, metavar=metavar, help=help)


HEADINGS = {
    "Items and groups": "--by --item --factors --conditions",
    "What is measured": "--measure --region --at --at-base --spill",
    "Tests": "--contrast --interaction --delta --setting",
    "Human judgments": "--ratings --gold --labels --human",
    "Intervals": "--interval --confidence --resamples --seed",
    "Tables that another program saved": "--input-format --encoding --delimiter --quotes --sheet",
}

question_options = stacked(
    click.argument("scores", nargs=-1, required=True, type=click.Path(path_type=Path)),
    _names(
        "--stat",
        "stats",
        metavar="NAME,...",
        help="accuracy, preference or contrasts. [default: what suits the scores]",
    ),
    _names("--by", metavar="COL,...", help="Group by these columns, as well as by model."),
    _names("--item", metavar="COL,...", help="The columns that name an item. [default: item]"),
    _names("--factors", metavar="COL,...", help="The columns that make up the condition."),
    _names("--conditions", metavar="A,B,...", help="The conditions to use; A is expected to win."),
    _names("--region", metavar="NAME,...", help="Use these regions only: names, or places from 1."),
    click.option(
        "--measure",
        type=click.Choice(["sum", "mean", "char", "byte", "slor"]),
        help="Scores summed; per token, character or byte; or SLOR. [default: sum for accuracy "
        "and contrasts, else mean]",
    ),
    click.option("--at", metavar="COL", help="In word scores, use the word whose place COL gives."),
    click.option(
        "--at-base",
        type=int,
        default=1,
        metavar="0|1",
        show_default=True,
        help="The first word's place.",
    ),
    click.option("--spill", default=0, metavar="N", help="Add the N words after that of --at."),
    click.option(
        "--contrast",
        "contrasts",
        multiple=True,
        callback=_each,
        metavar="A,B",
        help="Test the surprisal of A minus that of B. Repeatable. [default: every pair]",
    ),
    _names("--interaction", metavar="A,B,C,D", help="Test (A - B) - (C - D)."),
    _names("--delta", metavar="S1,S2", help="The preference in setting S1 minus that in S2."),
    click.option("--setting", metavar="COL", help="The settings' column. [default: setting]"),
    click.option("--ratings", metavar="COL", help="Correlate with this column of human ratings."),
    click.option(
        "--gold",
        metavar="COL",
        help="Each item's right condition: gives F1, and accuracy with --stat accuracy.",
    ),
    click.option(
        "--labels",
        metavar="COL",
        help="Acceptability of unpaired sentences, 1 or 0: gives AUC and MCC.",
    ),
    click.option("--human", type=FILE, help="The table with those columns. [default: the scores]"),
    click.option(
        "--interval",
        type=click.Choice(["wilson", "bootstrap"]),
        default="wilson",
        show_default=True,
        help="The interval of an accuracy.",
    ),
    click.option("--confidence", default=0.95, show_default=True, help="The intervals' level."),
    click.option("--resamples", default=2000, show_default=True, help="For the bootstrap."),
    click.option("--seed", default=0, show_default=True, help="For the bootstrap."),
)
