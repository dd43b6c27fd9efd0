import random
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.tokens import mecab
from pairscore.tokens.mecab import tagger
from pairscore.tokens.morphemes import morpheme_spans, spaced_morphemes
from tests.tiny_japanese import awkward_text, strings


def morphemes(texts, dictionary):
    bounds, spans = morpheme_spans(strings(texts), dictionary)
    return [
        [text[start:end] for start, end in spans[low:high]]
        for text, (low, high) in zip(texts, pairwise(bounds), strict=True)
    ]


def test_each_dictionary_splits_its_own_way():
    assert morphemes(["猫が鳴いた。"], "juman") == [["猫", "が", "鳴いた", "。"]]
    assert morphemes(["猫が鳴いた。"], "unidic-lite") == [["猫", "が", "鳴い", "た", "。"]]


@pytest.mark.parametrize("dictionary", ["juman", "unidic-lite"])
@given(st.lists(awkward_text, max_size=4))
def test_spans_give_mecabs_own_morphemes(dictionary, texts):
    expected = [tagger(dictionary).parse(" ".join(text.split())).split() for text in texts]
    assert morphemes(texts, dictionary) == expected
    assert spaced_morphemes(strings(texts), dictionary).texts.to_list() == [
        " ".join(words) for words in expected
    ]


@given(st.lists(st.text(max_size=12), max_size=4))
def test_every_character_but_whitespace_is_in_one_morpheme(texts):
    found = morphemes(texts, "juman")
    assert ["".join(words) for words in found] == ["".join(text.split()) for text in texts]


def test_text_that_mecab_would_cut_short():
    texts = ["猫\0が鳴いた", " " * 70_000 + "猫", "猫が鳴いた。" * 3_000]
    nul, blank, long = morphemes(texts, "juman")
    assert (nul, blank) == (["猫", "\0", "が", "鳴いた"], ["猫"])
    assert long == ["猫", "が", "鳴いた", "。"] * 3_000


def test_a_missing_dictionary_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "unidic", None)
    with pytest.raises(PairscoreError, match="python -m unidic download"):
        tagger.__wrapped__("unidic")


SENTENCE_PARTS = [
    "。",
    "。",
    "猫が",
    "鳴いた",
    "モーニング娘",
    "は",
    "ははは",
    "東京",
    "ー",
    "」",
    " ",
    "ア",
    "一",
]


@pytest.mark.parametrize("dictionary", ["juman", "unidic-lite"])
def test_parsing_by_sentence_changes_no_morpheme(dictionary):
    draw = random.Random(0)
    texts = ["".join(draw.choices(SENTENCE_PARTS, k=draw.randrange(12))) for _ in range(2000)]
    expected = [tagger(dictionary).parse(" ".join(text.split())).split() for text in texts]
    assert morphemes(texts, dictionary) == expected


def test_a_shared_context_is_parsed_once(monkeypatch):
    parse, seen = tagger("juman").parse, []
    spy = SimpleNamespace(parse=lambda text: seen.append(text) or parse(text))
    monkeypatch.setattr("pairscore.tokens.mecab.tagger", lambda _: spy)
    morphemes([f"昨日は雨が降った。猫{particle}鳴いた。" for particle in "はがも"], "juman")
    assert "".join(seen).count("昨日") == 1


@pytest.mark.parametrize("reachable", [True, False])
def test_batch_calls_give_fugashis_output(monkeypatch, reachable):
    monkeypatch.setattr(mecab, "_STEP", 7)
    monkeypatch.setattr(mecab, "_batch_tagger", mecab._batch_tagger.__wrapped__)
    if not reachable:
        monkeypatch.setattr(mecab.ctypes, "CDLL", None)
    elif sys.platform != "linux":
        pytest.skip("MeCab's functions are known to be reachable only on Linux")
    assert (mecab._batch_tagger("juman") is not None) == reachable
    draw, parts = random.Random(0), [*SENTENCE_PARTS, "a", "!", "1", "😀", "ｶﾞ"]
    texts = ["".join(draw.choices(parts, k=draw.randrange(9))).strip() for _ in range(200)]
    texts[3:5] = ["a!" * 500, "猫が鳴いた。" * 1500]
    right = [tagger("juman").parse(text) for text in texts]
    assert mecab.parse(strings(texts), "juman").to_list() == right
