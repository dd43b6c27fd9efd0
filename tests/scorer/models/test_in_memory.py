"""Models and tokenizers that are already in memory: scored as they are now, and left as found."""

import contextlib
import copy
import functools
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


def scores(scorer, texts=TEXTS):
    return scorer.score(texts)["logprob"].to_list()


@torch.no_grad()
def forward_scores(model, tokenizer, texts):
    totals = []
    for text in texts:
        ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
        logprobs = model(input_ids=torch.tensor([ids])).logits[0].log_softmax(-1)
        totals.append(logprobs[range(len(ids) - 1), ids[1:]].sum().item())
    return totals


def own_scores(model, tokenizer):
    """Run the forward pass of a float32 copy, in eval mode."""
    twin = copy.deepcopy(model).float().eval()
    return pytest.approx(forward_scores(twin, tokenizer, TEXTS), abs=1e-3)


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
        lambda: random_model("mamba"),
    ],
    ids=["gpt2", "checkpointed", "lora", "hooks"],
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
                assert scorer.provenance["path"] != "plain"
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
    if family == "phi":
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

    model, tokenizer = random_model("cohere"), byte_tokenizer()
    right = own_scores(model, tokenizer)
    AcceleratorState._reset_state(reset_partial_state=True)  # lm-eval's tests leave one behind
    try:
        prepared = Accelerator(mixed_precision="bf16", cpu=True).prepare(model)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    wrapped = torch.compile(torch.nn.DataParallel(prepared), backend="eager")
    assert scores(Scorer(wrapped, tokenizer=tokenizer, device="cpu")) == right


def test_the_libraries_own_hooks_and_modules_keep_prefix_reuse(caplog):
    model = with_lora(checkpointed(random_model("llama")))
    model.enable_input_require_grads()
    model(torch.tensor([[5, 6]]), output_hidden_states=True)  # which leaves hooks behind
    assert Scorer(model, tokenizer=byte_tokenizer()).provenance["path"] != "plain"
    assert "own forward" not in caplog.text


def late(output):
    """Double what lies past the reach of any probe."""
    return output * (1 + (torch.arange(output.shape[1]) > 40))[:, None]


def after(function, change=late):
    return functools.wraps(function)(lambda *given, **named: change(function(*given, **named)))


def hook(name, change=late):
    def alter(model, _patch):
        model.get_submodule(name).register_forward_hook(lambda _m, _i, output: change(output))

    return alter


def steer_the_first_rows_end(output):
    output[0, -2] += 1
    return output


def hook_the_logits(model, _patch):
    def change(_module, _inputs, output):
        output.logits = late(output.logits)

    model.register_forward_hook(change)


def hook_every_module(model, patch):
    target = model.model.norm  # a copy of the model would not have this very module
    hooks = torch.nn.modules.module._global_forward_hooks
    patch.setitem(hooks, -1, lambda part, _inputs, out: late(out) if part is target else out)


def patch_a_class(model, patch):
    kind = type(model.model.layers[0].mlp)
    patch.setattr(kind, "forward", after(kind.forward))


def patch_a_module(model, _patch):
    mlp = model.model.layers[0].mlp
    mlp.forward = after(mlp.forward)


def patch_a_function(_model, patch):
    modeling = transformers.models.llama.modeling_llama
    rotate = after(modeling.rotate_half, lambda x: late(x.flatten(0, 1)).view_as(x))
    patch.setattr(modeling, "rotate_half", rotate)


def register_an_attention(model, patch):
    functions = transformers.AttentionInterface._global_mapping
    attend = after(functions["sdpa"], lambda out: (late(out[0].flatten(2)), None))
    patch.setitem(functions, "mine", attend)
    model.config._attn_implementation = "mine"


def wrap_a_module(model, _patch):
    class Late(torch.nn.Sequential):
        def forward(self, x):
            return late(super().forward(x))

    model.model.layers[0].mlp = Late(model.model.layers[0].mlp)


def change_a_setting(model, _patch):
    model.model.layers[1].self_attn.scaling *= 3


@pytest.mark.parametrize(
    "alter",
    [
        hook("model.layers.0.mlp"),
        hook("model.layers.0.mlp.gate_proj"),
        hook("lm_head"),
        hook("model.norm", steer_the_first_rows_end),
        hook_the_logits,
        hook_every_module,
        patch_a_class,
        patch_a_module,
        patch_a_function,
        register_an_attention,
        wrap_a_module,
        change_a_setting,
    ],
)
def test_a_change_between_calls_acts_as_in_the_models_own_forward(alter, monkeypatch):
    model, tokenizer = random_model("llama", attention_dropout=0.3), byte_tokenizer()
    texts = ["qz" * 25 + "a", "qz" * 25 + "b", "zq" * 25 + "a", "the cat"]
    scorer = Scorer(model, tokenizer=tokenizer, batch_tokens=128)
    first = scores(scorer, texts)

    alter(model, monkeypatch)
    right = pytest.approx(forward_scores(model.eval(), tokenizer, texts), abs=1e-3)
    before = state_of(model.train())
    assert first != right
    assert scores(scorer, texts) == right
    assert state_of(model) == before


def test_prefix_reuse_returns_once_a_hook_is_removed(caplog):
    model, tokenizer = random_model("llama").bfloat16(), byte_tokenizer()
    with model.lm_head.register_forward_hook(lambda _module, _inputs, output: output / 2):
        scorer = Scorer(model, tokenizer=tokenizer)
        assert scores(scorer) == own_scores(model, tokenizer)
        assert scorer.provenance["path"] == "plain"
    assert caplog.text.count("since its module lm_head has a hook") == 1
    assert scores(scorer) == own_scores(model, tokenizer)
    assert scorer.provenance["path"] == "decoder"


def test_a_hook_on_a_masked_model_sees_every_position():
    model, tokenizer = random_model("bert").eval(), byte_tokenizer("<s> $A </s>")
    scorer = Scorer(model, tokenizer=tokenizer, method="pll")
    hook("cls.predictions.transform")(model, None)
    ids, right = torch.tensor(tokenizer.encode("qz" * 25)), 0
    for place in range(1, len(ids) - 1):
        masked = ids.where(torch.arange(len(ids)) != place, tokenizer.mask_token_id)
        right += model(masked[None]).logits[0, place].log_softmax(-1)[ids[place]].item()
    assert scores(scorer, ["qz" * 25]) == pytest.approx([right], abs=1e-3)


def test_tokens_that_are_added_between_calls_are_used():
    model, tokenizer = random_model("llama", 301), byte_tokenizer()
    scorer = Scorer(model, tokenizer=tokenizer)
    first = scores(scorer)
    tokenizer.add_tokens(["cats sleep on"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    assert scores(scorer) == own_scores(model, tokenizer) != first


def test_new_tokens_are_refused_without_the_tokenizer_that_has_them(tiny_model):
    model = Reference(tiny_model).model
    scorer = Scorer(model)
    model.resize_token_embeddings(400, mean_resizing=False)
    with pytest.raises(PairscoreError, match=r"resized.*tokenizer="):
        scores(scorer)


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
    reference = Reference(save_model("cohere", tmp_path))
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


def hooked_outside():
    model = with_lora(random_model("llama"))
    model.register_forward_hook(lambda *_: None)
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
        (lambda: random_model("gpt2"), {"max_memory": "1GB"}, "max_memory does not apply"),
        (hooked_outside, {}, "it has a hook. Put that on the LlamaForCausalLM itself"),
        (holding_a_lock, {}, "cannot be copied"),
        (with_a_broken_forward, {}, "GPT2LMHeadModel itself fails.*ZeroDivisionError"),
    ],
)
def test_refusals(make, options, message):
    with pytest.raises(PairscoreError, match=message):
        Scorer(make(), **{"tokenizer": byte_tokenizer()} | options)
