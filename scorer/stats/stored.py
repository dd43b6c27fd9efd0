"""Stored scores of any level, from any number of files and models, in one form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_results
from pairscore.io.frames import as_frame
from pairscore.settings import RESULT_COLUMNS
from pairscore.stats import cells
from pairscore.stats.question import Question

COARSE_FIRST = ("sentence", "region", "word", "token")
# Item numbers start again in each input file and BLiMP paradigm. So they do in each suite and
# setting, which are reported apart.
_SCOPES = ("source_file", "UID")
_GROUPS = ("suite", "setting")
_READ = ("item", "condition", "text", "suite", "correct")


@dataclass(frozen=True)
class Stored:
    """One file's scores."""

    name: str
    where: str  # for messages
    level: str  # one of COARSE_FIRST, or "suite" for the verdicts of a test suite
    frame: pl.DataFrame
    provenance: dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """All rows of all files. `groups` split every table; with `identity` they name an item.

    The statistics read the frame's `_id` (one for each item), `_level`, `_condition`, `_index`,
    `_label` (a region's name), `_unit` (its text), `_logprob` (null if unscored), `_failed` (a
    score is due, and missing), `_tokens` and `_same`.
    """

    files: list[Stored]
    frame: pl.DataFrame
    groups: list[str]
    identity: list[str]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.identity))

    def pick(self, levels: Sequence[str]) -> pl.DataFrame:
        """For each item, its rows at the first of `levels` that it was scored at."""
        present = {file.level for file in self.files}
        if len(present) == 1:
            return self.frame if present & set(levels) else self.frame.clear()
        rank = pl.col("_level").replace_strict(levels, range(len(levels)), default=None)
        return self.frame.filter(rank == rank.min().over("_id"))


def load(sources: Any, question: Question) -> Scores:
    """Read a path, a table or a list of either."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    if not listed:
        raise PairscoreError("no scores were given")
    paths = [Path(source) for source in listed if isinstance(source, str | Path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise PairscoreError("a file of scores is given twice")
    short = len({path.stem for path in paths}) == len(paths)
    files = [_read(source, place, short) for place, source in enumerate(listed, 1)]

    names = list(dict.fromkeys(name for file in files for name in file.frame.columns))
    names += [name for name in ("model", "run") if name not in names]

    def columns(wanted: Sequence[str]) -> list[str]:
        return [cells.require(name, names, "column", "the scores") for name in wanted]

    by = columns([*question.by, *filter(None, [question.setting])])
    if {"condition", *columns(question.factors)} & set(by):
        raise PairscoreError("conditions are compared within a group, so they cannot be in --by")
    identity = columns(question.item or ["item"])
    spoken_for = by + identity + columns(question.factors)
    usual = [name for name in (*_GROUPS, *_SCOPES) if name in names and name not in spoken_for]
    frames = [_prepare(file, by + usual + identity, identity, question) for file in files]
    frame = _stack(frames)
    usual = [name for name in usual if _holds_items(frame, name, identity)]
    if not question.item:
        identity = [name for name in usual if name in _SCOPES] + identity
    groups = [name for name in by + [n for n in usual if n in _GROUPS] if name != "model"]
    groups = [*dict.fromkeys(groups), "model"]
    if len(files) > 1 and "run" not in groups and _files_overlap(frame, groups + identity):
        groups.append("run")
        if _files_overlap(frame, groups + identity):  # the stimuli's own `run` is no help
            frame = frame.with_columns(run="_file")
    # One integer is far quicker to group by than several strings, most of which never vary.
    varying = [name for name in dict.fromkeys(groups + identity) if _varies(frame[name])]
    first_row = pl.col("_id").min().over(varying or identity)
    frame = frame.with_columns(_id=pl.int_range(pl.len(), dtype=pl.UInt32))
    return Scores(files, frame.with_columns(first_row), groups, identity)


def _varies(column: pl.Series) -> bool:
    return column.ne_missing(column[0]).any()


def _read(source: Any, place: int, short: bool) -> Stored:
    if isinstance(source, str | Path):
        name = Path(source).stem if short else str(source)
        frame, provenance = read_results(Path(source))
        where = str(source)
    else:
        name = where = f"table {place}"
        frame, provenance = as_frame(source), {}
    # Our own columns are spelt exactly, so beside them a `Word` or `Region` is the user's.
    ours = {"logprob", "n_tokens", "status"} <= set(frame.columns)
    loose = _READ if ours else (*_READ, *RESULT_COLUMNS)
    found = {cells.match(wanted, frame.columns): wanted for wanted in loose}
    frame = frame.rename({old: new for old, new in found.items() if old})
    if not {"logprob", "surprisal"} & set(frame.columns):
        if "correct" not in frame.columns:
            raise PairscoreError(
                f"{where} holds no scores: it has no column 'logprob' or 'surprisal'. Make them "
                f"with `pairscore score`. Its columns: {cells.listing(frame.columns)}"
            )
        level = "suite"
    else:
        finer = [name for name in COARSE_FIRST[:0:-1] if name in frame.columns]
        level = finer[0] if finer else "sentence"
    if frame.is_empty():
        raise PairscoreError(f"{where} has no rows")
    return Stored(name, where, level, frame, provenance)


def _prepare(
    file: Stored, keys: list[str], identity: list[str], question: Question
) -> pl.DataFrame:
    frame, where = file.frame, file.where
    nothing = pl.repeat(None, frame.height, eager=True)

    def column(name: str) -> pl.Series:
        return frame.get_column(name, default=nothing).alias(name)

    def key(name: str) -> pl.Series:
        return (
            column(name) if column(name).dtype.is_integer() else cells.labels(column(name), where)
        )

    for name in question.item or ["item"]:
        cells.require(name, frame.columns, "column", where)
    factors = [cells.require(name, frame.columns, "column", where) for name in question.factors]
    parts = [cells.labels(column(name), where) for name in factors or ["condition"]]
    if "logprob" in frame.columns:
        logprob = cells.numbers(column("logprob"), where)
    else:
        logprob = cells.numbers(column("surprisal"), where) * -math.log(2)
    unscored = (cells.labels(column("status"), where).str.to_lowercase() != "ok").fill_null(False)
    tokens = cells.numbers(column("n_tokens"), where)
    frame = frame.with_columns(
        *map(key, dict.fromkeys(keys)),
        _level=pl.lit(file.level),
        _condition=pl.concat_str(parts, separator="/"),
        _logprob=logprob.set(unscored, None),
        _failed=unscored,
        _tokens=tokens,
        _same=cells.truths(column("same_tokens"), where).fill_null(False),
        _unit=column(file.level).cast(pl.String) if file.level in COARSE_FIRST[1:] else None,
        _file=pl.lit(file.name),
    )
    frame = frame.with_columns(
        model=cells.labels(column("model"), where).fill_null(
            str(file.provenance.get("model") or file.name)
        ),
        run=column("run").cast(pl.String).fill_null(file.name),
    )
    index: pl.Series | pl.Expr = pl.lit(0)
    if file.level == "suite":
        frame = frame.with_columns(correct=cells.truths(column("correct"), where))
    elif file.level != "sentence" and "index" in frame.columns:
        index = cells.numbers(column("index"), where)
    elif file.level != "sentence":
        index = pl.int_range(pl.len()).over(*dict.fromkeys(keys), "_condition")
    frame = frame.with_columns(_index=index).cast({"_index": pl.Int64}, strict=False)
    position = (pl.col("_index") + 1).cast(pl.String)
    label = pl.coalesce(cells.labels(column("region_name"), where), position)
    frame = frame.with_columns(_label=label if file.level == "region" else None)
    return _numbered(_with_failures(frame, keys, file.level), identity[-1], where)


def _with_failures(frame: pl.DataFrame, keys: list[str], level: str) -> pl.DataFrame:
    """Only a unit without tokens may lack a score, or a first one, which has nothing before it."""
    missing, tokens = pl.col("_logprob").is_null(), pl.col("_tokens")
    excused = (tokens == 0).fill_null(False)
    if level in ("word", "token") and frame["_logprob"].has_nulls():
        first = pl.col("_index") == pl.col("_index").min().over(*dict.fromkeys(keys), "_condition")
        excused |= (first & (tokens.fill_null(1) == 1)).fill_null(False)
    counted = tokens.fill_null(1) if level == "token" else tokens
    return frame.with_columns(
        _failed=pl.col("_failed") | missing & ~excused, _tokens=pl.when(~missing).then(counted)
    )


def _numbered(frame: pl.DataFrame, item: str, where: str) -> pl.DataFrame:
    """A sentence with no item is an item of its own, as it was when it was scored."""
    if not frame[item].has_nulls():
        return frame
    sentence = (pl.col("_index").fill_null(0) == 0).cum_sum()
    own = pl.format("(sentence {} of {})", sentence, pl.lit(Path(where).name))
    return frame.with_columns(pl.col(item).cast(pl.String).fill_null(own))


def _stack(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """One frame, with text for a column whose type differs from file to file."""
    kinds: dict[str, set[Any]] = {}
    for name, dtype in (entry for frame in frames for entry in frame.schema.items()):
        kinds.setdefault(name, set()).update({dtype} - {pl.Null})
    mixed = {name for name, dtypes in kinds.items() if len(dtypes) > 1}

    def as_text(column: pl.Series) -> pl.Series:
        if column.dtype == pl.List(pl.String):
            return column.list.join(" ")
        if column.dtype.is_nested():
            return pl.repeat(None, len(column), dtype=pl.String, eager=True).alias(column.name)
        return column.cast(pl.String)

    alike = [f.with_columns(as_text(f[name]) for name in mixed & set(f.columns)) for f in frames]
    return pl.concat(alike, how="diagonal_relaxed")


def _holds_items(frame: pl.DataFrame, column: str, identity: list[str]) -> bool:
    """False for a column that parts every item's conditions, such as an id for each sentence."""

    def some_pair(rows: pl.DataFrame, keys: list[str]) -> bool:
        return rows.n_unique([*keys, "_condition"]) > rows.n_unique(keys)

    within = [column, *identity]
    if some_pair(frame.head(1000), within):  # nearly always, which saves a pass over all rows
        return True
    return some_pair(frame, within) or not some_pair(frame, identity)


def _files_overlap(frame: pl.DataFrame, keys: list[str]) -> bool:
    """Whether two files score the same sentence of the same item at the same level."""
    firsts = frame.filter(pl.col("_index").fill_null(0) == 0)
    sentence = [*dict.fromkeys(keys), "_level", "_condition"]
    return firsts.n_unique([*sentence, "_file"]) > firsts.n_unique(sentence)
