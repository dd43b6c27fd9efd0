"""Turn workers' answers into votes, as the topicalization paper's section 3.3 does."""

import logging
import math
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments.crowd import mace
from pairscore.experiments.crowd.files import read_columns, refuse, refuse_blanks
from pairscore.experiments.crowd.tasks import Key
from pairscore.experiments.topic.votes import COUNTS, LABELS
from pairscore.settings import Dialect

log = logging.getLogger("pairscore")

CHOICES = ("TOP", "both", "NOM")  # in the order of COUNTS
_SPELLINGS = {
    **dict.fromkeys(("は", "ハ", "wa", "ha", "top"), "TOP"),
    **dict.fromkeys(("が", "ガ", "ga", "nom"), "NOM"),
    **dict.fromkeys(("どちらでも良い", "どちらでもよい", "どちらでもいい", "どちらでも"), "both"),
    **dict.fromkeys(("both", "bothokay", "bothok"), "both"),
}
# The paper ran the setting A as a session of its own. Nearly every answer there is "both okay",
# so one model of a worker's habits would not fit it and the other settings.
_SESSION = pl.when(pl.col("setting") == "A").then(pl.lit("A")).otherwise(pl.lit("C+S+A, S+A"))


def read(paths: Sequence[Path], key: Key, dialect: Dialect | None = None) -> pl.DataFrame:
    """Read each answer that counts: `worker`, `choice`, `session` and the key's columns."""
    columns = ("worker", "question", "answer")
    frame = pl.concat(read_columns(path, columns, (), dialect) for path in paths)
    refuse_blanks(frame, columns[:2])
    # Without case, width, spaces, quotation marks, or the explanation in parentheses.
    spelling = (pl.col("answer").str.normalize("NFKC").str.to_lowercase()).str.replace_all(
        r"""\(.*\)|[\s「」"'_-]""", ""
    )
    frame = frame.with_columns(
        pl.col("worker").str.normalize("NFKC"),
        pl.col("question").str.normalize("NFKC").str.to_lowercase(),
        choice=spelling.replace_strict(_SPELLINGS, default=None, return_dtype=pl.String),
    ).join(key.questions, on="question", how="left", maintain_order="left")
    refuse(frame, pl.col("setting").is_null(), "the question {question!r} is not of this export")
    refuse(
        frame,
        pl.col("choice").is_null() & pl.col("answer").is_not_null(),
        f"the answer {{answer!r}} is none of {', '.join(LABELS)}, TOP, both, NOM",
    )
    frame = _without(frame, pl.col("choice").is_null(), "blank answers")
    again = ~pl.struct("worker", "question").is_first_distinct()
    frame = _without(frame, again, "later answers of a worker to the same question")
    seen = pl.col("item").is_not_null() & ~pl.struct("worker", "item").is_first_distinct()
    frame = _without(
        frame, seen, "answers of a worker who had seen the instance in another setting"
    )
    if frame["item"].is_null().all():
        raise PairscoreError("there are no answers, besides those to validation questions")
    return frame.select("worker", "choice", *key.questions.columns, session=_SESSION)


def _without(frame: pl.DataFrame, wrong: pl.Expr, what: str) -> pl.DataFrame:
    kept = frame.filter(~wrong)
    if kept.height < frame.height:
        log.warning(f"left out {frame.height - kept.height:,} {what}")
    return kept


def rate_workers(
    answers: pl.DataFrame, min_validation: float, drop: float, seed: int
) -> pl.DataFrame:
    """Make a row for each worker and session, with `kept` and, if not, the `reason`.

    Workers must answer a share `min_validation` of their validation questions correctly. Of those
    who do, the share `drop` with the lowest competence by MACE is dropped, rounding down.
    """
    workers = answers.group_by("session", "worker").agg(
        answers=pl.col("item").count(),
        validations=pl.col("expected").count(),
        validations_right=(pl.col("choice") == pl.col("expected")).sum(),
    )
    asked, right = pl.col("validations"), pl.col("validations_right")
    workers = workers.with_columns(
        reason=pl.when((asked == 0) & (min_validation > 0))
        .then(pl.lit("answered no validation question"))
        .when((asked > 0) & (right / asked < min_validation))
        .then(pl.lit("failed validation"))
        .when(pl.col("answers") == 0)
        .then(pl.lit("answered only validation questions"))
    )
    rated = []
    for session in workers.sort("session").partition_by("session"):
        passed = session.filter(pl.col("reason").is_null())
        real = answers.drop_nulls("item").join(passed, on=["session", "worker"], how="semi")
        ranked = session.join(_competence(real, seed), on="worker", how="left").sort(
            "competence", "worker", nulls_last=True
        )
        lowest = pl.int_range(pl.len()) < math.floor(Fraction(str(drop)) * passed.height)
        reason = pl.when(lowest).then(pl.lit("low competence")).otherwise("reason")
        rated.append(ranked.with_columns(reason=reason))
    return pl.concat(rated).select(
        pl.exclude("reason"), kept=pl.col("reason").is_null(), reason="reason"
    )


def _competence(answers: pl.DataFrame, seed: int) -> pl.DataFrame:
    if answers.is_empty():
        return pl.DataFrame(schema={"worker": pl.String, "competence": pl.Float64})
    # Sorted, so that the order of the rows in the files has no effect.
    codes = answers.sort("worker", "question").select(
        pl.col("question", "worker").rank("dense").cast(pl.Int64) - 1,
        pl.col("choice").replace_strict(CHOICES, range(len(CHOICES)), return_dtype=pl.Int64),
    )
    questions, workers, choices = (column.to_numpy() for column in codes)
    fit = mace.fit(questions, workers, choices, len(CHOICES), seed)
    return pl.DataFrame({"worker": answers["worker"].unique().sort(), "competence": fit.competence})


def count_votes(
    answers: pl.DataFrame, workers: pl.DataFrame, key: Key, min_votes: int
) -> pl.DataFrame:
    """Count the kept workers' votes, for the instances with enough in every answered setting."""
    real = answers.drop_nulls("item")
    counts = (
        real.join(workers.filter("kept"), on=["session", "worker"], how="semi")
        .group_by("item", "setting")
        .agg(
            (pl.col("choice") == c).sum().cast(pl.Int64).alias(n)
            for c, n in zip(CHOICES, COUNTS, strict=True)
        )
        .filter(pl.sum_horizontal(COUNTS) >= min_votes)
        .filter(pl.len().over("item") == real["setting"].n_unique())
        .sort("setting", descending=True)
    )
    return key.instances.join(counts, on="item", maintain_order="left_right")
