"""Regress reading times on surprisal: its slope, and the likelihood that it adds to a baseline.

The unit is the word, whose time is the mean over its readers. Mixed models are left to R, for
which `regression_table` has every reader's row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells, doubts, estimates, versus
from pairscore.stats.estimates import Estimate
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.items import BITS, Row, in_conditions, in_region, tabulate
from pairscore.stats.question import Question
from pairscore.stats.regression import FOLDS, Regression, deal_folds
from pairscore.stats.states import DUPLICATED, OK, STATES, UNSCORED
from pairscore.stimuli.table import free_name

MAX_SPILL = 20
# Why a word is in no regression. An incomplete one lacks a predictor, or the words before it.
LEFT_OUT = ("untimed", "incomplete", "unknown", "crossed", "unscored", "duplicated")
_WORD = ("_id", "_condition", "_index")
_DEFINED = ("length", "frequency")  # predictors that are computed, and no columns of the user's


@dataclass(frozen=True)
class Terms:
    """The predictors: surprisal and the baseline's, of a word and of the `spill` before it."""

    baseline: tuple[str, ...]
    spill: int

    def of(self, *names: str) -> list[str]:
        """Name the work columns of these predictors, at every place."""
        return [f"_x {at_lag(name, lag)}" for name in names for lag in range(self.spill + 1)]

    @property
    def all(self) -> list[str]:
        return self.of("surprisal", *self.baseline)


def at_lag(name: str, lag: int) -> str:
    """Name a predictor or slope of the word that is `lag` words back."""
    return f"{name}_{lag}" if lag else name


def add_reading_times(findings: Findings) -> None:
    """Add the table `reading_times`, and `reading_times_versus` if models share words."""
    scores, question = findings.scores, findings.question
    rows = in_conditions(scores.pick(["word"]), question)
    if rows.is_empty():
        raise PairscoreError("--rt needs word scores: score with --word-rows, or --level word")
    if question.spill > MAX_SPILL:
        raise PairscoreError(f"with --rt, --spill is at most {MAX_SPILL}, not {question.spill}")
    terms = _terms(rows, question)
    words = _words(rows, terms, findings)
    fits = {
        group: _fit(part, terms, question)
        for group, part in words.partition_by(scores.groups, as_dict=True).items()
    }
    findings.tables["reading_times"] = tabulate(
        words, scores.groups, lambda part: [fits[part.select(scores.groups).row(0)][0]]
    )
    fitted = pl.concat((used for _, used in fits.values()), how="diagonal")
    findings.items["reading_times"] = words.join(
        fitted, on=_WORD, how="left", nulls_equal=True, maintain_order="left"
    )
    findings.record(words.unique(["_id", "_condition", "_state"]))
    if (paired := _shared_words(words, terms, versus.same_items(findings))).height:
        findings.tables["reading_times_versus"] = tabulate(
            paired, scores.groups, lambda part: _versus(part, terms, question)
        )


def _terms(rows: pl.DataFrame, question: Question) -> Terms:
    """Settle the baseline. By default it has length, and frequency if that was scored."""
    if question.baseline == ("none",):
        return Terms((), question.spill)
    usual = ("length", "frequency") if "unigram_logprob" in rows.columns else ("length",)
    terms = Terms(question.baseline or usual, question.spill)
    if len(set(terms.all)) < len(terms.all) or question.rt in terms.baseline:
        raise PairscoreError(
            "--baseline cannot hold surprisal, the reading time, or a column that --spill adds"
        )
    return terms


def _predictor(rows: pl.DataFrame, name: str) -> pl.Series:
    """Give one predictor of the baseline, for every row."""
    if name == "length":
        return rows["_unit"].str.strip_chars().str.len_chars().cast(pl.Float64)
    if name == "frequency" and "unigram_logprob" in rows.columns:
        name = "unigram_logprob"
    elif name == "frequency" and not cells.match(name, rows.columns):
        raise PairscoreError("the baseline's frequency needs scores made with --frequencies")
    column = cells.require(name, cells.users(rows.columns), "column", "the scores")
    return cells.numbers(rows[column], "the scores")


def _words(rows: pl.DataFrame, terms: Terms, findings: Findings) -> pl.DataFrame:
    """Make one row for each word, with its mean time `_rt`, its predictors and its `_use`."""
    scores = findings.scores
    given = {f"_x {name}": _predictor(rows, name) for name in terms.baseline}
    # An unknown token, or one that two words share, is no word's surprisal.
    sure = pl.when(doubts.of_each_unit() == OK).then(pl.col("_logprob") * BITS)
    given["_x surprisal"] = rows.select(sure).to_series()
    words = (
        rows.with_columns(
            **given, _doubt=doubts.of_each_unit(), _chosen=in_region(findings.question.region)
        )
        .group_by(_WORD)
        .agg(
            pl.col(*scores.keys, "_level", "_unit").first(),
            pl.col("_rt", *given).mean(),
            pl.col("_chosen", "_doubt").max(),
            # Two texts under one item's name, and not one text's readers.
            _twice=(pl.col("_unit").n_unique() > 1)
            | (pl.col("_x surprisal").max() - pl.col("_x surprisal").min() > 0.01),
        )
    )
    twice = pl.col("_twice").any().over("_id", "_condition") & pl.col("_index").is_not_null()
    words = words.with_columns(_twice=twice.fill_null(False))
    own = words.drop_nulls("_index")
    for lag in range(1, terms.spill + 1):  # a join, since rows may have been filtered out
        before = own.select(
            "_id", "_condition", pl.col("_index") + lag, pl.col(*given).name.suffix(f"_{lag}")
        )
        words = words.join(before, on=_WORD, how="left", nulls_equal=True)
    unscored = pl.when(pl.col("_x surprisal").is_null(), _doubt=OK).then(UNSCORED)
    state = pl.coalesce(pl.when("_twice").then(DUPLICATED), unscored, "_doubt")
    use = pl.coalesce(
        pl.when(state != OK).then(state.replace_strict(range(len(STATES)), STATES)),
        pl.when(pl.col("_rt").is_null()).then(pl.lit("untimed")),
        pl.when(pl.any_horizontal(pl.col(terms.all).is_null())).then(pl.lit("incomplete")),
        pl.lit("used"),
    )
    # Folds are dealt in this order, so that they don't depend on the order of the rows.
    order = [pl.col(*scores.identity).cast(pl.String), pl.col("_condition", "_index")]
    first_seen = pl.col("_id").min().over(scores.groups)
    return words.filter("_chosen").with_columns(_use=use, _state=state).sort(first_seen, *order)


def _regression(words: pl.DataFrame, columns: Sequence[str]) -> Regression:
    predictors = words.select(columns).to_numpy() if columns else np.empty((len(words), 0))
    return Regression.of(predictors, words["_rt"].to_numpy())


def _too_few(words: pl.DataFrame, terms: Terms) -> str | None:
    """Require a word for every fold, and two for every coefficient."""
    needed = max(FOLDS, 2 * (len(terms.all) + 1))
    return f"this regression needs {needed} words" if len(words) < needed else None


def _fit(words: pl.DataFrame, terms: Terms, question: Question) -> tuple[Row, pl.DataFrame]:
    """Give one group's row of the table, and the `_fold` and `_adjusted` time of each word used."""
    used = words.filter(_use="used")
    folds, surprisal = deal_folds(len(used), question.seed), used["_x surprisal"].to_numpy()
    slopes, gain = [Estimate(None)] * (terms.spill + 1), estimates.TTest(Estimate(None))
    adjusted = np.full(len(used), np.nan)
    if not (note := _too_few(used, terms)):
        full, baseline = _regression(used, terms.all), _regression(used, terms.of(*terms.baseline))
        if full.rank - baseline.rank < len(slopes):
            note = "surprisal does not vary apart from the baseline"
        else:
            fitted, residuals = full.fit(question.confidence)
            slopes = fitted[: len(slopes)]
            # What the time would be if every other predictor were at its mean.
            centred = surprisal - surprisal.mean()
            adjusted = used["_rt"].to_numpy().mean() + slopes[0].value * centred + residuals
            gain = _test(full.held_out(folds), baseline.held_out(folds), question)
    row: Row = {"baseline": ", ".join(terms.baseline) or "none", "n": len(used)}
    for lag, slope in enumerate(slopes):
        row |= slope.columns(at_lag("slope", lag))
    row |= gain.difference.columns("delta_ll") | {"p": gain.p}
    row["perplexity"] = float(np.exp2(surprisal.mean())) if len(used) else None
    row |= {reason: int((words["_use"] == reason).sum()) for reason in LEFT_OUT}
    each = used.select(
        *_WORD, _fold=pl.Series(folds), _adjusted=pl.Series(adjusted, nan_to_null=True)
    )
    return row | {"note": note or gain.note}, each


def _test(first: np.ndarray, second: np.ndarray, question: Question) -> estimates.TTest:
    """Test two regressions' held-out log densities against each other, paired by word."""
    if np.isnan(first - second).any():
        return estimates.TTest(Estimate(None), note="the times are predicted without any error")
    return estimates.paired_t(first, second, question.bootstrap, t=question.t_intervals)


def _shared_words(words: pl.DataFrame, terms: Terms, links: pl.DataFrame) -> pl.DataFrame:
    """Give each used word the opponent's surprisals, where it has the same word and time."""
    if links.is_empty():
        return words.clear()
    used = words.filter(_use="used")
    same = ["_condition", "_index", "_unit"]
    theirs = used.select(
        *same, pl.col("_rt", *terms.of("surprisal")).name.prefix("_their"), _other=pl.col("_id")
    )
    both = used.join(
        links.select("_id", "_other", "_against"), on="_id", maintain_order="left"
    ).join(theirs, on=["_other", *same], nulls_equal=True, maintain_order="left")
    return both.filter(pl.col("_rt").is_close(pl.col("_their_rt")))


def _versus(paired: pl.DataFrame, terms: Terms, question: Question) -> Iterator[Row]:
    """Refit both models on the words that they share, with the same baseline and folds."""
    theirs = [f"_their{name}" for name in terms.of("surprisal")] + terms.of(*terms.baseline)
    for (against,), words in paired.partition_by("_against", as_dict=True).items():
        test = estimates.TTest(Estimate(None), note=_too_few(words, terms))
        if not test.note:
            folds = deal_folds(len(words), question.seed)
            own, other = (_regression(words, each).held_out(folds) for each in (terms.all, theirs))
            test = _test(own, other, question)
        row: Row = {"against": against, "n": len(words), **test.difference.columns("difference")}
        yield row | {"t": test.t, "df": test.df, "p": test.p, "note": test.note}


def regression_table(findings: Findings) -> pl.DataFrame:
    """Give every timed row of the words that were used, with its predictors: a table for lmer.

    No predictor is missing, so that nested models are fitted to the same rows.
    """
    rows, question = findings.scores.pick(["word"]), findings.question
    terms, time = _terms(rows, question), str(question.rt)
    words = findings.items["reading_times"].filter(_use="used").select(*_WORD, *terms.all, "_fold")
    table = rows.drop_nulls("_rt").join(words, on=_WORD, nulls_equal=True, maintain_order="left")
    ours = {time: table["_rt"]}
    ours |= {name.removeprefix("_x "): table[name] for name in terms.all} | {"fold": table["_fold"]}
    # A column of the baseline may vary by reader, as the trial's number does. Keep each reader's.
    ours |= {name: _predictor(table, name) for name in terms.baseline}
    # Whole texts are left out: a million copies of a story would fill the disk.
    replaced = {"text", "context", "run", "surprisal", cells.match(time, table.columns)}
    replaced |= {cells.match(n, table.columns) for n in terms.baseline if n not in _DEFINED}
    carried = [name for name in cells.users(table.columns) if name not in replaced]
    carried += ["run"] if "run" in findings.scores.groups else []
    return as_given(
        pl.DataFrame(
            [table[name].alias(free_name(name, ours)) for name in carried]
            + [column.alias(name) for name, column in ours.items()]
        )
    )
