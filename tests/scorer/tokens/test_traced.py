import unicodedata
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore.tokens.traced import Rewriter
from tests.tiny_japanese import awkward_text, strings


def nfkc(text):
    return unicodedata.normalize("NFKC", text)


def test_an_expansion_and_compositions_that_cancel_out():
    traced = Rewriter(nfkc)(strings(["ﬁのｶﾞ"]))
    assert traced.texts.to_list() == ["fiのガ"]
    assert traced.sources.tolist() == [[0, 1], [0, 1], [1, 2], [2, 4]]


@pytest.mark.parametrize("rewrite", [nfkc, str.lower])
@given(st.lists(awkward_text | st.text("ᄀ가ᅡᆨa\u0323\u0301ǖΩ", max_size=6), max_size=4))
def test_each_span_rewrites_to_the_characters_that_name_it(rewrite, texts):
    traced = Rewriter(rewrite)(strings(texts))
    assert traced.texts.to_list() == list(map(rewrite, texts))
    unmoved = [[at, at + 1] for text in texts for at in range(len(text))]
    sources = iter(unmoved if traced.sources is None else traced.sources.tolist())
    for text, result in zip(texts, traced.texts, strict=True):
        covered = 0
        for (start, end), run in groupby(zip(result, sources, strict=False), lambda pair: pair[1]):
            assert start == covered
            assert rewrite(text[start:end]) == "".join(character for character, _ in run)
            covered = end
        assert covered == len(text)
    assert next(sources, None) is None
