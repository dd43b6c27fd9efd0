"""The column names that pairscore knows. Readers find a header by them, and stimuli their parts."""

import re
import unicodedata

from pairscore.settings import Layout

OPTIONAL = frozenset({"item", "condition", "context", "words"})
# Condition and column, for BLiMP, JBLiMP and the topicalization data.
KNOWN_PAIRS = (
    {"good": "sentence_good", "bad": "sentence_bad"},
    {"good": "good_sentence", "bad": "bad_sentence"},
    {"TOP": "s_ha", "NOM": "s_ga"},
)
SOURCE_COLUMN = "source_file"  # names each row's file, where rows come from several


def plain_name(name: str) -> str:
    """A header without the differences that people do not mean: case, width and stray spaces."""
    name = unicodedata.normalize("NFKC", name).replace("\ufeff", "").replace("\u200b", "")
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def sentence_columns(layout: Layout) -> tuple[tuple[str, ...], ...]:
    """The groups of columns that can hold the sentences. A table must have all of one group."""
    if asked := layout.variants + layout.regions:
        return (asked,)
    return (("text",), ("sentence",), ("regions",), *(tuple(p.values()) for p in KNOWN_PAIRS))


def optional_columns(layout: Layout) -> tuple[str, ...]:
    """The other columns that mean something under this layout."""
    return (*sorted(OPTIONAL), *layout.context, *layout.item)
