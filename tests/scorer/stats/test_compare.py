"""`compare` against sums worked out by hand, plain loops and scipy."""

import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from pairscore import PairscoreError
from pairscore.stats import compare
from tests.data import public_data
from tests.scores import pair_scores, pick, row, sentence_scores, unit_scores

CELLS = ["a", "b", "c", "d"]
REGIONS = ["start", "verb", "end"]


@pytest.fixture
def design():
    rng = np.random.default_rng(0)
    bits, tokens = rng.gamma(8, size=(10, 4, 3)), rng.integers(1, 4, (10, 4, 3))
    bits[:, :, 0] = bits[:, :1, 0]  # a shared prefix
    bits[:, 0, 1] += 4
    return bits, tokens, unit_scores(bits, CELLS, REGIONS, tokens=tokens)


def test_every_item_is_accounted_for():
    scores = sentence_scores(
        [
            *[(1, "bad", -6), (1, "good", -5), (2, "good", -7), (2, "bad", -6)],
            *[(3, "good", -100.1), (3, "bad", -100.2), (4, "good", -3), (4, "bad", -3)],
            *[(5, "good", -1), (None, "good", -1), (None, "bad", -2)],
            *[(6, "good", -1), (6, "good", -1), (6, "bad", -2), (7, "good", -1), (7, "bad", None)],
        ]
    )
    found = compare(scores)
    assert list(found) == ["accuracy", "items"]
    assert pick(found["accuracy"], "n", "accuracy", "correct", "ties", "wrong") == [
        (4, 0.5, 2, 1, 1)
    ]
    assert pick(found["accuracy"], "unpaired", "duplicated", "unscored") == [(3, 1, 1)]
    status = dict(pick(found["items"], "item", "status"))
    assert [status[item] for item in "4567"] == ["ok", "unpaired", "duplicated", "unscored"]


def test_equal_tokens_tie_despite_rounding():
    assert row(compare(pair_scores([2e-5], same_tokens=True))["accuracy"])["ties"] == 1
    assert row(compare(pair_scores([2e-5], same_tokens=False))["accuracy"])["correct"] == 1


def test_length_normalisation_can_reverse_a_pair():
    scores = sentence_scores([(1, "good", -12, 6), (1, "bad", -9, 3)])
    assert row(compare(scores)["accuracy"])["accuracy"] == 0
    assert row(compare(scores, measure="mean")["accuracy"])["accuracy"] == 1


def test_the_first_condition_must_beat_all_others():
    rows = [(1, "x", -1), (1, "y", -2), (1, "z", -3), (2, "x", -2), (2, "y", -3), (2, "z", -1)]
    table = compare(sentence_scores(rows), conditions=["x", "y", "z"])["accuracy"]
    assert pick(table, "correct", "wrong") == [(1, 1)]


def test_groups_and_models_with_equal_item_ids():
    scores = [
        pair_scores([1, 1, -1], field="syntax", model="big"),
        pair_scores([-1], field="binding", model="big"),
        pair_scores([1, -1, -1], field="syntax", model="small"),
    ]
    assert pick(compare(scores, by="field")["accuracy"], "field", "model", "n", "correct") == [
        ("syntax", "big", 3, 2),
        ("syntax", "small", 3, 1),
        ("binding", "big", 1, 0),
        ("(all)", "big", 4, 2),
        ("(all)", "small", 3, 1),
        ("(macro)", "big", 4, 2),
        ("(macro)", "small", 3, 1),
    ]


@pytest.mark.parametrize("scope", ["source_file", "UID"])
def test_items_are_numbered_within_an_input_file(scope):
    scores = pl.concat([pair_scores([1, 1], **{scope: "x"}), pair_scores([-1], **{scope: "y"})])
    assert pick(compare(scores)["accuracy"], "n", "correct", "duplicated") == [(3, 2, 0)]


def test_an_id_for_each_sentence_does_not_part_a_pair():
    scores = pair_scores([1, 1], UID=["s1", "s2", "s3", "s4"])
    assert row(compare(scores)["accuracy"])["n"] == 2


def test_duplicates_are_left_out_until_a_column_parts_them(caplog):
    scores = pl.concat([pair_scores([1, 1], list="x"), pair_scores([1, -1], list="y")])
    result = row(compare(scores)["accuracy"])
    assert (result["accuracy"], result["duplicated"], result["note"]) == (
        None,
        2,
        "no usable items; try --by COL or --item COL,item",
    )
    assert "Duplicated items have a condition twice" in caplog.text
    assert row(compare(scores, item=["list", "item"])["accuracy"])["accuracy"] == 0.75


def test_preference_is_the_ratio_of_geometric_means():
    top, nom = [0.2, 0.01, 0.5], [0.1, 0.3]
    rows = [(1, "NOM", sum(map(math.log, nom)), 2), (1, "TOP", sum(map(math.log, top)), 3)]
    n_top, n_nom = math.prod(top) ** (1 / 3), math.prod(nom) ** (1 / 2)
    found = compare(sentence_scores(rows))
    assert list(found) == ["preference", "items"]
    assert row(found["preference"])["ratio"] == approx(n_top / (n_top + n_nom))
    assert row(found["items"])["ratio"] == approx(n_top / (n_top + n_nom))
    summed = compare(sentence_scores(rows), measure="sum")["preference"]
    assert row(summed)["ratio"] == approx(0.001 / (0.001 + 0.03))


def test_delta_correlation_and_f1_as_in_the_topicalization_study():
    rng = np.random.default_rng(5)
    margins, votes = rng.normal(size=(2, 30)), rng.integers(0, 7, (2, 30))
    gold = rng.choice(["TOP", "NOM"], 30)
    parts = [
        pair_scores(
            4 * margins[k],
            ("TOP", "NOM"),
            setting=setting,
            r=list(np.repeat(votes[k] / 6, 2)),
            original=np.repeat(gold, 2).tolist(),
        )
        for k, setting in enumerate(["C+S+A", "S+A"])
    ]
    extra = sentence_scores(
        [(99, "TOP", -1), (99, "NOM", -2)], setting="S+A", r=None, original=None
    )
    scores = pl.concat([*parts, extra], how="vertical_relaxed").sample(
        fraction=1, shuffle=True, seed=0
    )
    found = compare(scores, delta=["C+S+A", "S+A"], ratings="r", gold="original")
    ratios = np.exp(margins) / (np.exp(margins) + 1)

    delta = row(found["delta"])
    assert (delta["n"], delta["unpaired"]) == (30, 1)
    assert delta["delta"] == approx(np.mean(ratios[0] - ratios[1]))
    assert delta["rho"] == approx(
        scipy_stats.spearmanr(ratios[0] - ratios[1], votes[0] - votes[1])[0]
    )
    rho = row(found["correlation"], setting="S+A")
    assert (rho["rho"], rho["unrated"]) == (
        approx(scipy_stats.spearmanr(ratios[1], votes[1])[0]),
        1,
    )
    chosen = np.where(ratios[1] > 0.5, "TOP", "NOM")
    hits = [np.sum((chosen == c) & (gold == c)) for c in ("TOP", "NOM")]
    expected = [hit / (hit + np.sum(chosen != gold) / 2) for hit in hits]
    f1 = found["f1"].filter(setting="S+A")
    assert f1["f1"].to_list() == approx([*expected, np.mean(expected)])
    assert pick(f1, "class", "unlabelled")[2] == ("(macro)", 1)


def test_a_tie_between_top_and_nom_is_a_choice_of_nom():
    scores = pair_scores([0, 1], ("TOP", "NOM"), gold=["NOM", "NOM", "TOP", "TOP"])
    assert pick(compare(scores, gold="gold")["f1"], "f1", "ties") == [(1, 1)] * 3


@pytest.mark.parametrize(
    "human, options, message",
    [
        ({"item": [0], "r": ["high"]}, {"ratings": "r"}, "data row 1: 'high' is not a number"),
        ({"item": [0], "r": ["1,234"]}, {"ratings": "r"}, "'1,234' is ambiguous"),
        ({"item": [0], "r": [1]}, {"ratings": "x"}, "no column 'x'.*item, r"),
        ({"id": [0], "r": [1]}, {"ratings": "r"}, "needs a column 'item' or 'text'"),
        ({"item": [9], "r": [1]}, {"ratings": "r"}, "no row matches"),
        ({"item": [0], "g": ["wa"]}, {"gold": "g"}, "'wa' is none of the conditions"),
        ({"item": [0, 0], "g": ["good", "bad"]}, {"gold": "g"}, "item 0 has two different gold"),
    ],
)
def test_bad_human_tables(human, options, message):
    with pytest.raises(PairscoreError, match=message):
        compare(pair_scores([1, 2, 3]), human=human, **options)


def test_ratings_must_say_which_file_an_item_is_from():
    scores = pl.concat([pair_scores([1], UID="x"), pair_scores([2], UID="y")])
    with pytest.raises(PairscoreError, match="needs a column 'UID'"):
        compare(scores, human={"item": [0], "r": [1]}, ratings="r")


def test_region_scores_default_to_every_pair_in_every_region(design):
    bits, _, scores = design
    table = compare(scores)["contrasts"]
    assert len(table) == 18
    assert pick(table.filter(region="start"), "t", "note") == [(None, "no item differs")] * 6
    tested = table.drop_nulls("p").sort("p")
    expected = np.minimum(1, np.maximum.accumulate(tested["p"].to_numpy() * np.arange(12, 0, -1)))
    assert tested["p_holm"].to_list() == approx(expected)
    test = scipy_stats.ttest_rel(bits[:, 1, 2], bits[:, 3, 2])
    assert pick(table.filter(region="end", contrast="b − d"), "t", "p")[0] == approx(tuple(test))


def test_mean_surprisal_over_two_regions_weighs_their_tokens(design):
    bits, tokens, scores = design
    found = compare(scores, region=["verb", 3], measure="mean", contrasts=["b", "a"])
    means = bits[:, :, 1:].sum(2) / tokens[:, :, 1:].sum(2)
    assert found["means"]["surprisal"].to_list() == approx(means.mean(0))
    assert found["means"]["sd"].to_list() == approx(means.std(0, ddof=1))
    assert pick(found["contrasts"], "region", "contrast") == [("verb + end", "b − a")]
    assert row(found["contrasts"])["t"] == approx(
        scipy_stats.ttest_rel(means[:, 1], means[:, 0])[0]
    )


def test_interaction_equals_the_repeated_measures_anova(design):
    bits, _, scores = design
    y = bits[:, :, 1].reshape(10, 2, 2)
    residual = (
        y - y.mean(1, keepdims=True) - y.mean(2, keepdims=True) + y.mean((1, 2), keepdims=True)
    )
    effect = residual.mean(0)
    f = 10 * np.sum(effect**2) / (np.sum((residual - effect) ** 2) / 9)
    named = row(compare(scores, region="verb", interaction=CELLS)["interaction"])
    assert (named["t"] ** 2, named["p"]) == approx((f, scipy_stats.f.sf(f, 1, 9)))
    assert named["difference"] == approx(np.mean(y[:, 0, 0] - y[:, 0, 1] - y[:, 1, 0] + y[:, 1, 1]))

    condition = pl.col("condition")
    crossed = scores.with_columns(x=condition.is_in(["a", "b"]), y=condition.is_in(["a", "c"]))
    by_factors = compare(crossed.drop("condition"), factors=["x", "y"], region="verb")
    assert list(by_factors) == ["effects", "means", "items"]
    assert row(by_factors["effects"], effect="x:y")["t"] == approx(named["t"])
    pairwise = compare(crossed, factors=["x", "y"], region="verb", stats="contrasts")
    assert list(pairwise) == ["effects", "means", "contrasts", "interaction", "items"]
    assert row(pairwise["interaction"])["t"] == approx(named["t"])


def test_each_contrast_uses_the_items_that_have_both_conditions(design):
    _, _, scores = design

    def of(item, condition):
        return (pl.col("item") == item) & (pl.col("condition") == condition)

    failed = (
        scores.filter(of(2, "b"))
        .head(1)
        .with_columns(index=None, region_name=None, logprob=None, status=pl.lit("too long"))
    )
    kept = scores.filter(~of(0, "a"), ~of(2, "b"))
    broken = pl.concat([kept, scores.filter(of(1, "a")), failed], how="vertical_relaxed")
    table = compare(broken, region="verb", contrasts=[["a", "b"], ["c", "d"]])["contrasts"]
    assert pick(table, "n", "unpaired", "duplicated", "unscored") == [(7, 1, 1, 1), (10, 0, 0, 0)]


def test_an_empty_region_sums_to_zero_and_has_no_mean():
    scores = unit_scores(
        [[[0, 1], [3, 1]], [[0, 1], [5, 1]]], ["a", "b"], ["gap", "end"], tokens=[[0, 1], [1, 1]]
    )
    assert row(compare(scores, region="gap")["contrasts"])["difference"] == approx(-4)
    result = row(compare(scores, region="gap", measure="mean")["contrasts"])
    assert (result["difference"], result["unscored"]) == (None, 2)


def test_files_of_several_levels_count_each_item_once():
    bits = np.array([[[1.0, 2], [1, 3]], [[1, 5], [1, 4]], [[1, 1], [1, 9]]])
    finer = [unit_scores(bits, ["good", "bad"], ["x", "y"], level) for level in ("token", "region")]
    for scores in (finer[:1], finer, [*finer, pair_scores([1, -1, 1])]):
        assert pick(compare(scores)["accuracy"], "n", "correct") == [(3, 2)]
    assert compare(finer)["contrasts"]["region"].to_list() == ["x", "y"]


def test_a_dotted_name_reads_a_nested_field():
    about = [{"kind": kind, "answer": "good"} for kind in "xxyy"]
    found = compare(pair_scores([1, -1], about=about), by="about.kind", gold="about.answer")
    assert pick(found["accuracy"], "about.kind", "correct")[:2] == [("x", 1), ("y", 0)]


def test_a_group_may_be_named_like_a_statistic():
    table = compare(pair_scores([1, -1], n=[3, 3, 4, 4]), by="n")["accuracy"]
    assert pick(table, "input_n", "n") == [("3", 1), ("4", 1), ("(all)", 2), ("(macro)", 2)]


def test_the_island_studys_own_token_surprisals():
    path = public_data("lign167_project") / "data/result/result_GPT2_pretrained.csv"
    tokens = pl.read_csv(path).with_columns(item=pl.col("sent_number") % 8)
    found = compare(tokens, factors="island", by="critical", measure="mean")
    assert found["means"].filter(critical=1)["surprisal"].to_list() == approx(
        [7.550, 9.040], abs=5e-4
    )
    test = row(found["effects"], critical=1)
    assert (test["t"], test["df"], test["p"]) == approx((-4.455, 7, 0.003), abs=5e-4)


def test_ratings_of_single_sentences_are_matched_by_their_text():
    texts = ["ｶﾞｽが漏れた。", "Owls hunt.", "Owls hunts.", "Hunt owls the."]
    scores = sentence_scores([(i, None, -float(i)) for i in range(4)], text=texts)
    human = {"Sentence": [texts[3], texts[2], " Owls hunt. ", "ガスが漏れた。"], "r": [1, 5, 4, 7]}
    assert row(compare(scores, human=human, ratings="r")["correlation"])["rho"] == approx(0.8)


def test_many_pairs():
    logprob = np.random.default_rng(0).normal(-30, 1, (10**4, 2))
    row_number = pl.int_range(pl.len())
    scores = pl.DataFrame({"logprob": logprob.ravel()}).with_columns(
        item=row_number // 2, condition=(row_number % 2).replace_strict([0, 1], ["TOP", "NOM"])
    )
    result = row(compare(scores, measure="sum")["preference"])
    ratio = 1 / (1 + np.exp(logprob[:, 1] - logprob[:, 0]))
    assert result["ratio"] == approx(ratio.mean())
    assert result["ratio_high"] - result["ratio_low"] == approx(
        2 * 1.96 * ratio.std() / 100, rel=0.1
    )


def test_rublimps_columns_are_good_and_bad():
    rows = [(1, "target_sentence", -12, 6), (1, "source_sentence", -9, 3)]
    found = compare(sentence_scores(rows))
    assert list(found) == ["accuracy", "items"] and row(found["accuracy"])["correct"] == 1


def test_no_table_is_as_wide_as_the_conditions_are_many(monkeypatch):
    """A column for each condition, in every step, made the time quadratic."""
    collect, widths = pl.LazyFrame.collect, []

    def measured(*arguments, **keywords):
        frame = collect(*arguments, **keywords)
        widths.append(frame.width)
        return frame

    monkeypatch.setattr(pl.LazyFrame, "collect", measured)
    rows = [(item, f"c{n}", -item * n) for item in (1, 2, 3) for n in range(100)]
    options = {"contrasts": ["c1", "c0"], "gold": "g", "stats": "accuracy", "resamples": 0}
    found = compare(sentence_scores(rows, g="c0"), **options)
    assert row(found["contrasts"])["difference"] == approx(2 / math.log(2))
    assert (len(found["means"]), row(found["accuracy"])["correct"]) == (100, 3)
    assert 0 < max(widths) < 60
