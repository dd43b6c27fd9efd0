import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from pairscore.tokens.mecab import tagger
from pairscore.tokens.pieces import PieceEncoder, PieceTokenizer
from tests.tiny_japanese import awkward_text, piece_model, sentences, strings


def nfkc(text):
    return unicodedata.normalize("NFKC", text)


def processor_of(**options):
    return SentencePieceProcessor(model_proto=piece_model(**options))


def spelled(tokenizer, text):
    tokens = tokenizer.encode(strings([text]), True)
    pairs = zip(tokens.ids, tokens.spans, strict=True)
    return [(tokenizer.pieces()[i], text[start:end]) for i, (start, end) in pairs]


PIPELINES = {
    "plain": ({}, None, "none"),
    "bytes": ({"byte_fallback": True}, None, "none"),
    "no prefix, BPE": ({"add_dummy_prefix": False, "model_type": "bpe"}, None, "none"),
    "unnormalised": ({"normalization_rule_name": "identity", "byte_fallback": True}, None, "none"),
    "lower-cased": ({}, str.lower, "none"),
    "morphemes": ({"byte_fallback": True}, None, "juman"),
    "NFKC, morphemes": ({}, nfkc, "unidic-lite"),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_offsets_survive(name):
    options, rewrite, segmenter = PIPELINES[name]
    processor = processor_of(**options)
    tokenizer = PieceTokenizer(processor, name, rewrite=rewrite, segmenter=segmenter)

    def plainly(text):
        text = rewrite(text) if rewrite else text
        return text if segmenter == "none" else tagger(segmenter).parse(" ".join(text.split()))

    def letters(text):
        return unicodedata.normalize("NFKD", processor.normalize(text)).replace("▁", "")

    @given(st.lists(awkward_text, max_size=4))
    def check(texts):
        tokens = tokenizer.encode(strings(texts), True)
        assert np.array_equal(tokenizer.encode(strings(texts), False).ids, tokens.ids)
        for text, (low, high) in zip(texts, pairwise(tokens.bounds), strict=True):
            ids, spans = tokens.ids[low:high].tolist(), tokens.spans[low:high].tolist()
            assert ids == processor.encode(plainly(text))
            assert all(0 <= start < end <= len(text) for start, end in spans)
            assert all(a[0] <= b[0] for a, b in pairwise(spans))
            covered = {place for span in spans for place in range(*span)}
            assert all(i in covered for i, c in enumerate(text) if letters(c).strip())
            for token, (start, end) in zip(ids, spans, strict=True):
                piece, source = processor.id_to_piece(token), letters(plainly(text[start:end]))
                if not processor.is_unknown(token) and not processor.is_byte(token):
                    assert letters(piece) in source

    check()


def test_the_bytes_of_a_character_all_span_it():
    tokenizer = PieceTokenizer(processor_of(byte_fallback=True, add_dummy_prefix=False), "")
    assert [source for _, source in spelled(tokenizer, "𩸽ﾊﾟ雨")] == [*"𩸽" * 4, *["ﾊﾟ"] * 3, "雨"]


def test_a_bare_prefix_belongs_to_the_morpheme_after_it():
    tokenizer = PieceTokenizer(processor_of(), "", segmenter="juman")
    assert spelled(tokenizer, "雨が𩸽")[-2:] == [("▁", "𩸽"), ("<unk>", "𩸽")]
    assert spelled(tokenizer, "雨が　𩸽")[-2:] == [("▁", "　"), ("<unk>", "𩸽")]


def test_the_name_of_a_special_token_is_only_text():
    tokenizer = PieceTokenizer(processor_of(), "")
    assert tokenizer.eos_id not in tokenizer.encode(strings(["猫</s>"]), False).ids


@pytest.mark.parametrize("name", list(PIPELINES)[:4])
def test_spelled_offsets_are_the_librarys(name):
    encoder = PieceEncoder(processor_of(**PIPELINES[name][0]))

    @given(st.lists(awkward_text | st.text(max_size=4), max_size=20))
    def check(texts):
        ours, theirs = (
            encoder.encode(strings(texts), True),
            encoder.encode_by_library(strings(texts)),
        )
        assert ours.ids.tolist() == theirs.ids.tolist()
        assert ours.spans.tolist() == theirs.spans.tolist()

    check()


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_ordinary_text_needs_no_offsets_from_the_library(monkeypatch, byte_fallback):
    encoder = PieceEncoder(processor_of(byte_fallback=byte_fallback))
    texts = strings([*sentences(20), "鱧𩸽（ＤＶＤ）を\u3000見た！"])
    right = encoder.encode_by_library(texts).spans.tolist()
    monkeypatch.setattr(encoder, "encode_by_library", None)
    assert encoder.encode(texts, True).spans.tolist() == right
