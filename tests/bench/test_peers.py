"""Each peer is asked for the very number that pairscore gives, or a race would mean nothing."""

import pytest

from bench.peers import Padded
from bench.throughput import PEERS
from bench.workloads import as_table
from pairscore import Scorer
from tests.tiny import byte_tokenizer, save_model

ROWS = [
    ("", "the cat sleeps."),
    ("", "the cats sleep on the mat."),
    ("The owls hunt.", "the cat"),
    ("The owls hunt, and the cats sleep.", "the owls sleep."),
    ("The owls hunt.", "the cats sleep."),
]
LIBRARIES = {"minicons": "minicons", "lm-eval": "lm_eval", "CTranslate2": "ctranslate2"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """CTranslate2 needs an unknown token, and a model with exactly its tokenizer's vocabulary."""
    path, tokenizer = tmp_path_factory.mktemp("peers"), byte_tokenizer()
    tokenizer.unk_token = tokenizer.eos_token
    return str(save_model("gpt2", path, tokenizer, vocab_size=len(tokenizer)))


@pytest.fixture(scope="module")
def ours(folder):
    return Scorer(folder).score(as_table(ROWS))["logprob"].to_list()


@pytest.mark.parametrize("peer", [Padded, PEERS["cached-contexts"]])
@pytest.mark.parametrize("batch", [2, 64])
def test_a_transformers_loop_gives_our_scores(peer, batch, folder, ours):
    assert peer(folder).score(ROWS, batch) == pytest.approx(ours, abs=1e-3)


@pytest.mark.parametrize("batch", [2, 256])
def test_llama_cpp_gives_our_scores(batch, folder, ours):
    pytest.importorskip("llama_cpp", reason="needs the extra `bench`")
    # It reads GELU from a table of float16, and a wrong mask would move scores by whole nats.
    assert PEERS["llama.cpp"](folder).score(ROWS, batch) == pytest.approx(ours, abs=0.02)


@pytest.mark.parametrize("peer", LIBRARIES)
def test_a_peer_gives_our_scores(peer, folder, ours):
    pytest.importorskip(LIBRARIES[peer], reason="needs the extra `bench`")
    assert PEERS[peer](folder).score(ROWS, 2) == pytest.approx(ours, abs=1e-3)


def test_a_reduced_mode_is_really_used(folder, ours):
    pytest.importorskip("ctranslate2", reason="needs the extra `bench`")
    found = PEERS["CTranslate2-int8"](folder).score(ROWS, 64)
    assert found == pytest.approx(ours, rel=0.05)
    assert found != pytest.approx(ours, abs=1e-3)
