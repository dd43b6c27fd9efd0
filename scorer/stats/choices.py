"""Measures which sentence the model prefers, and how well that agrees with people.

Each function takes one group's items, or its sentences, and yields its rows of a table.
"""

from collections.abc import Iterator

import polars as pl
from scipy import special

from pairscore.stats import estimates, ranks, thresholds
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.defaults import words_of
from pairscore.stats.estimates import Estimate, notes
from pairscore.stats.items import Row, for_ranking, usable
from pairscore.stats.question import Question
from pairscore.stats.states import OK


def accuracy(items: pl.DataFrame, question: Question, macro: bool = False) -> Iterator[Row]:
    """Give the share of items whose expected condition wins. A tie is no win.

    With `macro`, it is the mean of the shares in each `_group`.
    """

    def share_of(items: pl.DataFrame) -> Estimate:
        won = items.select("_margin", "_state").filter(_state=OK)["_margin"].drop_nulls() > 0
        return estimates.proportion(
            int(won.sum()), len(won), question.bootstrap, question.t_intervals
        )

    if macro:
        share = estimates.macro_average([share_of(part) for part in items.partition_by("_group")])
    else:
        share = share_of(items)
    good, counts = usable(items, close=True)
    margin = good["_margin"].drop_nulls()  # an item without a gold label has none
    wins, ties, n = int((margin > 0).sum()), int((margin == 0).sum()), len(margin)
    tally = {"correct": wins, "ties": ties, "wrong": n - wins - ties}
    if question.multiple_choice:
        tally["unlabelled"] = len(good) - n
    yield {"n": n, **share.columns("accuracy"), **tally, **counts, "note": share.note}


def preference(items: pl.DataFrame, question: Question) -> Iterator[Row]:
    """Give the mean preference ratio, and the share of items where it exceeds one half.

    An item that is too close to call has a ratio, but is no part of that share.
    """
    good, counts = usable(items)
    ratios = special.expit(good["_margin"].to_numpy())
    ratio = estimates.mean(ratios, question.bootstrap, question.t_intervals)
    margin = good.filter(~pl.col("_close"))["_margin"]
    share = estimates.proportion(int((margin > 0).sum()), len(margin), question.bootstrap)
    yield {
        "n": len(good),
        **ratio.transformed(lambda bound: min(max(bound, 0), 1)).columns("ratio"),
        **share.columns("preferred"),
        "ties": int((margin == 0).sum()),
        **counts,
        "close": len(good) - len(margin),
        "note": ratio.note,
    }


def correlation(table: pl.DataFrame, score: str, bootstrap: Bootstrap) -> Iterator[Row]:
    """Correlate `score` with the ratings of items, sentences or words, by Spearman's rho."""
    good, counts = usable(table)
    rated = good.drop_nulls("_rating")
    rho = ranks.spearman(for_ranking(rated[score]), rated["_rating"], bootstrap, rated["_id"])
    unrated = len(good) - len(rated)
    yield {"n": rho.n, **rho.columns("rho"), "unrated": unrated, **counts, "note": rho.note}


def with_choices(best: pl.DataFrame, question: Question) -> pl.DataFrame:
    """Add the model's `_choice` to the leads of each item's best condition.

    A tie chooses nothing. Between TOP and NOM it chooses NOM, as in Fujihara et al.
    """
    is_nom = ["nom" in words_of(name) for name in question.conditions]
    in_a_tie = pl.lit(is_nom.index(True) if question.topic else None, pl.Int64)
    place = pl.when(pl.col("_margin") > 0).then("_leader").otherwise(in_a_tie)
    names = pl.lit(pl.Series(question.conditions))
    return best.with_columns(_choice=pl.when(pl.col("_state") == OK).then(names.gather(place)))


def f1(items: pl.DataFrame, question: Question) -> Iterator[Row]:
    """Give the F1 of the model's choices, after `with_choices`."""
    good, counts = usable(items, close=True)
    known = good.drop_nulls("_gold")
    gold, choice = known["_gold"], known["_choice"]
    each, macro = estimates.f1(
        gold, choice, question.conditions, question.bootstrap, choice.is_null()
    )
    tally = {"ties": int((known["_margin"] == 0).sum()), "unlabelled": len(good) - len(known)}
    for label, score in [*each.items(), ("(macro)", macro)]:
        yield {
            "class": label,
            "n": score.n,
            **score.columns("f1"),
            **tally,
            **counts,
            "note": score.note,
        }


def with_predictions(sentences: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Add `_fold`, and the label that the other folds' threshold has `_predicted`."""
    counted = (pl.col("_state") == OK) & pl.col("_acceptable").is_not_null()
    known = sentences.filter(counted)
    scores, labels = for_ranking(known["_value"]).to_numpy(), known["_acceptable"].to_numpy()
    folds = thresholds.deal_folds(scores, labels, known["_id"].to_numpy(), seed)
    predicted = thresholds.held_out_predictions(scores, labels, folds)
    known = known.with_columns(
        _fold=folds, _predicted=pl.lit(None, pl.Boolean) if predicted is None else predicted
    )
    return pl.concat([known, sentences.filter(~counted)], how="diagonal").sort("_id")


def labels(sentences: pl.DataFrame, bootstrap: Bootstrap) -> Iterator[Row]:
    """Measure how well scores tell acceptable sentences from others, after `with_predictions`."""
    good, counts = usable(sentences)
    known = good.drop_nulls("_acceptable")
    scores, truth, items = for_ranking(known["_value"]), known["_acceptable"], known["_id"]
    area = ranks.auc(scores, truth, bootstrap, items)
    if area.value is None or known["_predicted"].has_nulls():
        mcc, threshold = Estimate(None, note="cross-validation needs two items of each label"), None
    else:
        mcc = thresholds.matthews(truth, known["_predicted"], bootstrap, items)
        threshold = thresholds.best_threshold(scores.to_numpy(), truth.to_numpy())
    yield {
        "n": len(known),
        **area.columns("auc"),
        **mcc.columns("mcc"),
        "threshold": threshold,
        "acceptable": int(truth.sum()),
        "unlabelled": len(good) - len(known),
        **counts,
        "note": area.note if area.value is None else notes(area.note, mcc.note),
    }
