"""The options of `pairscore score` that fill a `Layout` and a `Request`."""

import click

from pairscore.cli.help import stacked
from pairscore.cli.options import chat_option, comma_list
from pairscore.settings import LEVELS, WORD_RULES

_COLUMNS = "COL,..."

layout_options = stacked(
    click.option(
        "--variants", callback=comma_list, metavar=_COLUMNS, help="A wide table's sentence columns."
    ),
    click.option(
        "--context", callback=comma_list, metavar=_COLUMNS, help="The context's columns, in order."
    ),
    click.option("--no-context", is_flag=True, help="Ignore a column `context`."),
    click.option(
        "--item", callback=comma_list, metavar=_COLUMNS, help="The columns that name an item."
    ),
    click.option(
        "--condition",
        multiple=True,
        metavar="NAME=[COL,...|]COL,...",
        help="Build a condition from each row: its context's columns, a bar, and its regions' "
        "columns. Repeatable.",
    ),
    click.option(
        "--alternate",
        callback=comma_list,
        metavar="A,B,...",
        help="Consecutive rows take these conditions in turn, and each turn is an item.",
    ),
    click.option(
        "--columns", callback=comma_list, metavar="NAME,...", help="Names for a headerless table."
    ),
    click.option("--choices", metavar="COL", help="A list of alternatives, each a condition."),
    click.option(
        "--word-rows", metavar="COL", help="Each row is one word; the result is your own rows."
    ),
    click.option(
        "--settings",
        callback=comma_list,
        metavar="C+S+A,S+A,A",
        help="Score with the context, without it, and the column `argument` alone.",
    ),
    click.option("--regions", callback=comma_list, metavar=_COLUMNS, help="One column per region."),
    click.option("--region-marker", metavar="MARK", help="What divides the regions inside a text."),
    click.option("--limit", type=int, metavar="N", help="Only the first N items of each input."),
)

request_options = stacked(
    click.option("--level", type=click.Choice(LEVELS), default="sentence", show_default=True),
    click.option(
        "--fast", is_flag=True, help="16-bit arithmetic, with close items scored again in float32."
    ),
    click.option(
        "--words",
        type=click.Choice(WORD_RULES),
        default="auto",
        help="How to find words. [default: a `words` column, else by script]",
    ),
    click.option("--word-correction", is_flag=True, help="Apply the word-boundary correction."),
    click.option("--truncate", is_flag=True, help="Cut a context that is too long, from the left."),
    click.option(
        "--stride",
        type=int,
        metavar="N",
        help="Score a text past the model's limit in windows that advance by N tokens.",
    ),
    click.option(
        "--leading-space", is_flag=True, help="Put a space before a text with no context."
    ),
    click.option("--eos", is_flag=True, help="Score the end token too."),
    click.option(
        "--predictors",
        callback=comma_list,
        metavar="entropy,rank",
        help="Add the entropy before each unit's first token, and that token's rank.",
    ),
    click.option(
        "--top-k", type=int, metavar="K", help="Add the K likeliest tokens in that place."
    ),
    click.option(
        "--frequencies",
        metavar="FILE|LANGUAGE",
        help="Add the unigram log probability and SLOR, from word counts or wordfreq.",
    ),
    chat_option,
)
