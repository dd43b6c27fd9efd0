"""Lists the column names by which readers find a header, and stimuli their parts."""

import re
import unicodedata
from typing import NamedTuple

from pairscore.errors import PairscoreError
from pairscore.settings import Layout

OPTIONAL = frozenset({"item", "condition", "context", "words"})
# Condition and column, for BLiMP, JBLiMP and the topicalization data.
KNOWN_PAIRS = (
    {"good": "sentence_good", "bad": "sentence_bad"},
    {"good": "good_sentence", "bad": "bad_sentence"},
    {"TOP": "s_ha", "NOM": "s_ga"},
)
# Other kinds of data use these names too, so they count only in a table that has no `text`.
RUBLIMP_PAIR = {"good": "source_sentence", "bad": "target_sentence"}
# An unread column of such a name is refused, since it probably belongs before the text.
CONTEXT_NAME = re.compile(r"(context|prefix|prompt|preamble|premise)(_?\d+)?")
# For rows of words. The first are used as positions. The others only check the file's order.
POSITION_NAMES = ("position", "zone", "word_index", "word_id")
PLACE_NAMES = frozenset(
    f"{word}{number}"
    for word in ("", "word", "word_")
    for number in ("pos", "position", "index", "idx", "number", "num", "nr", "no")
)
READER_NAMES = frozenset(
    f"{reader}{ending}"
    for reader in ("subject", "subj", "participant", "reader", "worker", "pp")
    for ending in ("", "id", "_id", "_nr")
)
SOURCE_COLUMN = "source_file"  # names each row's file, where rows come from several


class Condition(NamedTuple):
    """One `--condition NAME=[COL,...|]COL,...`."""

    name: str
    context: tuple[str, ...] | None  # None without a bar
    regions: tuple[str, ...]  # "" for an empty region

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (*(self.context or ()), *self.regions)))


def parse_condition(written: str) -> Condition:
    name, _, columns = written.partition("=")
    before, bar, after = columns.rpartition("|")
    regions = tuple(column.strip() for column in after.split(","))
    if not name.strip() or "|" in before or not any(regions):
        raise PairscoreError(
            f"--condition {written!r} is not of the form NAME=COL,... or NAME=COL,...|COL,..., "
            "where the columns before the bar are the context"
        )
    context = tuple(column.strip() for column in before.split(",") if column.strip())
    return Condition(name.strip(), context if bar else None, regions)


def plain_name(name: str) -> str:
    """Take from a header what people do not mean by it: case, width and stray spaces."""
    name = unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def sentence_columns(layout: Layout) -> tuple[tuple[str, ...], ...]:
    """List the groups of columns that can hold the sentences. A table needs all of one group."""
    in_conditions = [name for each in layout.condition for name in parse_condition(each).columns]
    named = (*layout.variants, *layout.regions, *layout.fill, *in_conditions)
    if asked := tuple(dict.fromkeys(filter(None, (*named, layout.choices, layout.word_rows)))):
        return (asked,)
    pairs = (tuple(pair.values()) for pair in (*KNOWN_PAIRS, RUBLIMP_PAIR))
    return (("text",), ("sentence",), ("regions",), *pairs)


def optional_columns(layout: Layout) -> tuple[str, ...]:
    """List the other columns that mean something under this layout."""
    argument = ("argument",) if "A" in layout.settings else ()
    position = (layout.position,) if layout.position else ()
    return (*sorted(OPTIONAL), *layout.context, *layout.item, *argument, *position)
