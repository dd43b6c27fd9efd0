"""The one table of result columns. Light enough for `--help` to import."""

from collections.abc import Collection
from typing import NamedTuple


class Column(NamedTuple):
    type: str  # polars' name for the type, or for that of a list's entries
    is_list: bool = False
    added_by: str | None = None  # the option or predictor without which there is no such column
    flags: str | None = None  # what a run's summary says of the rows where it is true or above 0


COLUMNS = {
    "item_named": Column("Boolean"),
    # Where a word, region or token lies.
    "index": Column("Int32"),
    "start": Column("Int32"),
    "end": Column("Int32"),
    "token": Column("String"),
    "word": Column("String"),
    "region_index": Column("Int32"),
    "region": Column("String"),
    "region_name": Column("String"),
    "token_id": Column("Int32"),
    "piece": Column("String"),
    # Scores.
    "surprisal": Column("Float64"),
    "mean_surprisal": Column("Float64"),
    "logprob": Column("Float64"),
    "n_tokens": Column("Int32"),
    "mean_logprob": Column("Float64"),
    "entropy": Column("Float64", added_by="entropy"),
    "rank": Column("Int32", added_by="rank"),
    "top_pieces": Column("String", is_list=True, added_by="top_k"),
    "top_logprobs": Column("Float64", is_list=True, added_by="top_k"),
    "unigram_logprob": Column("Float64", added_by="frequencies"),
    "slor": Column("Float64", added_by="frequencies"),
    "n_words": Column("Int32", added_by="frequencies"),
    "n_unseen": Column(
        "Int32", added_by="frequencies", flags="have words that the frequencies lack"
    ),
    # How far a score can be trusted.
    "n_unknown": Column("Int32", flags="have unknown tokens"),
    "crosses_boundary": Column("Boolean", flags="have a token across a boundary"),
    "same_tokens": Column("Boolean", flags="have the same tokens as another of their item"),
    "n_truncated": Column("Int32", flags="had their context cut"),
    "arithmetic": Column("String", added_by="fast"),
    "margin": Column("Float64", added_by="fast"),
    "status": Column("String"),
    "model": Column("String"),
}
# The columns that any scoring may add, besides `item`, `condition` and `text`.
RESULT_COLUMNS = tuple(name for name, column in COLUMNS.items() if column.added_by is None)


def added_by(options: Collection[str]) -> tuple[str, ...]:
    """List the columns that these options and predictors add."""
    return tuple(name for name, column in COLUMNS.items() if column.added_by in options)
