"""By default a masked LM sees none of a word's later pieces."""

import pytest
import transformers

from pairscore import Scorer
from tests.tiny import Reference, save_model, unigram_tokenizer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenizer = unigram_tokenizer("<s> $A </s>")
    return save_model("xlm-roberta", tmp_path_factory.mktemp("masked"), tokenizer)


@pytest.fixture(scope="module")
def scorer(folder):
    return Scorer(folder)


@pytest.mark.parametrize(
    ("text", "words", "group_sizes"),
    [
        ("the cats sleep", None, [1, 2, 1]),
        ("the 会社 花子", None, [1, 3, 3]),
        ("the 会社花子", ["the", "会社", "花子"], [1, 3, 2]),
        ("会社花子", None, [2, 1, 1, 1]),  # its words are not known
    ],
)
def test_a_words_later_pieces_are_masked_too(folder, scorer, text, words, group_sizes):
    reference = Reference(folder, transformers.AutoModelForMaskedLM)
    ids, right, stop = reference.tokenizer(text).input_ids, [], 1
    for size in group_sizes:
        stop += size
        for at in range(stop - size, stop):
            copy = [*ids[:at], *[reference.tokenizer.mask_token_id] * (stop - at), *ids[stop:]]
            right.append(reference.distributions(copy)[at, ids[at]].item())
    found = scorer.score({"text": [text], "words": [words]}, level="token")
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert scorer.provenance["method"] == "pll-word"
