"""Tokens, words and regions, and the word-boundary correction."""

import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairscore import PairscoreError, Scorer
from pairscore.tokens.words import split_words
from tests.tiny import Reference, save_model, unigram_tokenizer

FRAGMENTS = [
    "the",
    "cat",
    "s",
    " ",
    "  ",
    "\n",
    "\u3000",
    ",",
    "猫",
    "が",
    "っ",
    "た。",
    "𩸽",
    "㍿",
    "ｶﾞｽ",
    "ﾞ",
    "👩‍🔬",
    "é",
    "e\u0301",
]
PIECE = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)
ROW = st.fixed_dictionaries({"context": PIECE, "regions": st.lists(PIECE, min_size=1, max_size=4)})


@pytest.fixture(scope="module")
def folders(tiny_model, tmp_path_factory):
    return {
        "bytes": tiny_model,
        "unigram": save_model("gpt2", tmp_path_factory.mktemp("unigram"), unigram_tokenizer()),
    }


@pytest.fixture(scope="module")
def scorers(folders):
    return {name: Scorer(folder) for name, folder in folders.items()}


@pytest.mark.parametrize("kind", ["bytes", "unigram"])
@settings(max_examples=30)
@given(rows=st.lists(ROW, min_size=1, max_size=6), correction=st.booleans())
def test_every_level_sums_to_the_sentence(scorers, kind, rows, correction):
    for level in ("word", "region", "token"):
        options = {"word_correction": correction and level != "token"}
        sentences = scorers[kind].score(rows, **options).filter(status="ok")
        units = scorers[kind].score(rows, level=level, **options).filter(status="ok")
        sums = units.group_by("item", maintain_order=True).agg(pl.sum("surprisal", "n_tokens"))
        assert sums.select("item", "n_tokens").equals(sentences.select("item", "n_tokens"))
        assert (sums["surprisal"] * -math.log(2)).to_list() == pytest.approx(
            sentences["logprob"].to_list()
        )
        for text, start, end, unit in units.select("text", "start", "end", level).rows():
            assert text[start:end] == unit


@given(st.lists(st.text(" \n\u3000ab😀", max_size=8), max_size=5))
def test_whitespace_words_are_pythons(texts):
    words = split_words(pl.Series(texts, dtype=pl.String), None, "whitespace")
    found = [
        [text[a:b] for a, b in words.spans[words.bounds[i] : words.bounds[i + 1]]]
        for i, text in enumerate(texts)
    ]
    assert found == [text.split() for text in texts]


def test_each_region_gets_its_own_tokens(scorers, tiny_model):
    regions, reference = ["the cat", "", ",", "𩸽を", "焼く"], Reference(tiny_model)
    found = scorers["bytes"].score([{"regions": regions}], level="region")
    assert found["region"].to_list() == regions
    right = [reference.score(region, "".join(regions[:i])) for i, region in enumerate(regions)]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert (
        found.row(1, named=True).items()
        >= {"surprisal": 0, "n_tokens": 0, "mean_surprisal": None}.items()
    )
    assert not found["crosses_boundary"].any()


def test_spans_index_the_text_before_normalisation(scorers):
    found = scorers["unigram"].score([{"regions": ["㍿の", "ｶﾞｽが", "漏れた"]}], level="region")
    assert found.select("start", "end", "n_tokens").rows() == [(0, 2, 5), (2, 6, 2), (6, 9, 3)]


def test_a_token_across_regions_goes_to_the_first_and_flags_both(scorers):
    table = [{"regions": ["雨が", "降っ", "た", "。"]}]
    found = scorers["unigram"].score(table, level="region")
    assert found.select("n_tokens", "crosses_boundary").rows() == [
        (3, False),
        (2, True),
        (0, True),
        (1, False),
    ]
    assert scorers["unigram"].score(table)["crosses_boundary"].item()


def test_words_come_from_the_text_or_the_user(scorers):
    table = {
        "text": ["Red kites circle", "花子が笑った", "New York sleeps.", "a b"],
        "words": [None, None, ["New York", "sleeps", "."], ["a", "c"]],
    }
    found = scorers["bytes"].score(table, level="word")
    assert found["word"].to_list() == [
        *["Red", "kites", "circle"],
        *["花子", "が", "笑っ", "た"],
        *["New York", "sleeps", "."],
        None,
    ]
    assert found["status"][-1] == "its words do not spell its text"


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
@pytest.mark.parametrize(("context", "lead"), [("", ""), ("Owls hunt.", " ")])
def test_corrected_word_probabilities_match_brute_force(tmp_path, family, context, lead):
    folder = save_model(family, tmp_path)
    reference, words = Reference(folder), [lead + "Zebras", " sleep", " on", " moss."]
    pieces = reference.tokenizer.convert_ids_to_tokens(range(len(reference.tokenizer)))

    def mass(text, spaced):
        after = reference.distributions([0, *reference.ids(text)])[-1].exp()
        return sum(
            after[i].item()
            for i, piece in enumerate(pieces)
            if piece.startswith("Ġ") == spaced or piece == "</s>"
        )

    right = []
    for i, word in enumerate(words):
        before = context + "".join(words[:i])
        probability = (
            math.exp(reference.score(word, before))
            * mass(before + word, True)
            / mass(before, word[0] == " ")
        )
        right.append(-math.log2(probability))
    table = {"context": [context], "text": ["Zebras sleep on moss."]}
    found = Scorer(folder).score(table, level="word", word_correction=True)
    assert found["surprisal"].to_list() == pytest.approx(right, abs=1e-4)


def test_the_correction_is_undefined_without_spaces(scorers):
    found = scorers["bytes"].score(["猫が鳴いた。"], level="word", word_correction=True)
    assert found.select("surprisal", "status").rows() == [
        (None, "the word correction is undefined for text without spaces")
    ]


def test_regions_must_be_given(scorers):
    with pytest.raises(PairscoreError, match="regions"):
        scorers["bytes"].score(["a b"], level="region")
