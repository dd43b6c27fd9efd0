"""The fast tokenizer against the `tokenizers` library."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from pairscore.tokens import fast, hub
from pairscore.tokens.base import Tokens
from pairscore.tokens.characters import Characters
from tests.tiny import byte_tokenizer, unigram_tokenizer
from tests.tiny_japanese import AWKWARD, strings

FRAGMENTS = [
    *AWKWARD,
    *("the", " cat", " sleeps", "'s", "'LL", "12", "\0", "\r\n", "\x1f", "\x85", "▁", "Ġ"),
    *("<s>", "</s>", " <mask>", "<|endoftext|>", "Ёж", "고양이", "مرحبا", "नमस्ते"),
    # NFC changes the first three without changing their length. The last is new in Unicode 17.
    *("\uf900", "q\u0301\u0323", "\u1f71", "\u212b", "\U00010940"),
]
texts = st.lists(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=8).map("".join)
)


def byte_level(normalizer=None, **options):
    backend = byte_tokenizer().backend_tokenizer
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(**{"add_prefix_space": False} | options)
    backend.add_special_tokens([AddedToken("<mask>", lstrip=True, special=True)])
    return backend


def like_llama():
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "▁"), ("猫", "が")]
    pieces = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁thecas猫が"]
    numbers = {piece: n for n, piece in enumerate([*pieces, *map("".join, merges)])}
    backend = Tokenizer(models.BPE(numbers, merges, unk_token="<unk>", byte_fallback=True))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    backend.normalizer = normalizers.Sequence(steps)
    backend.add_special_tokens(["<s>", "</s>"])
    return backend


def lacking_a_byte():
    """As SmolLM2's, which gigatoken refuses."""
    definition = json.loads(byte_level().to_str())
    definition["model"]["vocab"]["unused"] = definition["model"]["vocab"].pop("ā")
    return Tokenizer.from_str(json.dumps(definition))


# Each tokenizer, and whether gigatoken serves it.
KINDS = {
    "bytes": (byte_level, True),
    "NFC": (lambda: byte_level(normalizers.NFC()), True),
    "leading space": (lambda: byte_level(add_prefix_space=True), True),
    "byte fallback": (like_llama, True),
    "lacking a byte": (lacking_a_byte, False),
}


def assert_same(tokens, backend, given):
    own = backend.encode_batch(given, add_special_tokens=False)
    assert tokens.ids.tolist() == [number for each in own for number in each.ids]
    assert np.diff(tokens.bounds).tolist() == list(map(len, own))
    if tokens.spans is not None:
        assert tokens.spans.tolist() == [list(span) for each in own for span in each.offsets]


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_offsets_are_the_librarys(kind):
    make, by_gigatoken = KINDS[kind]
    tokenizer = hub.HubTokenizer(make(), kind)
    encoder = tokenizer.fast_encoder(strings([]))
    assert (encoder.gigatoken is not None) == by_gigatoken
    assert encoder.attempt(strings(["the cat sleeps", "𩸽が😀"]))[1].all()

    @given(texts, st.booleans())
    def check(given, spans):
        tokens = encoder.encode(strings(given), spans)
        assert (tokens.spans is not None) == spans
        assert_same(tokens, tokenizer.backend, given)

    check()


@pytest.mark.parametrize("name", ["openai-community/gpt2", "EleutherAI/pythia-70m"])
def test_released_tokenizers(name):
    try:
        file = hf_hub_download(name, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    tokenizer, draw = hub.HubTokenizer(Tokenizer.from_file(file), name), random.Random(0)
    encoder = tokenizer.fast_encoder(strings([]))
    assert encoder.gigatoken is not None
    anywhere = [chr(draw.randrange(0xE000, 0x20000)) for _ in range(60)]
    given = ["".join(draw.choices(FRAGMENTS * 3 + anywhere, k=6)) for _ in range(3000)]
    given.append("\U00010940's")  # a letter to gigatoken, and none to the library
    assert_same(encoder.encode(strings(given), True), tokenizer.backend, given)


def test_it_is_loaded_only_for_much_text_and_serves_many_threads(monkeypatch):
    monkeypatch.setattr(hub, "_FAST_AFTER_BYTES", 100)
    monkeypatch.setattr(fast, "_CACHE_BYTES", 500)
    tokenizer = hub.HubTokenizer(byte_level(), "toy")
    tokenizer.encode(strings(["the cat"] * 10), True)
    assert tokenizer._fast is None
    batches = [[f"the cat {n} 猫" * n] * 9 for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda batch: tokenizer.encode(strings(batch), True), batches))
    assert tokenizer._fast.gigatoken is not None
    for tokens, batch in zip(results, batches, strict=True):
        assert_same(tokens, tokenizer.backend, batch)


def test_a_tokenizer_that_differs_on_the_probe_is_not_used(monkeypatch):
    definition = json.loads(byte_level().to_str())
    definition["model"]["merges"].pop(0)  # its tokens still spell the text
    load = fast.Gigatoken.__init__
    monkeypatch.setattr(
        fast.Gigatoken, "__init__", lambda self, _: load(self, json.dumps(definition))
    )
    assert hub.HubTokenizer(byte_level(), "toy").fast_encoder(strings([])).gigatoken is None
    # Unknown tokens spell nothing, so most strings would be tokenized twice.
    unigram = hub.HubTokenizer(unigram_tokenizer().backend_tokenizer, "toy")
    assert unigram.fast_encoder(strings([])) is None


def test_it_works_without_gigatoken(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    monkeypatch.setattr(hub, "_FAST_AFTER_BYTES", 0)
    tokenizer = hub.HubTokenizer(byte_level(), "toy")
    assert_same(tokenizer.encode(strings(["the 猫"]), True), tokenizer.backend, ["the 猫"])


class Panic(BaseException):
    pass


def panic(*_):
    raise Panic


def foreign_id(*_):
    return Tokens(np.array([10**6], np.int32), np.array([0, 1]), None)


@pytest.mark.parametrize("fault", [panic, foreign_id])
def test_a_later_failure_falls_back(monkeypatch, fault):
    monkeypatch.setattr(hub, "_FAST_AFTER_BYTES", 0)
    tokenizer = hub.HubTokenizer(byte_level(), "toy")
    tokenizer.encode(strings(["a"]), True)
    monkeypatch.setattr(fast.Gigatoken, "__call__", fault)
    assert_same(tokenizer.encode(strings(["the 猫"]), True), tokenizer.backend, ["the 猫"])


@given(st.lists(st.text(max_size=6)))
def test_characters_are_pythons(given):
    characters = Characters.of(strings(["cut off", *given])[1:])
    assert characters.codes.tolist() == list(map(ord, "".join(given)))
    assert characters.strings().to_list() == given
