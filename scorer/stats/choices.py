"""Which sentence the model prefers: accuracy, preference and agreement with people.

Each function takes one group's items, or its sentences, and yields its rows of a table.
"""

from collections.abc import Iterator, Sequence

import polars as pl
from scipy import special

from pairscore.stats import estimates, ranks, thresholds
from pairscore.stats.bootstrap import Bootstrap
from pairscore.stats.estimates import Estimate, notes
from pairscore.stats.items import OK, Row, for_ranking, usable
from pairscore.stats.question import Question


def accuracy(items: pl.DataFrame, question: Question) -> Iterator[Row]:
    """The share of items whose expected condition wins. A tie is no win."""
    good, counts = usable(items)
    margin = good["_margin"].drop_nulls()  # an item without a gold label has none
    wins, ties, n = int((margin > 0).sum()), int((margin == 0).sum()), len(margin)
    share = estimates.proportion(wins, n, question.bootstrap, question.interval == "wilson")
    tally = {"correct": wins, "ties": ties, "wrong": n - wins - ties}
    if question.multiple_choice:
        tally["unlabelled"] = len(good) - n
    yield {"n": n, **share.columns("accuracy"), **tally, **counts, "note": share.note}


def preference(items: pl.DataFrame, bootstrap: Bootstrap) -> Iterator[Row]:
    """The mean preference ratio, and the share of items where it exceeds one half."""
    good, counts = usable(items)
    margin = good["_margin"].to_numpy()
    ratio = estimates.mean(special.expit(margin), bootstrap)
    share = estimates.proportion(int((margin > 0).sum()), len(margin), bootstrap)
    yield {
        "n": len(good),
        **ratio.columns("ratio"),
        **share.columns("preferred"),
        "ties": int((margin == 0).sum()),
        **counts,
        "note": ratio.note,
    }


def correlation(table: pl.DataFrame, score: str, bootstrap: Bootstrap) -> Iterator[Row]:
    """Spearman's rho between `score` and the ratings, of items or of their sentences or words."""
    good, counts = usable(table)
    rated = good.drop_nulls("_rating")
    rho = ranks.spearman(for_ranking(rated[score]), rated["_rating"], bootstrap, rated["_id"])
    unrated = len(good) - len(rated)
    yield {"n": rho.n, **rho.columns("rho"), "unrated": unrated, **counts, "note": rho.note}


def f1(items: pl.DataFrame, conditions: Sequence[str], bootstrap: Bootstrap) -> Iterator[Row]:
    """F1 of the most probable condition. A tie goes to the later, as in Fujihara et al."""
    good, counts = usable(items)
    known = good.drop_nulls("_gold")
    each, macro = estimates.f1(known["_gold"], known["_choice"], conditions, bootstrap)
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
    """How well scores tell acceptable sentences from the others, after `with_predictions`."""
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
