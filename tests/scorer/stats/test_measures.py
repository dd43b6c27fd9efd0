"""Which part of a sentence is measured, and by which length."""

import io
import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats as scipy_stats

from pairscore import PairscoreError, Scorer
from pairscore.stats import compare
from tests.scorer.stimuli.test_published import published, released
from tests.scores import pair_scores, run, sentence_scores, unit_scores

CRITICAL = {
    "item": [1, 1, 2, 2],
    "condition": ["AGREE", "UNAGREE"] * 2,
    "place": [3, 3, 4, 4],
    "text": [
        *("The kettle whistles every morning.", "The kettles whistles every morning."),
        *("The old gate creaks loudly.", "The old gates creaks loudly."),
    ],
}
WORDS_WITH_REGIONS = """item,word_index,word,region,condition,surprisal
1,0,Bees,subject,good,9.0
1,1,hum,verb,good,5.0
1,0,Bees,subject,bad,9.0
1,1,hums,verb,bad,8.0
2,0,Owls,subject,good,9.5
2,1,hoot,verb,good,4.0
2,0,Owls,subject,bad,9.5
2,1,hoots,verb,bad,7.5
"""


@pytest.fixture(scope="module")
def words(tiny_model):
    return Scorer(tiny_model, device="cpu").score(CRITICAL, level="word")


def mean_bits(words, chosen):
    rows = words.filter(pl.col("word").is_in(chosen))
    return [rows.filter(condition=name)["surprisal"].sum() / 2 for name in ("AGREE", "UNAGREE")]


def test_the_critical_word_and_those_after_it(words, caplog):
    def means(scores=words, **options):
        return compare(scores, at="place", **options)["means"]["surprisal"].to_list()

    assert means() == approx(mean_bits(words, ["whistles", "creaks"]))
    assert "chose: whistles, creaks" in caplog.text
    assert means(at_base=0) == approx(mean_bits(words, ["every", "loudly."]))
    assert means(spill=1)[:2] == approx(means())
    assert means(spill=1)[2:4] == approx(means(at_base=0))
    assert means(spill=1)[4:] == approx(
        mean_bits(words, ["whistles", "every", "creaks", "loudly."])
    )
    whole = sentence_scores([(1, "AGREE", -1)], model=words["model"][0])
    assert means(
        [whole, words.sample(fraction=1, shuffle=True, seed=1)], conditions="AGREE,UNAGREE"
    ) == approx(means())


def test_a_sentence_that_ends_within_the_spill_is_left_out(words):
    assert compare(words, at="place", spill=2)["contrasts"].select(
        "region", "n", "unpaired"
    ).rows() == [
        ("word at place", 2, 0),
        ("spillover 1", 2, 0),
        ("spillover 2", 1, 1),
        ("word at place + 2 more", 1, 1),
    ]


@pytest.mark.parametrize(
    "place, options, message",
    [
        (0, {}, "data row 1: place is 0.*--at-base 0"),
        (2.5, {}, "no word's place"),
        (1, {"at": "place_0idx"}, "--at-base 0 or --at-base 1"),
        (1, {"region": "x"}, "give one"),
        (1, {"spill": -1}, "whole number from 0"),
        (1, {"at": None, "spill": 1}, "needs --at"),
    ],
)
def test_bad_places(words, place, options, message):
    with pytest.raises(PairscoreError, match=message):
        compare(words.with_columns(place=place, place_0idx=place), **{"at": "place", **options})


@pytest.mark.parametrize(
    "sentence, critical, places",
    [
        ("The twins taught themselves to juggle.", "themselves", [3]),
        ("They blamed themselves, sadly.", "themselves", [2]),
        ("We met the old man there.", "the old man", [2, 3, 4]),
        ("The dog bit the man hard.", "the", [3]),
        ("Owls hunt at night.", "owls", [0]),
        ("When it ended , we left.", ",", [3]),
        ("猫 が 魚 を 食べた 。", "魚を", [2, 3]),
        ("He said that that was all.", "that", None),
        ("They blamed themselves, sadly.", "them", None),
        ("They left.", None, None),
    ],
)
def test_the_column_may_spell_the_critical_words(sentence, critical, places):
    def item(number, text, wanted):
        bits = np.array([[1, 2]])[..., None] * 2.0 ** np.arange(len(text.split()))
        words = unit_scores(bits, "ab", text.split(), "word")
        return words.with_columns(item=number, critical=pl.lit(wanted, pl.String))

    scores = pl.concat([item(1, sentence, critical), item(2, "It is so.", "is")])
    found = compare(scores.reverse(), at="critical", spill=1, contrasts=["a", "b"])
    first = found["items"].filter(item=1)
    if places is None:
        assert first["status"].to_list() == ["unpaired"] * 3
        assert found["contrasts"].select("n", "unpaired").rows() == [(1, 1)] * 3
    else:
        own, following = sum(2**place for place in places), 2 ** (places[-1] + 1)
        assert first["bits_a"].to_list() == approx([own, following, own + following])


def test_a_critical_word_needs_word_scores():
    with pytest.raises(PairscoreError, match="--level word"):
        compare(pair_scores([1], place=1), at="place")


def sap_as_published():
    theirs = published("sapbenchmark", "Surprisals/data/gpt2/items_ClassicGP.gpt2.csv")
    return theirs.drop("token").rename({"word_pos": "index", "sum_surprisal_base2": "surprisal"})


def sap_as_we_score_it():
    sentences = published("sapbenchmark", "Surprisals/data/items_ClassicGP.pivot.csv")
    return released("openai-community/gpt2").score(sentences, level="word", leading_space=True)


@pytest.mark.parametrize("word_scores", [sap_as_published, sap_as_we_score_it])
def test_the_means_of_the_sap_benchmark(word_scores):
    found = compare(word_scores(), at="disambPosition_0idx", at_base=0)
    expected = {"MVRR_AMB": 16.768, "NPS_AMB": 14.311, "NPZ_AMB": 17.466}
    expected |= {"MVRR_UAMB": 13.940, "NPS_UAMB": 11.959, "NPZ_UAMB": 10.556}
    assert dict(found["means"].select("condition", "surprisal").rows()) == approx(
        expected, abs=1e-3
    )
    assert found["means"]["n"].to_list() == [24] * 6


def test_a_first_word_that_was_scored_in_part_leaves_its_sentence_out(tiny_model):
    pair = {"sentence_good": ["a cat", "zq cat"], "sentence_bad": ["a cats", "zq cats"]}
    scores = Scorer(tiny_model, device="cpu", bos="none").score(pair, level="word")
    assert compare(scores)["items"]["status"].to_list() == ["ok", "unscored"]


@pytest.mark.parametrize("column", ["region", "input_region"])
def test_a_region_of_word_scores(column):
    scores = pl.read_csv(io.StringIO(WORDS_WITH_REGIONS)).rename({"region": column})
    test = compare(scores.reverse(), region="verb")["contrasts"]
    assert test.select("contrast", "difference").row(0) == ("good − bad", approx(-3.25))


def test_words_lie_in_the_regions_that_were_scored(tiny_model, tmp_path):
    stimuli = {"item": [1, 1], "condition": ["a", "b"], "x": ["the cat", "a"], "y": ["", "the cat"]}
    pl.DataFrame(stimuli | {"z": ["sat down", "ran"]}).write_csv(tmp_path / "in.csv")
    for level in ("word", "region"):
        arguments = ["-m", tiny_model, "--level", level, "--regions", "x,y,z"]
        run("score", tmp_path / "in.csv", *arguments, "-o", tmp_path / f"{level}.csv")
    by_word, by_region = (
        compare(tmp_path / name, region="y,z")["means"]["surprisal"].to_list()
        for name in ("word.csv", "region.csv")
    )
    assert by_word == approx(by_region)


def test_ratings_of_words_are_correlated_word_by_word(words):
    times = np.random.default_rng(0).gamma(9, size=len(words)) + words["surprisal"]
    found = compare(words.with_columns(time=times), ratings="time")["correlation"]
    expected = scipy_stats.spearmanr(words["surprisal"], times).statistic
    assert found.select("n", "rho").row(0) == (len(words), approx(expected))


@pytest.mark.parametrize(
    "measure, margin", [("sum", -3), ("sqrt", -3 / 2), ("char", -3 + 1.5), ("byte", -1 + 1.5)]
)
def test_scores_per_character_and_per_byte(measure, margin):
    scores = sentence_scores([(1, "good", -9), (1, "bad", -6)], text=["猫が来", "a ct"])
    assert compare(scores, measure=measure)["items"]["margin"].item() == approx(margin)


def test_a_sentence_has_the_same_length_at_every_level(words):
    total = words.group_by("item", "condition", "text", maintain_order=True).agg(
        pl.col("logprob").sum()
    )
    by_word, whole = (compare(s, measure="char")["means"]["surprisal"] for s in (words, total))
    assert by_word.to_list() == approx(whole.to_list())
    critical = words.filter(word="creaks", condition="AGREE")["surprisal"].item()
    found = compare(words.filter(item=2), at="place", measure="char")["means"]
    assert found["surprisal"][0] == approx(critical / len("creaks"))


@pytest.mark.parametrize("level, counts", [("word", [1, 1]), ("region", [3, 1])])
def test_slor_of_a_sentence_from_its_parts(level, counts):
    bits = np.array([[[2.0, 3], [4, 9]]])
    parts = unit_scores(bits, ["good", "bad"], "xy", level).with_columns(unigram_logprob=-7.0)
    parts = parts.with_columns(slor=(pl.col("logprob") + 7) / pl.Series(counts * 2))
    expected = (13 - 5) * math.log(2) / sum(counts)
    assert compare(parts, measure="slor")["items"]["margin"][0] == approx(expected)


def test_punctuation_counts_in_slor_at_every_level(tiny_model, tmp_path):
    (counts := tmp_path / "counts.csv").write_text("word,count\nthe,9\ncat,2\nsat,1\n")
    stimuli = {"item": [1, 1], "condition": ["good", "bad"], "x": ["the cat", "cat , the"]}
    stimuli |= {"y": ["sat .", ""], "z": ["!", "sat"]}
    scorer, margins = Scorer(tiny_model, device="cpu"), []
    for level in ("sentence", "region", "word"):
        scores = scorer.score(stimuli, level=level, regions="x,y,z", frequencies=str(counts))
        margins.append(compare(scores, measure="slor", stats="accuracy")["items"]["margin"].item())
    assert margins[1:] == approx([margins[0]] * 2)


def test_slor_of_sentences():
    scores = pair_scores([1, 1, 1], slor=[0.5, 1.5, 2.0, 1.0, None, 1.0])
    table = compare(scores, measure="slor")["accuracy"]
    assert table.select("correct", "wrong", "unscored").row(0) == (1, 1, 1)


@pytest.mark.parametrize("measure, needs", [("slor", "--frequencies"), ("char", "column text")])
def test_a_measure_names_what_it_lacks(measure, needs):
    with pytest.raises(PairscoreError, match=needs):
        compare(pair_scores([1]), measure=measure)


def token_scores(*sentences):
    """One item's tokens. Each has a surprisal of its own, a power of two."""
    parts = (
        unit_scores([[2.0 ** np.arange(len(text.split()))]], [name], text.split(), "token")
        for name, text in zip(("more", "less"), sentences, strict=True)
    )
    return pl.concat(parts)


@pytest.mark.parametrize(
    "more, less, bits",
    [
        ("a b c d", "a x y c d", [1 + 4 + 8, 1 + 8 + 16]),
        ("p b q d", "x b d", [2 + 8, 2 + 4]),
        ("a b", "x y", [0, 0]),
    ],
)
def test_shared_tokens_are_summed_in_each_sentence(more, less, bits):
    found = compare(token_scores(more, less), measure="shared")
    assert found["means"]["surprisal"].to_list() == approx(bits, abs=1e-3)
    assert found["preference"]["ties"].item() == (bits[0] == bits[1])


def test_tokens_are_shared_by_their_ids():
    scores = token_scores("a a", "a a").with_columns(token_id=pl.Series([7, 8, 7, 9]))
    assert compare(scores, measure="shared")["means"]["surprisal"][0] == approx(1, abs=1e-3)
    with pytest.raises(PairscoreError, match="--level token"):
        compare(pair_scores([1]), measure="shared")
