"""Unpaired labels and multiple choice, against scikit-learn and plain loops."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics

from pairscore import PairscoreError, stats
from pairscore.stats import compare
from tests.scores import pair_scores, sentence_scores


def labelled(n, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < 0.7
    return np.round(rng.normal(size=n) + labels - 9, 1), labels


def plain_interval(statistic, *columns):
    draws = np.random.default_rng(9).integers(0, len(columns[0]), (200, len(columns[0])))
    return np.quantile([statistic(*(c[draw] for c in columns)) for draw in draws], [0.025, 0.975])


@pytest.mark.parametrize("n", [150, 2100])
def test_auc_and_the_matthews_correlation(n):
    scores, labels = labelled(n)
    predicted = scores > -8.6
    for estimate, reference, values in (
        (stats.auc(scores, labels), metrics.roc_auc_score, scores),
        (stats.matthews(labels, predicted), metrics.matthews_corrcoef, predicted),
    ):
        assert estimate.value == approx(reference(labels, values))
        expected = plain_interval(reference, labels, values)
        assert [estimate.low, estimate.high] == approx(expected, abs=0.15 * np.ptp(expected))


def test_degenerate_labels():
    assert stats.matthews([1, 0], [1, 1]).value == metrics.matthews_corrcoef([1, 0], [1, 1])
    assert "two labels" in stats.auc([1, 2], [1, 1]).note
    assert stats.auc([3, 3], [1, 0]).value == 0.5


def test_each_fold_is_predicted_by_the_threshold_of_the_others():
    scores, labels = labelled(60)
    table = sentence_scores([(n, None, s, 1) for n, s in enumerate(scores)], label=labels.tolist())
    found = compare(table, labels="label")
    assert list(found) == ["labels", "items"]
    folds, predicted = found["items"]["fold"].to_numpy(), np.zeros(60, bool)
    assert np.bincount(folds).tolist() == [6] * 10 and np.ptp(np.bincount(folds, labels)) <= 1
    for fold in range(10):
        x, y = scores[folds != fold], labels[folds != fold]
        cuts = np.convolve(np.unique(x), [0.5, 0.5], "valid")
        best = max(cuts, key=lambda cut: round(np.corrcoef(y, x > cut)[0, 1], 12))
        predicted[folds == fold] = scores[folds == fold] > best
    assert found["labels"].select("auc", "mcc").row(0) == approx(
        (metrics.roc_auc_score(labels, scores), metrics.matthews_corrcoef(labels, predicted))
    )


def test_labels_from_a_table_of_their_own_and_faulty_ones():
    scores = sentence_scores([(n, None, -n) for n in range(5)], text=list("abcde"))
    human = {"sentence": list("dcba"), "ok": ["no", "no", "yes", "acceptable"]}
    found = compare(scores.drop("item"), human=human, labels="ok")["labels"]
    assert found.select("n", "auc", "unlabelled").row(0) == (4, 1, 1)
    with pytest.raises(PairscoreError, match=r"data row 2: r is 5.*--ratings"):
        compare(scores.with_columns(r=pl.Series([1, 5, 0, 0, 1])), labels="r")
    with pytest.raises(PairscoreError, match="two different labels"):
        compare(scores, human={"item": [0, 0], "ok": [1, 0]}, labels="ok", item="item")


def choices(gold):
    """Items with 3, 2, 2 and 4 choices. The best are 2, 0, a tie, and 1."""
    scores = [[-3, -2, -1], [-1, -2], [-1, -1], [-4, -1, -3, -2]]
    rows = [(item, str(n), s) for item, each in enumerate(scores) for n, s in enumerate(each)]
    texts = [f"answer {place}" for _, place, _ in rows]
    return sentence_scores(rows, gold=[gold[item] for item, _, _ in rows], text=texts)


@pytest.mark.parametrize(
    "gold",
    [[2, 1, 0, 1], [2.0, 1.0, 0.0, 1.0], list("CBAb"), [f"answer {n}" for n in (2, 1, 0, 1)]],
)
def test_multiple_choice_accuracy(gold):
    for options in ({"stats": "accuracy"}, {}):
        table = compare(choices(gold), gold="gold", **options)["accuracy"]
        assert table.select("n", "correct", "ties", "wrong", "unpaired").row(0) == (4, 2, 1, 1, 0)


def test_multiple_choice_counts_items_without_a_usable_label():
    found = compare(choices([2, None, 3, 1]), gold="gold", stats="accuracy")
    assert found["accuracy"].select("n", "correct", "unlabelled", "unpaired").row(0) == (2, 2, 1, 1)
    with pytest.raises(PairscoreError, match="--gold-base 0 or --gold-base 1"):
        compare(choices([3, 1, 1, 4]), gold="gold", stats="accuracy")


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("names", [("choice1", "choice2"), ("bad", "good"), ("0", "1")])
def test_a_gold_label_may_be_a_place(base, names):
    places = np.repeat([0, 1, 1, 1], 2) + base
    scores = pair_scores([1, -1, -1, 1], names, label=places.tolist())
    table = compare(scores, gold="label", gold_base=base)["accuracy"]
    assert table.select("n", "correct").row(0) == (4, 3)
    with pytest.raises(PairscoreError, match=f"no place from {1 - base}"):
        compare(scores, gold="label", gold_base=1 - base)


def test_places_are_not_taken_for_names():
    with pytest.raises(PairscoreError, match=r"'0' is none of the conditions.*--gold-base"):
        compare(pair_scores([1], ("choice1", "choice2"), label=0), gold="label")


def test_a_tie_predicts_no_condition():
    scores = [[-1, -1, -2], [-2, -1, -1], [-1, -2, -2], [-2, -1, -3], [-3, -2, -1], [-3, -2, -1]]
    gold, predicted = list("bcabca"), [None, None, *"abcc"]
    rows = [(n, c, s) for n, each in enumerate(scores) for c, s in zip("abc", each, strict=True)]
    found = compare(sentence_scores(rows, gold=np.repeat(gold, 3).tolist()), gold="gold")
    assert found["items"].filter(table="f1")["choice"].to_list() == predicted
    each = metrics.f1_score(gold, list(map(str, predicted)), labels=list("abc"), average=None)
    assert found["f1"]["f1"].to_list() == approx([*each, each.mean()])
    assert found["f1"]["ties"][0] == 2
