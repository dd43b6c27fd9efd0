"""Brings stored scores of any level, from any number of files and models, into one form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.pairing import why_apart
from pairscore.stats.question import Question
from pairscore.stats.regions import with_joint_names
from pairscore.stats.score_file import COARSE_FIRST, ScoreFile, as_text, prepare, read_files

# Item numbers start again in each input file and BLiMP paradigm. So they do in each suite and
# setting, which are reported apart.
_SCOPES = ("source_file", "UID")
_GROUPS = ("suite", "setting")
# These groups say what gave a score, and the others which stimuli it is for.
SCORER_GROUPS = ("model", "revision", "run")
_REGION_FIRST = ("region", "sentence", "word", "token")


@dataclass(frozen=True)
class StoredScores:
    """All rows of all files. `groups` split every table; with `identity` they name an item.

    The statistics read these work columns of `frame`:

    - `_id`: one number for each item of each group. `_condition`, `_text` and `_context`.
    - `_file` and `_level`: the name and the level of the row's file.
    - `_index`, `_unit` and `_label`: a unit's place, its text, and the name of its region.
      `_place` is that region's place, from 1.
    - `_logprob`, null if unscored; `_failed`, where a score is due and missing; `_tokens`.
    - `_named`: the user gave the item its name, so it is no row number.
    - `_same`: another sentence of the item has the same tokens.
    - `_unknown`, `_cut`, `_crosses` and `_error`: what casts doubt on the score.
    """

    files: list[ScoreFile]
    frame: pl.DataFrame
    groups: list[str]
    identity: list[str]
    factors: list[str]
    notices: tuple[str, ...] = ()

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.identity))

    def pick(self, levels: Sequence[str]) -> pl.DataFrame:
        """Give each sentence's rows at the first of `levels` that it was scored at."""
        present = {file.level for file in self.files}
        if len(present) == 1:
            return self.frame if present & set(levels) else self.frame.clear()
        rank = pl.col("_level").replace_strict(levels, range(len(levels)), default=None)
        return self.frame.filter(rank == rank.min().over("_id", "_condition"))

    def rows_for(self, region: Sequence[str], by_region: bool = False) -> pl.DataFrame:
        """Pick the level that has this region. Without one, pick regions or the coarsest level."""
        if not region:
            return self.pick(_REGION_FIRST if by_region else COARSE_FIRST)
        having = set(self.frame.filter(pl.col("_label").is_in(list(region)))["_level"].unique())
        return self.pick(sorted(COARSE_FIRST, key=lambda level: level not in having))


def load(sources: Any, question: Question) -> StoredScores:
    """Read a path, a table or a list of either, and work out which rows are one item."""
    files = read_files(sources, question)
    names = list(dict.fromkeys(name for file in files for name in file.frame.columns))
    names += [name for name in ("model", "revision", "run", "item") if name not in names]

    def columns(wanted: Sequence[str]) -> list[str]:
        return [cells.require(name, names, "column", "the scores") for name in wanted]

    by = columns([*question.by, *filter(None, [question.setting])])
    factors, identity = columns(question.factors), columns(question.item or ["item"])
    if set(factors or ["condition"]) & set(by):
        raise PairscoreError("conditions are compared within a group, so they cannot be in --by")
    free = [name for name in names if name not in by + identity + factors]
    usual = [name for name in (*_GROUPS, *_SCOPES) if name in free]
    revision = ["revision"] if "revision" in free else []
    frame = _stack([prepare(file, by + usual + revision + identity, question) for file in files])

    # Row numbers start again in each input, so they never pair sentences across two.
    needed = () if frame["_named"].all() else ("source_file",)
    usual = [name for name in usual if name in needed or _holds_items(frame, name, identity)]
    if not question.item:
        identity = [name for name in usual if name in _SCOPES] + identity
    groups = [name for name in by + [n for n in usual if n in _GROUPS] if name != "model"]
    groups = [*dict.fromkeys(groups), "model"]
    if revision and _repeats_sentences(frame, "revision", groups + identity):
        groups.append("revision")
    frame = with_joint_names(_with_ids(frame, groups + identity), question.region)
    scores = StoredScores(files, frame, groups, identity, factors)
    return scores if len(files) == 1 or "run" in groups else _with_runs(scores, question)


def _with_runs(scores: StoredScores, question: Question) -> StoredScores:
    """Make each file a `run` of its own, if they are settings or cannot be counted together."""
    files, frame = scores.files, scores.frame
    if not question.delta or cells.match(question.setting or "setting", scores.groups):
        reason = why_apart(frame, files, scores.groups, "model" not in question.factors)
        if reason is None:
            return scores
        scores = replace(scores, notices=(f"Each file is a run of its own, since {reason}.",))
    if not frame["run"].n_unique() == frame.n_unique(["run", "_file"]) == len(files):
        frame = frame.with_columns(run="_file")  # the stimuli's own `run` is no help
    groups = [*scores.groups, "run"]
    return replace(scores, frame=_with_ids(frame, groups + scores.identity), groups=groups)


def _with_ids(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Number the items as `_id`: one integer is far quicker to group by than several strings."""
    varying = [key for key in dict.fromkeys(keys) if frame[key].ne_missing(frame[key][0]).any()]
    numbered = frame.with_columns(_id=pl.int_range(pl.len(), dtype=pl.UInt32))
    return numbered.with_columns(pl.col("_id").min().over(varying or keys[-1]))


def _stack(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Stack the frames, with text for a column whose type differs from file to file."""
    kinds: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for name, dtype in frame.schema.items():
            kinds.setdefault(name, set()).update([] if dtype == pl.Null else [dtype])
    mixed = {name for name, dtypes in kinds.items() if len(dtypes) > 1}
    alike = [f.with_columns(as_text(f[name]) for name in mixed & set(f.columns)) for f in frames]
    return pl.concat(alike, how="diagonal_relaxed")


def _holds_items(frame: pl.DataFrame, column: str, identity: list[str]) -> bool:
    """Say whether grouping by this column leaves any pair together. A sentence's id does not."""

    def some_pair(rows: pl.DataFrame, keys: list[str]) -> bool:
        return rows.n_unique([*keys, "_condition"]) > rows.n_unique(keys)

    within = [column, *identity]
    if some_pair(frame.head(1000), within):  # nearly always, which saves a pass over all rows
        return True
    return some_pair(frame, within) or not some_pair(frame, identity)


def _repeats_sentences(frame: pl.DataFrame, column: str, keys: list[str]) -> bool:
    """Say whether a sentence comes with several of its values, as with a model's revisions.

    A stimulus column of the same name has one value for each sentence.
    """
    sentence = [*dict.fromkeys(keys), "_condition"]
    rows = frame.drop_nulls(column)
    return rows[column].n_unique() > 1 and rows.n_unique([*sentence, column]) > rows.n_unique(
        sentence
    )
