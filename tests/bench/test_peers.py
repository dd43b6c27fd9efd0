"""Each peer is asked for the very number that pairscore gives, or a race would mean nothing."""

import pytest

from bench.peers import PEERS, Padded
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


def test_padded_batches_give_our_scores(folder, ours):
    assert Padded(folder).score(ROWS, 2) == pytest.approx(ours, abs=1e-3)


@pytest.mark.parametrize("peer", LIBRARIES)
def test_a_peer_gives_our_scores(peer, folder, ours):
    pytest.importorskip(LIBRARIES[peer], reason="needs the extra `bench`")
    assert PEERS[peer](folder).score(ROWS, 2) == pytest.approx(ours, abs=1e-3)


def test_a_reduced_mode_is_really_used(folder, ours):
    pytest.importorskip("ctranslate2", reason="needs the extra `bench`")
    found = PEERS["CTranslate2-int8"](folder).score(ROWS, 64)
    assert found == pytest.approx(ours, rel=0.05)
    assert found != pytest.approx(ours, abs=1e-3)
