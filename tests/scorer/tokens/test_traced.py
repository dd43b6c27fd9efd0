import unicodedata
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore.tokens.traced import rewritten
from tests.tiny_japanese import awkward_text


def nfkc(text):
    return unicodedata.normalize("NFKC", text)


def test_an_expansion_and_compositions_that_cancel_out():
    traced = rewritten(["ﬁのｶﾞ"], nfkc)
    assert traced.texts == ["fiのガ"]
    assert traced.sources.tolist() == [[0, 1], [0, 1], [1, 2], [2, 4]]


@pytest.mark.parametrize("rewrite", [nfkc, str.lower])
@given(st.lists(awkward_text | st.text("ᄀ가ᅡᆨa\u0323\u0301ǖΩ", max_size=6), max_size=4))
def test_each_span_rewrites_to_the_characters_that_name_it(rewrite, texts):
    traced = rewritten(texts, rewrite)
    sources = iter(traced.sources.tolist())
    for text, result in zip(texts, traced.texts, strict=True):
        covered = 0
        for (start, end), run in groupby(zip(result, sources, strict=False), lambda pair: pair[1]):
            assert start == covered
            assert rewrite(text[start:end]) == "".join(character for character, _ in run)
            covered = end
        assert covered == len(text)
    assert next(sources, None) is None
