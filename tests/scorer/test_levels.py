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
@settings(max_examples=20)
@given(rows=st.lists(ROW, min_size=1, max_size=6), correction=st.booleans())
def test_every_level_sums_to_the_sentence(scorers, kind, rows, correction):
    for level in ("word", "region", "token"):
        options = {"word_correction": correction and level != "token", "words": "whitespace"}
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
    assert str(found["surprisal"][1]) == "0.0"
    assert not found["crosses_boundary"].any()


def test_spans_index_the_text_before_normalisation(scorers):
    found = scorers["unigram"].score([{"regions": ["㍿の", "ｶﾞｽが", "漏れた"]}], level="region")
    assert found.select("start", "end", "n_tokens").rows() == [(0, 2, 5), (2, 6, 2), (6, 9, 3)]


def test_a_token_across_regions_goes_to_the_first_and_flags_both(scorers):
    table = [{"regions": ["雨が", "降っ", "た", "。"]}]
    found = scorers["unigram"].score(table, level="region")
    assert found["n_tokens"].to_list() == [3, 2, 0, 1]
    assert found["crosses_boundary"].to_list() == [False, True, True, False]
    for name in ("logprob", "surprisal"):  # the swallowed region is not free
        assert found[name].is_null().to_list() == [False, False, True, False]
    assert not scorers["unigram"].score(table)["crosses_boundary"].item()


def test_words_and_tokens_say_which_region_they_begin_in(scorers):
    scorer, table = scorers["bytes"], {"a": ["the cat"], "b": [None], "c": ["sleeps"], "d": ["."]}
    words = scorer.score(table, regions="a,b,c,d", level="word")
    assert words.select("word", "region_index", "region", "region_name").rows() == [
        ("the", 0, "the cat", "a"),
        ("cat", 0, "the cat", "a"),
        ("sleeps.", 2, "sleeps", "c"),
    ]
    tokens = scorer.score(table, regions="a,b,c,d", level="token")
    summed = tokens.group_by("region_index", maintain_order=True).agg(pl.sum("logprob"))
    regions = scorer.score(table, regions="a,b,c,d", level="region").filter(pl.col("region") != "")
    assert summed["region_index"].to_list() == regions["index"].to_list()
    assert summed["logprob"].to_list() == pytest.approx(regions["logprob"].to_list())
    mixed = scorer.score({"text": ["x", None], "regions": [None, ["y"]]}, level="word")
    assert mixed["region"].to_list() == [None, "y"]
    assert "region" not in scorer.score(["the cat"], level="word").columns


@pytest.mark.parametrize(
    ("context", "text", "words"),
    [
        (None, "我们 昨天 在 图书馆", ["我们", "昨天", "在", "图书馆"]),
        (None, "I don't know 猫 here.", ["I", "don't", "know", "猫", "here."]),
        (None, "猫が 鳴いた。", ["猫が", "鳴いた。"]),
        (None, "雨だ。 猫が", ["雨", "だ", "。", "猫", "が"]),
        ("彼が行くのは", "会社。", ["会社", "。"]),
        (None, "猫", ["猫"]),
        (None, "我们昨天在图书馆", [None]),
        (None, "ฉันกินข้าวทุกวัน", [None]),
    ],
)
def test_spaces_decide_where_a_text_has_them(scorers, context, text, words):
    found = scorers["bytes"].score({"context": [context], "text": [text]}, level="word")
    assert found["word"].to_list() == words
    assert found["status"][0].startswith("its words are not marked" if words == [None] else "ok")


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
