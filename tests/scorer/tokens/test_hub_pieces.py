"""Stand-ins for Japanese GPT-2 models: tiny folders of the same format, under other names."""

import pytest
import torch
from sentencepiece import SentencePieceProcessor
from transformers import GPT2LMHeadModel

from pairscore import PairscoreError, Scorer
from pairscore.loaders.pieces import direct_tokenizer
from pairscore.loaders.source import locate
from pairscore.settings import ModelSettings
from tests.tiny_japanese import COLORFULSCOOP, RINNA, piece_model, save_gpt2, strings


def plain_logprobs(folder, ids):
    with torch.no_grad():
        logits = GPT2LMHeadModel.from_pretrained(folder)(torch.tensor([ids])).logits[0]
    return logits.log_softmax(1)[range(len(ids) - 1), ids[1:]].tolist()


def tokenizer_of(folder, **settings):
    chosen = ModelSettings(str(folder), **settings)
    return direct_tokenizer(locate(chosen), chosen, masked=False)


def test_colorfulscoop_gets_no_start_token(tmp_path):
    save_gpt2(tmp_path, "BertGenerationTokenizer", COLORFULSCOOP)
    processor = SentencePieceProcessor(model_file=str(tmp_path / "spiece.model"))
    ids = processor.encode("花子が猫を見た。")
    tokens = Scorer(str(tmp_path)).score(["花子が猫を見た。"], level="token")
    assert tokens["token_id"].to_list() == ids
    assert tokens["logprob"][0] is None
    assert tokens["logprob"][1:].to_list() == pytest.approx(plain_logprobs(tmp_path, ids), abs=1e-4)

    after_stop = Scorer(str(tmp_path), bos="。").score(["花子が猫を見た。"])["logprob"][0]
    expected = sum(plain_logprobs(tmp_path, [processor.piece_to_id("。"), *ids]))
    assert after_stop == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("has_fast_form", [False, True])
def test_rinna_is_lower_cased_and_gets_no_end_token(tmp_path, has_fast_form):
    save_gpt2(tmp_path, "T5Tokenizer", RINNA)
    if has_fast_form:
        (tmp_path / "tokenizer.json").write_text("{}")
    ids = SentencePieceProcessor(model_file=str(tmp_path / "spiece.model")).encode("dvdを借りた。")
    tokens = Scorer(str(tmp_path)).score(["DＶDを借りた。"], level="token")
    assert tokens["token_id"].to_list() == ids
    assert tokens["n_unknown"].sum() == 0
    assert tokens["token"][0].startswith("D") and tokens["end"][-1] == 8
    assert tokens["logprob"].to_list() == pytest.approx(
        plain_logprobs(tmp_path, [1, *ids]), abs=1e-4
    )


def test_a_cased_vocabulary_with_rinnas_special_pieces_keeps_its_case(tmp_path):
    save_gpt2(tmp_path, "T5Tokenizer", RINNA | {"extra": "DVD TEA"})
    ids = tokenizer_of(tmp_path).encode(strings(["DVD"]), False).ids.tolist()
    assert ids == SentencePieceProcessor(model_file=str(tmp_path / "spiece.model")).encode("DVD")


def test_other_tokenizers_are_left_to_transformers(tmp_path, tiny_model):
    assert tokenizer_of(tiny_model) is None
    with pytest.raises(PairscoreError, match="--segmenter needs"):
        tokenizer_of(tiny_model, segmenter="juman")

    save_gpt2(tmp_path, "XGLMTokenizer", {})  # its ids are not SentencePiece's
    assert tokenizer_of(tmp_path) is None
    save_gpt2(tmp_path, "LlamaTokenizer", {})
    assert tokenizer_of(tmp_path).start_id == 1
    (tmp_path / "tokenizer.json").write_text("{}")
    assert tokenizer_of(tmp_path) is None


def test_a_segmenter_splits_before_sentencepiece(tmp_path):
    save_gpt2(tmp_path, "T5Tokenizer", {})
    ids = (
        tokenizer_of(tmp_path, segmenter="juman").encode(strings(["猫が見た"]), False).ids.tolist()
    )
    assert ids == SentencePieceProcessor(model_proto=piece_model()).encode("猫 が 見た")
