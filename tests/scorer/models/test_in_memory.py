"""Models and tokenizers that are already in memory: scored as they are now, and left as found."""

import contextlib
import copy
import random
import threading

import numpy as np
import pytest
import torch
import transformers

from pairscore import PairscoreError, Scorer
from pairscore.engine.engine import Engine
from pairscore.models.budget import Budget
from tests.tiny import Reference, byte_tokenizer, random_model, save_model, unigram_tokenizer
from tests.tiny_adapters import with_lora

TEXTS = ["the cat sleeps.", "the cats sleep on the mat."]


def scores(scorer):
    return scorer.score(TEXTS)["logprob"].to_list()


@torch.no_grad()
def own_scores(model, tokenizer):
    """The forward pass of a float32 copy, in eval mode."""
    twin, totals = copy.deepcopy(model).float().eval(), []
    for text in TEXTS:
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
        logprobs = twin(input_ids=torch.tensor([ids])).logits[0].log_softmax(-1)
        totals.append(logprobs[range(len(ids) - 1), ids[1:]].sum().item())
    return pytest.approx(totals, abs=1e-3)


def state_of(model):
    """Whatever scoring might disturb."""

    def described(tensor):
        return tensor is not None and (id(tensor), tensor.dtype, tensor._version, tensor.tolist())

    return {
        "modules": [
            (name, id(part), part.training, [*vars(part)]) for name, part in model.named_modules()
        ],
        "hooks": [[*part._forward_hooks, *part._forward_pre_hooks] for part in model.modules()],
        "weights": [(described(w), described(w.grad), w.requires_grad) for w in model.parameters()],
        "buffers": [described(buffer) for buffer in model.buffers()],
        "config": (model.config.to_dict(), model.config._attn_implementation),
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()),
        "modes": (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")),
    }


def loss_of(model):
    ids = torch.randint(4, 300, (2, 8))
    return model(input_ids=ids, labels=ids).loss


def checkpointed(model):
    model.gradient_checkpointing_enable()
    return model


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing_enable")
@pytest.mark.parametrize(
    "make",
    [
        lambda: random_model("gpt2"),  # with dropout, which draws on the random state
        lambda: checkpointed(random_model("llama")),
        lambda: with_lora(random_model("llama"), lora_dropout=0.2),
        lambda: random_model("bloom"),
    ],
    ids=["gpt2", "checkpointed", "lora", "plain-batches"],
)
def test_scores_follow_the_weights_and_training_is_undisturbed(make):
    tokenizer = byte_tokenizer()

    def train(scoring):
        model, seen = make().train(), []
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        scorer = Scorer(model, tokenizer=tokenizer) if scoring else None
        for _ in range(3):
            loss = loss_of(model)
            if scorer:  # between the passes, where a change to a weight would spoil the gradients
                seen.append(scores(scorer))
                assert seen[-1] == own_scores(model, tokenizer)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict(), seen

    (weights, seen), (undisturbed, _) = train(scoring=True), train(scoring=False)
    assert abs(seen[0][0] - seen[1][0]) > 0.01 < abs(seen[1][0] - seen[2][0])
    torch.testing.assert_close(weights, undisturbed, rtol=0, atol=0)


@pytest.mark.parametrize("family", ["gemma2", "phi"])
def test_a_16_bit_model_under_autocast_is_scored_in_float32_and_left_as_found(family, monkeypatch):
    model, tokenizer = random_model(family).bfloat16().train(), byte_tokenizer("<s> $A </s>")
    model.model.layers[0].eval()
    model.lm_head.register_forward_hook(lambda *_: None)
    loss_of(model).backward()
    twin = copy.deepcopy(model)
    twin.set_attn_implementation("eager")
    right, definition = own_scores(twin, tokenizer), tokenizer.backend_tokenizer.to_str()

    def fail(*_arguments, **_options):
        raise RuntimeError("half-way")

    with torch.autocast("cpu", torch.bfloat16):
        before = state_of(model)
        scorer = Scorer(model, tokenizer=tokenizer)
        assert scores(scorer) == right
        monkeypatch.setattr(Engine, "run", fail)
        with pytest.raises(RuntimeError, match="half-way"):
            scores(scorer)
        assert state_of(model) == before
    assert tokenizer.backend_tokenizer.to_str() == definition


def test_wrappers_for_training_are_seen_through():
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    model, tokenizer = random_model("bloom"), byte_tokenizer()
    right = own_scores(model, tokenizer)
    AcceleratorState._reset_state(reset_partial_state=True)  # lm-eval's tests leave one behind
    try:
        prepared = Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    wrapped = torch.compile(torch.nn.DataParallel(prepared), backend="eager")
    assert scores(Scorer(wrapped, tokenizer=tokenizer, device="cpu")) == right


def test_a_peft_model_shares_prefixes(caplog):
    Scorer(with_lora(random_model("llama")), tokenizer=byte_tokenizer())
    assert "plain batches" not in caplog.text


def test_a_hook_added_between_calls_acts_as_in_the_models_own_forward():
    model, tokenizer = random_model("llama"), byte_tokenizer()
    scorer = Scorer(model, tokenizer=tokenizer)
    first = scores(scorer)

    def double_the_second_position(_module, _inputs, output):
        return output * (1 + (torch.arange(output.shape[1]) == 1))[:, None]

    model.model.layers[0].mlp.register_forward_hook(double_the_second_position)
    assert first != own_scores(model, tokenizer)
    assert scores(scorer) == own_scores(model, tokenizer)


@pytest.mark.parametrize(
    "name", ["lm_head", "model.layers.0.mlp.gate_proj", "model.layers.0.mlp.act_fn"]
)
def test_a_hook_on_a_module_that_kernels_would_replace_acts_too(name, caplog):
    model, tokenizer = random_model("llama"), byte_tokenizer()
    model.get_submodule(name).register_forward_hook(lambda _module, _inputs, output: output / 2)
    assert scores(Scorer(model, tokenizer=tokenizer)) == own_scores(model, tokenizer)
    assert "plain batches" not in caplog.text


def test_a_table_of_positions_follows_the_weights_into_16_bits():
    sizes = {"d_model": 32, "ffn_dim": 32, "num_layers": 1, "attention_heads": 2}
    model = transformers.XGLMForCausalLM(transformers.XGLMConfig(vocab_size=304, **sizes))
    tokenizer = byte_tokenizer()
    found = scores(Scorer(model, tokenizer=tokenizer, dtype="bfloat16"))
    assert found == pytest.approx(own_scores(model, tokenizer).expected, abs=0.3)


def test_a_compiled_forward_is_run_without_dropout():
    model, tokenizer = random_model("gpt2").train(), byte_tokenizer()
    right = own_scores(model, tokenizer)
    model.forward = torch.compile(model.forward, backend="eager")
    assert scores(Scorer(model, tokenizer=tokenizer)) == right


def test_weights_that_eval_mode_rescales_are_left_as_found():
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "rescale_every": 1}
    model = transformers.RwkvForCausalLM(transformers.RwkvConfig(vocab_size=304, **sizes)).train()
    for block in model.rwkv.blocks:
        torch.nn.init.normal_(block.attention.output.weight)
    tokenizer, before = byte_tokenizer(), state_of(model)
    assert scores(Scorer(model, tokenizer=tokenizer)) == own_scores(model, tokenizer)
    assert state_of(model) == before


def test_autocast_does_not_reach_a_model_that_was_named(tmp_path):
    reference = Reference(save_model("bloom", tmp_path))
    right = own_scores(reference.model, reference.tokenizer)
    with torch.autocast("cpu", torch.bfloat16):
        assert scores(Scorer(tmp_path, device="cpu")) == right


@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
    ids=["for both libraries", "older", "newer"],
)
def test_tf32_is_off_while_a_model_runs(switch_on):
    libraries = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)

    def precisions():
        older = None
        with contextlib.suppress(RuntimeError):  # as it does once the newer setting is used
            older = torch.get_float32_matmul_precision()
        return [older, *(library.fp32_precision for library in libraries)]

    try:
        switch_on()
        before = precisions()
        assert Budget(1).attempt(precisions) == ["highest", "ieee", "ieee"]
        assert precisions() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for library in libraries:
            library.fp32_precision = "none"


def test_tf32_can_be_switched_off_as_it_was_switched_on():
    try:
        torch.backends.fp32_precision = "tf32"
        Budget(1).attempt(lambda: None)
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_objects_and_names_mix(tiny_model):
    reference = Reference(tiny_model)
    model, right = reference.model, own_scores(reference.model, reference.tokenizer)
    assert scores(Scorer(model, tokenizer=tiny_model)) == right
    assert scores(scorer := Scorer(model)) == right
    assert (scorer.provenance["model"], scorer.provenance["revision"]) == (tiny_model, "in memory")
    other = unigram_tokenizer()
    assert scores(Scorer(tiny_model, tokenizer=other)) == own_scores(model, other)


def test_a_masked_model(tmp_path):
    reference = Reference(save_model("bert", tmp_path), transformers.AutoModelForMaskedLM)
    before = state_of(reference.model.train())
    found = scores(Scorer(reference.model, tokenizer=reference.tokenizer))
    assert state_of(reference.model) == before
    assert found == pytest.approx(scores(Scorer(tmp_path)), abs=1e-4)


def with_a_broken_forward():
    model = random_model("gpt2")
    model.transformer.register_forward_pre_hook(lambda *_: 1 / 0)
    return model


def holding_a_lock():
    model = random_model("gpt2")
    model.lock = threading.Lock()
    return model


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: torch.nn.Linear(2, 2), {}, "not Linear"),
        (lambda: random_model("gpt2").transformer, {}, "GPT2Model has no language-model head"),
        (lambda: random_model("gpt2"), {"tokenizer": None}, "pass its tokenizer"),
        (lambda: random_model("gpt2"), {"tokenizer": 3}, "a tokenizer must be"),
        (lambda: random_model("gpt2"), {"revision": "main"}, "a revision does not apply"),
        (lambda: random_model("gpt2").to("meta"), {}, "not in memory"),
        (holding_a_lock, {}, "cannot be copied"),
        (with_a_broken_forward, {}, "GPT2LMHeadModel itself fails.*ZeroDivisionError"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(PairscoreError, match=message):
        Scorer(make(), **{"tokenizer": byte_tokenizer()} | options)
