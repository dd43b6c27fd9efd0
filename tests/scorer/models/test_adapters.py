"""Adapters and `--tokenizer`, against peft's and transformers' own forward."""

import json
import shutil
import sys

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pairscore import PairscoreError, Scorer
from pairscore.loaders.checkpoint import find_checkpoint
from pairscore.loaders.source import locate
from pairscore.settings import ModelSettings
from tests.scorer.models.test_seq2seq import TABLE, own_scores, save_seq2seq
from tests.tiny import Reference, save_model, unigram_tokenizer
from tests.tiny_adapters import adapted_scores, save_adapter, with_lora

TEXTS = ["the cat sleeps.", "the cats sleep on the mat."]


def scores(model, **options):
    return Scorer(model, **options).score(TEXTS)["logprob"].to_list()


def revision(model, **options):
    return find_checkpoint(ModelSettings(str(model), **options)).revision


def change_config(adapter, **changes):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def drop_a_weight(file, part):
    weights = load_file(file)
    del weights[next(name for name in weights if part in name)]
    save_file(weights, file)


@pytest.fixture
def base(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "base")


@pytest.fixture
def adapter(base, tmp_path):
    return save_adapter(base, tmp_path / "adapter")


def test_an_adapter_alone_and_in_a_trainers_checkpoint(base, adapter, caplog):
    right, before = adapted_scores(base, adapter, TEXTS), revision(adapter)
    assert scores(adapter) == pytest.approx(right, abs=1e-4)
    torch.save({"state": {}}, adapter / "optimizer.pt")
    shutil.copy(base / "config.json", adapter)
    assert scores(adapter) == pytest.approx(right, abs=1e-4)
    assert "plain batches" not in caplog.text
    (adapter / "config.json").unlink()
    assert revision(adapter) == before


def test_in_16_bits_the_adapter_runs_beside_the_weights(base, adapter):
    found = scores(adapter, dtype="bfloat16")
    assert found == pytest.approx(adapted_scores(base, adapter, TEXTS), abs=0.3)
    assert found != pytest.approx(scores(base, dtype="bfloat16"), abs=0.3)


def test_weights_with_an_adapter_beside_them_are_refused_until_the_two_are_parted(base, adapter):
    right, merged = adapted_scores(base, adapter, TEXTS), base.parent / "merged"
    shutil.copytree(base, merged)
    wrapper = peft.PeftModel.from_pretrained(Reference(base).model, adapter)
    wrapper.merge_and_unload().save_pretrained(merged)
    shutil.copytree(adapter, merged, dirs_exist_ok=True)
    with pytest.raises(PairscoreError, match=r"both.*If it is, move.*If it is not, move"):
        Scorer(merged)
    for file in merged.glob("adapter_*"):
        file.unlink()
    assert scores(merged) == pytest.approx(right, abs=1e-4)


def test_a_base_that_lacks_a_weight_is_refused(base, adapter):
    drop_a_weight(base / "model.safetensors", "ln_f.weight")
    with pytest.raises(PairscoreError, match=r"lacks 1 .*ln_f\.weight"):
        Scorer(adapter)


def test_without_peft_the_refusal_names_it(adapter, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(PairscoreError, match=r"needs peft.*\.\[adapters\]"):
        Scorer(adapter)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["q_proj", "lm_head"]},  # the tied embeddings must stay as they are
        {"target_modules": ["v_proj"], "use_dora": True, "modules_to_save": ["norm"]},
        {"target_modules": ["embed_tokens", "up_proj"], "modules_to_save": ["o_proj"]},
        {"target_modules": ["q_proj"], "trainable_token_indices": [0, 260, 261]},
        {"target_modules": ["q_proj"], "init_lora_weights": "pissa"},  # which changes the base
    ],
)
def test_other_kinds_of_lora(tmp_path, options):
    base = save_model("llama", tmp_path / "base", tie_word_embeddings=True)
    adapter = save_adapter(base, tmp_path / "adapter", **options)
    assert scores(adapter) == pytest.approx(adapted_scores(base, adapter, TEXTS), abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_that_added_tokens(tmp_path):
    reference = Reference(save_model("llama", tmp_path / "base"))
    reference.tokenizer.add_tokens([f"<new{number}>" for number in range(8)])
    reference.model.resize_token_embeddings(len(reference.tokenizer))
    reference.model = with_lora(reference.model).eval()
    reference.model.save_pretrained(tmp_path / "adapter")
    reference.tokenizer.save_pretrained(tmp_path / "adapter")
    found = Scorer(tmp_path / "adapter").score(["the<new7>cat"])["logprob"][0]
    assert found == pytest.approx(reference.score("the<new7>cat"), abs=1e-4)


def tune_a_prompt(adapter):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(Reference(adapter.parent / "base").model, config).save_pretrained(adapter)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a: shutil.rmtree(a.parent / "base"), "has no base.*base_model_name_or_path"),
        (lambda a: change_config(a, base_model_name_or_path=None), "names no base"),
        (lambda a: change_config(a, base_model_name_or_path=str(a)), "without an adapter"),
        (lambda a: (a / "adapter_config.json").write_text("["), "not a JSON object"),
        (lambda a: (a / "adapter_model.safetensors").unlink(), "no adapter_model"),
        (lambda a: drop_a_weight(a / "adapter_model.safetensors", "lora_B"), "missing.*lora_B"),
        (lambda a: change_config(a, r=3), "cannot load the adapter"),
        (tune_a_prompt, "PromptTuningConfig.*such as LoRA"),
    ],
)
def test_an_adapter_that_cannot_be_applied(adapter, damage, message):
    damage(adapter)
    with pytest.raises(PairscoreError, match=message):
        Scorer(adapter)


def test_another_tokenizer(base, tiny_model, tmp_path):
    for file in base.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(PairscoreError, match=r"lacks its tokenizer.*--tokenizer"):
        Scorer(base)
    reference = Reference(tiny_model)
    assert scores(base, tokenizer=tiny_model) == pytest.approx(
        [*map(reference.score, TEXTS)], abs=1e-4
    )
    reference.tokenizer = unigram_tokenizer()
    reference.tokenizer.save_pretrained(tmp_path / "unigram")
    assert scores(tiny_model, tokenizer=tmp_path / "unigram") == pytest.approx(
        [*map(reference.score, TEXTS)], abs=1e-4
    )
    with pytest.raises(PairscoreError, match="unknown tokenizer"):
        Scorer(base, tokenizer=tmp_path / "absent")


def test_the_revision_covers_every_part_but_no_spelling(base, adapter, tmp_path):
    tokenizer = tmp_path / "tokenizer"
    unigram_tokenizer().save_pretrained(tokenizer)
    assert revision(base) == locate(ModelSettings(str(base))).revision
    seen = [revision(base), revision(adapter), revision(adapter, tokenizer=str(tokenizer))]
    assert revision(f"{adapter}/", tokenizer=f"{tokenizer}/../tokenizer") == seen[-1]
    for change in (
        lambda: unigram_tokenizer("<s> $A").save_pretrained(tokenizer),
        lambda: change_config(adapter, lora_alpha=1),
        lambda: drop_a_weight(adapter / "adapter_model.safetensors", "lora_A"),
        lambda: drop_a_weight(base / "model.safetensors", "ln_f"),
    ):
        change()
        seen.append(revision(adapter, tokenizer=str(tokenizer)))
    assert len(set(seen)) == len(seen)


def test_an_adapter_of_an_encoder_decoder(tmp_path):
    base = save_seq2seq("t5", tmp_path / "base")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(base)
    wrapper = with_lora(model, task_type="SEQ_2_SEQ_LM").eval()
    wrapper.save_pretrained(tmp_path / "adapter")
    right = own_scores(wrapper, transformers.AutoTokenizer.from_pretrained(base))
    assert Scorer(tmp_path / "adapter").score(TABLE)["logprob"].to_list() == right
