"""Reads one file of stored scores, and adds the work columns that the statistics read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.columns import RESULT_COLUMNS
from pairscore.errors import PairscoreError
from pairscore.io.frames import as_frame
from pairscore.io.results import read_each_result
from pairscore.settings import scoring_options
from pairscore.stats import cells
from pairscore.stats.migrate import upgraded
from pairscore.stats.question import Question
from pairscore.stats.regions import with_regions

COARSE_FIRST = ("sentence", "region", "word", "token")
_READ = ("item", "condition", "text", "suite", "correct")


@dataclass(frozen=True)
class ScoreFile:
    """One file's scores, or one table's. The user's columns are `cells.shielded`."""

    name: str
    where: str  # for messages
    level: str  # one of COARSE_FIRST, or "suite" for the verdicts of a test suite
    frame: pl.DataFrame
    provenance: dict[str, Any]

    def column(self, name: str) -> pl.Series:
        """Return the column, which is all null if the file lacks it."""
        if name in self.frame.columns:
            return self.frame[name]
        return pl.repeat(None, self.frame.height, eager=True).alias(name)

    def numbers(self, name: str) -> pl.Series:
        return cells.numbers(self.column(name), self.where)

    def labels(self, name: str) -> pl.Series:
        column = self.column(name)
        if isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
            column = column.cast(pl.List(pl.String)).list.join("/")
        return cells.labels(column, self.where)

    @property
    def whole_inputs(self) -> set[str]:
        """Return the hashes of the stimulus files that were scored. A shard has none whole."""
        inputs = None if self.options.get("shard") else self.provenance.get("inputs")
        entries = inputs if isinstance(inputs, list) else []
        return {str(entry.get("sha256")) for entry in entries if isinstance(entry, dict)}

    @property
    def options(self) -> dict[str, Any]:
        """Return the options of `pairscore score`, as far as they are recorded."""
        options = self.provenance.get("options")
        return options if isinstance(options, dict) else {}

    @property
    def asked_revision(self) -> str | None:
        """Return what `score --revision` was given, or "main"; None for several or no record."""
        if "revision" not in self.options:
            return None
        revision = self.options["revision"] or "main"
        return revision if isinstance(revision, str) else None

    def scored_unlike(self, other: "ScoreFile") -> str | None:
        """Name an option that changes scores and in which the two records differ, if both exist."""
        if not (self.provenance and other.provenance):
            return None
        ours, theirs = (
            [scoring_options(model) for model in file.provenance.get("models") or [file.provenance]]
            for file in (self, other)
        )
        if len(ours) != len(theirs):
            return "list of models"
        for one, another in zip(ours, theirs, strict=True):
            for name in (name for name in one if one[name] != another[name]):
                return f"{name} ({one[name]} and {another[name]})"
        return None


def read_files(sources: Any, question: Question) -> list[ScoreFile]:
    """Read a path, a table or a list of either."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise PairscoreError("no scores were given")
    paths = [Path(source) for source in listed if isinstance(source, str | Path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise PairscoreError("a file of scores is given twice")
    stems_differ = len({path.stem for path in paths}) == len(paths)
    files, checked = [], partial(_checked, wanted=question.columns)
    for place, source in enumerate(listed, 1):
        if isinstance(source, str | Path):
            name = Path(source).stem if stems_differ else str(source)
            tables = read_each_result(Path(source), question.dialect)
            if len(tables) == 1:
                files.append(checked(name, str(source), tables[0].frame, tables[0].provenance))
            else:  # an archive
                files += [checked(t.name, t.name, t.frame, t.provenance) for t in tables]
        else:
            files.append(checked(f"table {place}", f"table {place}", as_frame(source), {}))
    return files


def _checked(
    name: str, where: str, frame: pl.DataFrame, provenance: dict[str, Any], wanted: Sequence[str]
) -> ScoreFile:
    frame = cells.with_shields(frame, wanted)
    # Our own columns are spelt exactly, so beside them a `Word` or `Region` is the user's.
    ours = {"logprob", "n_tokens", "status"} <= set(frame.columns)
    loose = _READ if ours else (*_READ, *RESULT_COLUMNS)
    found = {cells.match(own, frame.columns): own for own in loose}
    frame = frame.rename({old: new for old, new in found.items() if old})
    if {"logprob", "surprisal"} & set(frame.columns):
        finer = [level for level in COARSE_FIRST[:0:-1] if level in frame.columns]
        level = finer[0] if finer else "sentence"
    elif "correct" in frame.columns:
        level = "suite"
    else:
        raise PairscoreError(
            f"{where} holds no scores: it has no column 'logprob' or 'surprisal'. Make them "
            f"with `pairscore score`. Its columns: {cells.listing(frame.columns)}"
        )
    if frame.is_empty():
        raise PairscoreError(f"{where} has no rows")
    return ScoreFile(name, where, level, upgraded(frame, level, provenance), provenance)


def prepare(file: ScoreFile, keys: Sequence[str], question: Question) -> pl.DataFrame:
    """Add the work columns of `StoredScores` to the file's rows. The last key names the item."""
    frame = _with_names(file, keys, question)
    sentence = [*dict.fromkeys(keys), "model", "_condition"]
    if "logprob" in file.frame.columns:
        logprob = file.numbers("logprob")
    else:
        logprob = file.numbers("surprisal") * -math.log(2)
    unscored = (file.labels("status").str.to_lowercase() != "ok").fill_null(False)
    named = cells.truths(file.column("item_named"), file.where).fill_null(True)
    has_units = file.level in COARSE_FIRST[1:]
    frame = frame.with_columns(
        _level=pl.lit(file.level),
        _file=pl.lit(file.name),
        _index=_index(file, sentence).cast(pl.Int64, strict=False),
        _unit=file.column(file.level).cast(pl.String) if has_units else pl.lit(None, pl.String),
        _text=as_text(file.column("text")),
        _context=as_text(file.column("context")),
        _logprob=logprob.set(unscored, None),
        _failed=unscored,
        _tokens=file.numbers("n_tokens"),
        _named=frame[keys[-1]].is_not_null() & (named | bool(question.item)),
        _same=cells.truths(file.column("same_tokens"), file.where).fill_null(False),
    )
    if file.level == "suite":
        frame = frame.with_columns(correct=cells.truths(file.column("correct"), file.where))
    frame = _numbered(frame, keys[-1], file.where)
    sentence = list(dict.fromkeys(sentence))
    frame = _with_failures(
        with_regions(frame, sentence, file.where, question), sentence, file.level
    )
    frame = frame.with_columns(**_doubts(file, question.keep))
    return _with_slor(frame, file) if question.measure == "slor" else frame


def _doubts(file: ScoreFile, keep: Sequence[str]) -> dict[str, pl.Series]:
    """Read the work columns that cast doubt on a score, as if empty for the reasons in `keep`."""

    def read(reason: str, name: str) -> pl.Series:
        return file.column(name).clear(len(file.frame)) if reason in keep else file.column(name)

    # Beside a score, only our own `margin` is an error. Another tool's may be anything.
    margin = read("close", "margin" if "arithmetic" in file.frame.columns else "_none")
    return {
        "_unknown": cells.numbers(read("unknown", "n_unknown"), file.where).fill_null(0),
        "_cut": cells.numbers(read("truncated", "n_truncated"), file.where).fill_null(0),
        "_crosses": cells.truths(read("crossed", "crosses_boundary"), file.where).fill_null(False),
        "_error": cells.numbers(margin, file.where).fill_null(0),
    }


def _with_names(file: ScoreFile, keys: Sequence[str], question: Question) -> pl.DataFrame:
    """Trim the keys, fill in `model`, `revision` and `run`, and add `_condition`."""
    frame, where = file.frame, file.where
    if question.item or not (question.labels or question.stats == ("perplexity",)):  # no pairs
        _require_items(file, question.item)
    model = file.labels("model").fill_null(str(file.provenance.get("model") or file.name))
    names = [*dict.fromkeys([*frame.columns, "model"])]
    factors = [cells.require(name, names, "column", where) for name in question.factors]
    parts = [model if name == "model" else file.labels(name) for name in factors or ["condition"]]
    frame = frame.with_columns(
        file.column(key) if file.column(key).dtype.is_integer() else file.labels(key)
        for key in dict.fromkeys(keys)
    )
    if "revision" not in file.frame.columns:  # a single one is only in the file's record
        frame = frame.with_columns(revision=pl.lit(file.asked_revision, pl.String))
    return frame.with_columns(
        _condition=pl.concat_str(parts, separator="/"),
        # Models that are a factor are compared in one group.
        model=pl.lit("(all)") if "model" in factors else model,
        run=file.column("run").cast(pl.String).fill_null(file.name),
    )


def _require_items(file: ScoreFile, named: Sequence[str]) -> None:
    if not named and "item" not in file.frame.columns:
        raise PairscoreError(
            f"there is no column 'item' in {file.where}; name the columns that tell items apart "
            f"with --item. Found: {cells.listing(file.frame.columns)}"
        )
    for name in named:
        cells.require(name, file.frame.columns, "column", file.where)


def _index(file: ScoreFile, sentence: Sequence[str]) -> pl.Expr:
    """Give each unit's place in its sentence. Another tool's may count from 1, or be absent."""
    if file.level in ("sentence", "suite"):
        return pl.lit(0)
    if "index" in file.frame.columns:
        return pl.lit(file.numbers("index"))
    if name := cells.match(f"{file.level}_index", file.frame.columns):
        places = pl.lit(file.numbers(name))
        return places - places.min()
    return pl.int_range(pl.len()).over(*dict.fromkeys(sentence))


def as_text(column: pl.Series) -> pl.Series:
    """Turn a column into text, also where it holds lists of sentences or of messages."""
    if column.dtype == pl.List(pl.String):
        return column.list.join(" ")
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        texts = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    return column.cast(pl.String)


def _numbered(frame: pl.DataFrame, item: str, where: str) -> pl.DataFrame:
    """Make a sentence with no item an item of its own, as it was when it was scored."""
    if not frame[item].has_nulls():
        return frame
    # The units of a text belong together wherever they lie. Copies of it are told apart by order.
    wording = ["model", "_condition", "_text", "_context"]
    place = pl.col("_index").fill_null(0)
    marked = frame.with_columns(
        _copy=pl.int_range(pl.len()).over(item, *wording, place), _opened=(place == 0).cum_sum()
    )
    opened = pl.col("_opened").filter(place == 0).first().over(item, *wording, "_copy")
    number = pl.when(pl.col("_text").is_not_null()).then(opened).fill_null(pl.col("_opened"))
    own = pl.format("(sentence {} of {})", number, pl.lit(Path(where).name))
    return marked.with_columns(pl.col(item).cast(pl.String).fill_null(own)).select(frame.columns)


def _with_failures(frame: pl.DataFrame, sentence: Sequence[str], level: str) -> pl.DataFrame:
    """Mark missing scores as failures, but for a unit without tokens and for a first token."""
    missing, tokens = pl.col("_logprob").is_null(), pl.col("_tokens")
    excused = (tokens == 0).fill_null(False)
    # Our own `n_tokens` counts scored tokens, so a word with some and no score was scored in part.
    own_words = level == "word" and {"status", "n_tokens"} <= set(frame.columns)
    if level in ("word", "token") and not own_words and frame["_logprob"].has_nulls():
        first = pl.col("_index") == pl.col("_index").min().over(sentence)
        excused |= (first & (tokens.fill_null(1) == 1)).fill_null(False)
    counted = tokens.fill_null(1) if level == "token" else tokens
    return frame.with_columns(
        _failed=pl.col("_failed") | missing & ~excused, _tokens=pl.when(~missing).then(counted)
    )


def _with_slor(frame: pl.DataFrame, file: ScoreFile) -> pl.DataFrame:
    """Add `_excess` and `_words`, null if unknown. SLOR is the quotient of their sums."""
    words, slor = pl.lit(file.numbers("n_words")), pl.lit(file.numbers("slor"))
    logprob, unigram = pl.col("_logprob"), pl.lit(file.numbers("unigram_logprob"))
    # Punctuation has no word, and so no SLOR. Nor has a word whose token is its neighbour's.
    swallowed = pl.when(
        logprob.is_null(), pl.lit(file.numbers("n_tokens")) == 0, pl.col("_index") > 0
    )
    excess = pl.when(words == 0).then(logprob).otherwise(slor * words)
    frame = frame.with_columns(_excess=pl.coalesce(excess, swallowed.then(-unigram)))
    return frame.with_columns(_words=pl.when(pl.col("_excess").is_not_null()).then(words))
