"""Says which region each row of scores belongs to: its own, a word's, or one that `--at` marks."""

import re
from collections.abc import Sequence

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.question import Question

# A stimulus column `region` is kept as `input_region` in our own results.
_REGION_COLUMNS = ("region_name", "input_region", "region")


def with_regions(
    frame: pl.DataFrame, sentence: Sequence[str], where: str, question: Question
) -> pl.DataFrame:
    """Add `_label` and `_place` to one file's rows. The columns `sentence` tell its texts apart."""
    level = frame["_level"][0]
    place, label = pl.lit(None, pl.Int64), pl.lit(None, pl.String)
    in_regions = level in ("word", "token") and question.region
    if level == "word" and question.at:
        label = pl.lit(_critical_words(frame, sentence, question.at, where, question))
    elif level == "region" or (in_regions and "region_index" in frame.columns):
        index = frame["_index" if level == "region" else "region_index"]
        place = pl.lit(cells.numbers(index, where)).cast(pl.Int64, strict=False) + 1
        names = [cells.labels(frame["region_name"], where)] if "region_name" in frame else []
        label = pl.coalesce(*names, place.cast(pl.String))
    elif in_regions:
        found = filter(None, (cells.match(wanted, frame.columns) for wanted in _REGION_COLUMNS))
        if name := next(found, None):
            label = pl.lit(cells.join_key(frame[name], where))
    return frame.with_columns(_label=label, _place=place)


def with_joint_names(frame: pl.DataFrame, wanted: Sequence[str]) -> pl.DataFrame:
    """Give one name, such as `verb_sg/verb_pl`, to a place that each condition names differently.

    That is done for the places in `wanted`. With none wanted, it is done wherever the names occur
    at no other place, since regions that change places are matched by name.
    """
    named = frame.select("_place", "_label", "_condition").drop_nulls().unique(maintain_order=True)
    named = named.with_columns(moves=pl.col("_place").n_unique().over("_label") > 1)
    for (place,), there in named.partition_by("_place", as_dict=True).items():
        names = there["_label"].unique(maintain_order=True)
        if len(names) == 1 or not there["_condition"].is_unique().all():
            continue
        if wanted:
            asked = str(place) in wanted
        else:  # two experiments in one table differ in their names too, but no item does
            rows = frame.select("_id", "_label", "_place").filter(_place=place)
            asked = not there["moves"].any() and rows.n_unique() > rows["_id"].n_unique()
        if asked:
            joint = pl.when(pl.col("_place") == place).then(pl.lit("/".join(names)))
            frame = frame.with_columns(_label=joint.otherwise("_label"))
    return frame


def _critical_words(
    frame: pl.DataFrame, sentence: Sequence[str], column: str, where: str, question: Question
) -> pl.Series:
    """Label the critical word or phrase, and each word of the spillover."""
    given = frame[cells.require(column, frame.columns, "column", where)]
    text = cells.labels(given, where)
    # Our own places count from 0 even where rows were filtered out. Another tool's may from 1.
    index = pl.col("_index") - (0 if "status" in frame.columns else pl.col("_index").min())
    words = frame.select(
        sentence=pl.struct(sentence).rank("dense"), index=index, word="_unit", wanted=text
    )
    if text.filter(~cells.is_missing(text)).str.contains(r"^[-+]?\d+([.,]\d+)?$").all():
        place = pl.lit(_places(given, where, question))
        words = words.with_columns(first=place, last=place)
    else:
        words = words.join(_spelt(words), on="sentence", how="left", maintain_order="left")
    after = (pl.col("index") - pl.col("last")).clip(0).cast(pl.Int64, strict=False)
    names = dict(enumerate(question.critical_places))
    label = after.replace_strict(names, default=None, return_dtype=pl.String)
    return words.select(pl.when(pl.col("index") >= pl.col("first")).then(label)).to_series()


def _places(given: pl.Series, where: str, question: Question) -> pl.Series:
    """Read the critical words' places, and count them from 0."""
    place, base = cells.numbers(given, where), question.at_base
    cells.refuse(given, place % 1 != 0, where, ", which is no word's place")
    if base is None and re.search(r"(?<!\d)0(?!\d)|zero", given.name, re.IGNORECASE):
        raise PairscoreError(
            f"by its name, {cells.unshielded(given.name)} may count from 0. Say what the first "
            "word's place is with --at-base 0 or --at-base 1"
        )
    base = 1 if base is None else base
    advice = ". If the first word is 0, add --at-base 0" if place.min() == 0 else ""
    cells.refuse(given, place < base, where, f", before the first word, which is {base}{advice}")
    return place - base


def _spelt(words: pl.DataFrame) -> pl.DataFrame:
    """Find the `first` and `last` word of the phrase in each sentence that has it exactly once.

    Spaces and punctuation are ignored, and so is case if the phrase is not there as written.
    """
    all_marks = ~pl.col("wanted").str.contains(r"[^\p{P}\s]")

    def bare(name: str) -> pl.Expr:
        unspaced = pl.col(name).str.normalize("NFKC").str.replace_all(r"\s", "")
        return pl.when(all_marks).then(unspaced).otherwise(unspaced.str.replace_all(r"\p{P}", ""))

    size, length = pl.col("word").str.len_chars(), pl.col("wanted").str.len_chars()
    words = (
        words.with_columns(word=bare("word"), wanted=bare("wanted"))
        .filter(size > 0, length > 0)
        .unique(["sentence", "index"])
        .sort("sentence", "index")
        .with_columns(end=size.cum_sum().over("sentence"))
    )
    start = pl.col("end") - size
    there = pl.col("word").str.join("").over("sentence").str.slice(start, length)
    starts = words.with_columns(there=there, end=start + length).filter(
        pl.col("there").str.to_lowercase() == pl.col("wanted").str.to_lowercase()
    )
    found = starts.join(words.select("sentence", "end", last="index"), on=["sentence", "end"])
    exact = pl.col("there") == pl.col("wanted")
    found = found.filter(exact | ~exact.any().over("sentence"))
    return found.filter(pl.col("sentence").is_unique()).select("sentence", "last", first="index")
