"""Decides which rows are the same item.

The rule: items that the user named pair by name, and others by their sentences. A row number
pairs nothing across files, unless `--item` makes it a name.
"""

from collections.abc import Sequence
from itertools import combinations

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats.score_file import ScoreFile
from pairscore.stats.states import UNPAIRED

_SENTENCE = ["_id", "_condition"]


def _sentences(rows: pl.DataFrame) -> pl.DataFrame:
    """List each file's sentences, with `_text` and `_context` unspaced.

    Rows of words may have no copy of their text, but they spell it.
    """
    text = pl.col("_text").max()
    if rows.filter(pl.col("_text").is_null(), _level="word").height:
        spelt = pl.col("_unit").sort_by("_index").str.join("").replace("", None)
        text = pl.coalesce(text, pl.when(pl.col("_level").first() == "word").then(spelt))
    sentences = rows.group_by(*_SENTENCE, "_file").agg(
        pl.col("_level", "_named").first(), pl.col("_context").max().fill_null(""), _text=text
    )
    unspaced = pl.col("_text", "_context").str.replace_many([" ", "\N{IDEOGRAPHIC SPACE}"], [""])
    return sentences.with_columns(unspaced)


def why_apart(
    frame: pl.DataFrame, files: Sequence[ScoreFile], groups: Sequence[str], one_model: bool
) -> str | None:
    """Say why files that share a group cannot be counted together, or return None if they can.

    `one_model` is false where the models are the conditions, so that their records must differ.
    """
    meetings = frame.group_by(groups).agg(pl.col("_file").unique().sort())["_file"].unique()
    named = {file.name: file for file in files}
    pairs = sorted({pair for names in meetings for pair in combinations(names, 2)})
    if not pairs:
        return None
    sentences = _sentences(frame.filter(pl.col("_file").n_unique().over("_id") > 1))
    numbered = sentences.filter(~pl.col("_named").all().over("_id"))
    texts = numbered.drop_nulls("_text").group_by("_id", "_file")
    wordings = texts.agg(pl.col("_text").unique().hash().bitwise_xor())
    reworded = wordings.n_unique(["_id", "_text"]) > wordings["_id"].n_unique()
    if reworded or _splits_items(numbered.filter(pl.col("_text").has_nulls().over("_id"))):
        return "they share only row numbers. If each row is the same item in all, add --item item"
    if sentences.select(*_SENTENCE, "_level").is_duplicated().any():
        return "they have the same items in the same conditions"
    known = sentences.drop_nulls("_text")
    if known.n_unique([*_SENTENCE, "_text", "_context"]) > known.n_unique(_SENTENCE):
        return "they give the same names to different sentences"
    for one, other in pairs:
        shared = sentences.filter(pl.col("_file").is_in([one, other]))
        if one_model and (option := named[one].scored_unlike(named[other])):
            if _splits_items(shared):
                raise PairscoreError(
                    f"{named[one].where} and {named[other].where} hold conditions of the same "
                    f"items, but were scored with a different {option}. Score them alike"
                )
            return f"they were scored with a different {option}"
        same_input = named[one].whole_inputs & named[other].whole_inputs
        if same_input and shared.n_unique(["_id", "_file"]) == shared["_id"].n_unique():
            return "they give the items of one input different names"
    return None


def _splits_items(sentences: pl.DataFrame) -> bool:
    """Say whether some item has more conditions than any one file gives it."""
    in_one_file = pl.len().over("_id", "_file").max().over("_id")
    return not sentences.filter(
        pl.col("_condition").n_unique().over("_id") > in_one_file
    ).is_empty()


def with_wordings(
    items: pl.DataFrame, rows: pl.DataFrame, conditions: Sequence[str], context: bool
) -> pl.DataFrame:
    """Add whether each item is `_named`, its `_file`, and a hash of its sentences, `_wording`."""
    facts = rows.group_by("_id").agg(pl.col("_named").all(), pl.col("_file").min())
    items = items.join(facts, on="_id", how="left", maintain_order="left")
    if items["_named"].all():
        return items.with_columns(_wording=pl.lit(None, pl.UInt64))
    compared = rows.filter(pl.col("_condition").is_in(list(conditions))) if conditions else rows
    wording = pl.struct("_condition", "_text", *(["_context"] if context else [])).hash()
    wordings = _sentences(compared).drop_nulls("_text").with_columns(_wording=wording)
    wordings = wordings.group_by("_id").agg(pl.col("_wording").bitwise_xor())
    return items.join(wordings, on="_id", how="left", maintain_order="left")


def paired(
    first: pl.DataFrame,
    second: pl.DataFrame,
    groups: Sequence[str],
    identity: Sequence[str],
    values: Sequence[str],
) -> pl.DataFrame:
    """Join two tables of `with_wordings` by the rule, keeping the items that have no partner.

    `_id` and `values` come from both sides, with the suffixes 0 and 1, and `_state` is the worse.
    Items with the same sentences pair in their order, and `_copied` marks them.
    """
    keys = list(dict.fromkeys([*groups, *identity]))
    by_name = pl.col("_named") & first["_named"].any() & second["_named"].any()
    no_text = pl.struct("_id", "_file").hash()  # which matches nothing
    key = pl.when(by_name).then(pl.struct(keys).hash()).otherwise(pl.coalesce("_wording", no_text))
    left, right = (
        side.with_columns(_key=pl.struct(*groups, key.alias("_key")).hash()).select(
            pl.col(*keys, "_id", "_state", *values).name.suffix(suffix),
            "_key",
            _copy=pl.int_range(pl.len()).over("_key"),
        )
        for suffix, side in (("0", first), ("1", second))
    )
    both = left.join(
        right, on=["_key", "_copy"], how="full", coalesce=True, maintain_order="left_right"
    )
    has_first = pl.col("_id0").is_not_null()
    return both.select(
        *(pl.when(has_first).then(f"{key}0").otherwise(f"{key}1").alias(key) for key in keys),
        *(name + suffix for name in ("_id", *values) for suffix in "01"),
        _state=pl.max_horizontal(pl.col("_state0", "_state1").fill_null(UNPAIRED)),
        _copied=pl.col("_key").is_duplicated(),
    )


def any_in_common(both: pl.DataFrame) -> bool:
    """Say whether a table of `paired` has an item with a partner."""
    return not both.drop_nulls(["_id0", "_id1"]).is_empty()
