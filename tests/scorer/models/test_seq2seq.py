"""Encoder-decoders against their own forward, given the context as input and the text as labels."""

import pytest
import torch
import transformers

from pairscore import PairscoreError, Scorer
from tests.hub import hub_model
from tests.tiny import byte_tokenizer, unigram_tokenizer

T5 = {"d_model": 32, "d_kv": 8, "d_ff": 56, "num_layers": 2, "num_heads": 4}
BART = {"d_model": 32, "init_std": 0.2, "max_position_embeddings": 40}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 56}
FAMILIES = {
    "t5": (T5 | {"decoder_start_token_id": 1}, "$A </s>"),
    "mt5": (T5 | {"decoder_start_token_id": 1}, "$A </s>"),
    "bart": (BART | {"decoder_start_token_id": 2}, "<s> $A </s>"),
}
CONTEXTS = ["", "the cat sleeps.", "the owls hunt.", "the cat sleeps on the mat."]
TEXTS = ["the cat", "the cat sleeps.", "the cats sleep", "the cats sleep.", "the cats sleep,", "a"]
TABLE = [{"context": context, "text": text} for context in CONTEXTS for text in TEXTS]


def tiny_seq2seq(family):
    sizes, template = FAMILIES[family]
    tokenizer = (byte_tokenizer if family == "bart" else unigram_tokenizer)(template)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes, **ids)
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval(), tokenizer


def save_seq2seq(family, folder):
    for part in tiny_seq2seq(family):
        part.save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def own_token_scores(model, tokenizer, context, text, eos=False):
    inputs, labels = (torch.tensor([tokenizer.encode(side)]) for side in (context, text))
    logprobs = model(input_ids=inputs, labels=labels).logits[0].double().log_softmax(-1)
    n_text = len(tokenizer.encode(text, add_special_tokens=False))
    scores = logprobs[range(labels.shape[1]), labels[0]][-1 - n_text :].tolist()
    return scores if eos else scores[:-1]


def own_scores(model, tokenizer, eos=False):
    totals = [sum(own_token_scores(model, tokenizer, **row, eos=eos)) for row in TABLE]
    return pytest.approx(totals, abs=1e-3)


@pytest.mark.parametrize("family", [*FAMILIES, "google-t5/t5-small"])
def test_matches_the_models_own_forward(family, tmp_path):
    name = hub_model(family) if "/" in family else save_seq2seq(family, tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    scorer = Scorer(name, batch_tokens=40)
    assert scorer.score(TABLE)["logprob"].to_list() == own_scores(model, tokenizer)
    assert scorer.provenance["method"] == "seq2seq"


def test_tokens_and_the_end_token():
    model, tokenizer = tiny_seq2seq("t5")
    scorer = Scorer(model, tokenizer=tokenizer)
    assert scorer.score(TABLE, eos=True)["logprob"].to_list() == own_scores(model, tokenizer, True)
    right = [score for row in TABLE for score in own_token_scores(model, tokenizer, **row)]
    found = scorer.score(TABLE, level="token", predictors="rank")
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert found["rank"].min() >= 1


def test_each_context_is_encoded_once(tmp_path, monkeypatch):
    scorer, read = Scorer(save_seq2seq("t5", tmp_path), batch_tokens=16), []
    stack = transformers.models.t5.modeling_t5.T5Stack
    forward = stack.forward

    def counting(self, input_ids, **inputs):
        read.extend([] if self.is_decoder else input_ids.tolist())
        return forward(self, input_ids, **inputs)

    monkeypatch.setattr(stack, "forward", counting)
    scorer.score(TABLE)
    assert sorted(read) == sorted(map(tiny_seq2seq("t5")[1].encode, CONTEXTS))


def test_a_hook_acts_as_in_the_models_own_forward():
    model, tokenizer = tiny_seq2seq("t5")

    def double_the_last_of_the_first_row(_module, _inputs, output):
        output[0, -1] *= 2

    model.encoder.final_layer_norm.register_forward_hook(double_the_last_of_the_first_row)
    found = Scorer(model, tokenizer=tokenizer).score(TABLE)["logprob"].to_list()
    assert found == own_scores(model, tokenizer)


def test_what_does_not_apply_is_refused(tiny_model):
    model, tokenizer = tiny_seq2seq("bart")
    scorer = Scorer(model, tokenizer=tokenizer)
    assert scorer.score(["q" * 38, "q" * 39])["logprob"].is_null().to_list() == [False, True]
    for options in ({"stride": 4}, {"max_context": 4}, {"word_correction": True}):
        with pytest.raises(PairscoreError, match="causal"):
            scorer.score(TABLE, **options)
    with pytest.raises(PairscoreError, match="seq2seq"):
        Scorer(tiny_model, method="seq2seq")
    tokenizer._switch_to_target_mode = None  # as Marian's and mBART's have
    with pytest.raises(PairscoreError, match="translation model"):
        Scorer(model, tokenizer=tokenizer)


def test_a_decoder_that_padding_would_change_is_refused():
    sizes = {"hidden_size": 32, "vocab_size": 304, "init_std": 0.2}
    for side in ("encoder", "decoder"):
        sizes |= {f"num_{side}_layers": 1, f"{side}_ffn_dim": 32}
    torch.manual_seed(0)
    model = transformers.ProphetNetForConditionalGeneration(transformers.ProphetNetConfig(**sizes))
    with pytest.raises(PairscoreError, match="not causal"):
        Scorer(model, tokenizer=byte_tokenizer("$A </s>")).score(TEXTS)
