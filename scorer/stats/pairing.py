"""Whether rows from different files, settings or models are the same item.

Where the stimuli name no items, `item` is a row number, and row 3 of one file need not be row 3
of another. The sentences themselves then decide.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import polars as pl

from pairscore.stats import cells
from pairscore.stats.items import DUPLICATED, OK, UNPAIRED
from pairscore.stats.score_file import ScoreFile

_SENTENCE = ["_id", "_condition"]


def _wordings(rows: pl.DataFrame) -> pl.DataFrame:
    """Each file's sentences, with their `_level`, and their `_text` and `_context` unspaced.

    The text is null where it is not known. Rows of words may have no copy of it, but spell it.
    """
    text = pl.col("_text").max()
    if rows.filter(pl.col("_text").is_null(), _level="word").height:
        words = (
            pl.col("_unit")
            .filter(pl.col("_level") == "word")
            .sort_by(pl.col("_index").filter(pl.col("_level") == "word"))
        )
        text = pl.coalesce(text, words.str.join("").replace("", None))
    sentences = rows.group_by(*_SENTENCE, "_file").agg(
        pl.col("_level").first(), pl.col("_context").max().fill_null(""), _text=text
    )
    unspaced = pl.col("_text", "_context").str.replace_many([" ", "\N{IDEOGRAPHIC SPACE}"], [""])
    return sentences.with_columns(unspaced)


def _shared_items(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(pl.col("_file").n_unique().over("_id") > 1)


def _hashed(sentences: pl.DataFrame, context: bool) -> pl.DataFrame:
    """Add `_wording`, a hash of each sentence whose text is known. An item's is their XOR."""
    parts = ["_condition", "_text", *(["_context"] if context else [])]
    return sentences.with_columns(
        _wording=pl.when(pl.col("_text").is_not_null()).then(pl.struct(parts).hash())
    )


def files_conflict(frame: pl.DataFrame, files: Sequence[ScoreFile]) -> bool:
    """Whether two files hold a sentence of one item, and one cannot stand in for the other.

    It can if they are at different levels, with the same text, and were scored alike.
    """
    sentences = _wordings(_shared_items(frame))
    if sentences.select(*_SENTENCE, "_level").is_duplicated().any():
        return True
    by_name = {file.name: file for file in files}
    for names in sentences.group_by(_SENTENCE).agg(pl.col("_file").sort())["_file"].unique():
        if any(by_name[a].scored_unlike(by_name[b]) for a, b in combinations(names, 2)):
            return True
    known = sentences.drop_nulls("_text")
    return known.n_unique([*_SENTENCE, "_text", "_context"]) > known.n_unique(_SENTENCE)


def repeated_under_other_names(
    frame: pl.DataFrame, files: Sequence[ScoreFile], groups: Sequence[str]
) -> list[str]:
    """The files most of whose items another file of the same input has too, under other names.

    That happens when an input is scored once among others and once alone. Counted together, those
    items would count twice.
    """
    # The shards of a job share its inputs, but none of its items.
    whole = [file for file in files if not file.options.get("shard")]
    uses = Counter(digest for file in whole for digest in set(file.input_hashes))
    sharing = [file.name for file in whole if any(uses[digest] > 1 for digest in file.input_hashes)]
    rows = frame.filter(pl.col("_file").is_in(sharing))
    rows = rows.filter(pl.col("_file").n_unique().over(groups) > 1)
    if rows.is_empty():
        return []
    items = (
        _hashed(_wordings(rows), context=True)
        .group_by("_id", "_file")
        .agg(pl.col("_wording").bitwise_xor())
        .join(rows.select("_id", *groups).unique("_id"), on="_id")
        .drop_nulls("_wording")
        .filter(pl.len().over(*groups, "_file", "_wording") == 1)
    )
    repeated = pl.col("_id").n_unique().over(*groups, "_wording") > 1
    shares = items.with_columns(_share=repeated).group_by("_file").agg(pl.col("_share").mean())
    return shares.filter(pl.col("_share") > 0.5)["_file"].sort().to_list()


def only_row_numbers_link(files: Sequence[ScoreFile]) -> bool:
    """Whether one of the files numbers items by row, and they may be of different stimuli."""
    inputs = {file.input_hashes for file in files}
    same_stimuli = len(files) == 1 or (len(inputs) == 1 and all(inputs))
    return not same_stimuli and any(file.numbered_by_row for file in files)


def spliced_by_row_number(
    frame: pl.DataFrame, files: Sequence[ScoreFile]
) -> tuple[bool, str | None]:
    """Whether to keep apart files that would each give an item other conditions, and a notice."""
    sentences = _wordings(_shared_items(frame))
    in_file = pl.len().over("_id", "_file").max().over("_id")
    spliced = sentences.filter(pl.col("_condition").n_unique().over("_id") > in_file)
    names = set(spliced["_file"].unique())
    involved = [file for file in files if file.name in names]
    one_text = not spliced["_text"].has_nulls() and (
        spliced.n_unique(["_id", "_text"]) == spliced["_id"].n_unique()
    )
    if one_text or not only_row_numbers_link(involved):
        return False, None
    listed = cells.listing(file.name for file in involved)
    if all(file.input_hashes for file in involved):
        return True, (
            f"{listed} are of different stimuli and share only row numbers, so they are kept "
            "apart. If each row is the same item in all of them, add --item item."
        )
    return False, f"{listed} are taken to list the same items in the same order."


def item_wordings(rows: pl.DataFrame, conditions: Sequence[str], context: bool) -> pl.DataFrame:
    """Each `_id` with a `_wording`: a hash of its sentences in these conditions, if known."""
    if rows["_text"].is_null().all() and "word" not in rows["_level"]:
        return rows.select(pl.col("_id").unique(), _wording=pl.lit(None, pl.UInt64))
    sentences = _wordings(rows.filter(pl.col("_condition").is_in(list(conditions))))
    return _hashed(sentences, context).group_by("_id").agg(pl.col("_wording").bitwise_xor())


@dataclass(frozen=True)
class Sides:
    """Two tables with one row an item, each with `_id`, `_state` and `_wording`.

    Items can be the same only if they agree in `groups`. A list of links has `_id0` and `_id1`.
    """

    first: pl.DataFrame
    second: pl.DataFrame
    groups: Sequence[str]
    identity: Sequence[str]

    def _link(self, first: pl.DataFrame, second: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
        keys = list(dict.fromkeys([*self.groups, *on]))
        left, right = (
            side.select(*keys, pl.col("_id", "_state", "_wording").name.suffix(str(place)))
            for place, side in enumerate((first, second))
        )
        return left.join(right, on=keys, nulls_equal=True).drop(keys)

    def _unlinked(self, links: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        return (
            self.first.join(links, left_on="_id", right_on="_id0", how="anti"),
            self.second.join(links, left_on="_id", right_on="_id1", how="anti"),
        )

    def by_name(self) -> pl.DataFrame:
        """Links between items of the same name, with `_differ` where their sentences do."""
        links = self._link(self.first, self.second, self.identity)
        return links.with_columns(
            _differ=(pl.col("_wording0") != pl.col("_wording1")).fill_null(False)
        )

    def by_wording(self) -> pl.DataFrame:
        """Links between items with the same sentences. Names decide among equal items."""
        links = self.by_name().filter(~pl.col("_differ")).drop("_differ")
        alone = pl.struct(*self.groups, "_wording").is_unique() & pl.col("_wording").is_not_null()
        first, second = (side.filter(alone) for side in self._unlinked(links))
        return pl.concat([links, self._link(first, second, ["_wording"])])

    def joined(self, links: pl.DataFrame, values: Sequence[str]) -> pl.DataFrame:
        """One row for each link, and for each item that has none, with the worse `_state`.

        `_id` and `values` come from both sides, with the suffixes 0 and 1.
        """
        # An item that lacks a sentence is worded differently. It is left out once, and not twice.
        faulty = pl.max_horizontal("_state0", "_state1") != OK
        named = self._link(*self._unlinked(links), self.identity).filter(faulty)
        links = pl.concat([links.select("_id0", "_id1"), named.select("_id0", "_id1")])
        keys = list(dict.fromkeys([*self.groups, *self.identity]))
        left, right = (
            side.select(pl.col(*keys, "_id", "_state", *values).name.suffix(str(place)))
            for place, side in enumerate(self._with_ambiguities(links))
        )
        both = left.join(links, on="_id0", how="left", maintain_order="left").join(
            right, on="_id1", how="full", coalesce=True, maintain_order="left_right"
        )
        has_first = pl.col("_id0").is_not_null()
        return both.select(
            *(pl.when(has_first).then(f"{key}0").otherwise(f"{key}1").alias(key) for key in keys),
            *(name + side for name in ("_id", *values) for side in "01"),
            _state=pl.max_horizontal(pl.col("_state0", "_state1").fill_null(UNPAIRED)),
        )

    def _with_ambiguities(self, links: pl.DataFrame) -> list[pl.DataFrame]:
        """Both sides, with DUPLICATED for items whose sentences match several on the other."""
        first, second = (side.drop_nulls("_wording") for side in self._unlinked(links))
        on, sides = [*self.groups, "_wording"], []
        for side, own, other in ((self.first, first, second), (self.second, second, first)):
            ambiguous = own.join(other, on=on, how="semi", nulls_equal=True)["_id"].implode()
            state = pl.when(pl.col("_id").is_in(ambiguous)).then(DUPLICATED).otherwise("_state")
            sides.append(side.with_columns(_state=state))
        return sides
