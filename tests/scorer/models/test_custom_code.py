"""Models with code of their own, from a folder and in memory."""

import json
import shutil

import pytest
import torch

from pairscore import PairscoreError, Scorer
from tests import tiny_custom
from tests.tiny import byte_tokenizer
from tests.tiny_custom import BareForCausalLM, MiniConfig, MiniForCausalLM, MiniForMaskedLM

TEXTS = ["the cat sleeps.", "the cats sleep on the mat.", "q" * 24]
BOTH = {"AutoModelForCausalLM": "MiniForCausalLM", "AutoModelForMaskedLM": "MiniForMaskedLM"}
TOKENIZER = byte_tokenizer("<s> $A")


def mini(kind):
    torch.manual_seed(0)
    return kind(MiniConfig(architectures=[*BOTH.values()])).eval()


def save_custom(folder, classes):
    for part in (mini(MiniForCausalLM), TOKENIZER):
        part.save_pretrained(folder)
    shutil.copy(tiny_custom.__file__, folder / "modeling_mini.py")
    config = json.loads((folder / "config.json").read_text())
    named = classes | {"AutoConfig": "MiniConfig"}
    config["auto_map"] = {auto: f"modeling_mini.{name}" for auto, name in named.items()}
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [*classes.values()]}))
    return folder


@pytest.fixture(autouse=True)
def code_is_copied_nowhere_else(tmp_path_factory, monkeypatch):
    folder = str(tmp_path_factory.getbasetemp() / "modules")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", folder)


@torch.no_grad()
def own_scores(method):
    model, totals = mini(MiniForCausalLM if method == "causal" else MiniForMaskedLM), []
    for text in TEXTS[:2]:
        ids = torch.tensor(TOKENIZER.encode(text))
        places = torch.arange(1, len(ids))
        copies = ids.repeat(len(places), 1)
        if method != "causal":
            copies[places - 1, places] = TOKENIZER.mask_token_id
        read = places if method == "pll" else places - 1
        totals.append(model.logits(copies).log_softmax(-1)[places - 1, read, ids[1:]].sum().item())
    return pytest.approx([*totals, None], abs=1e-4)  # the last is too long


def scores(model, **options):
    return Scorer(model, trust_remote_code=True, **options).score(TEXTS)["logprob"].to_list()


@pytest.mark.parametrize("method", ["causal", "pll", "mntp"])
def test_the_method_or_the_objects_class_chooses_between_two_classes(tmp_path, method):
    assert scores(save_custom(tmp_path, BOTH), method=method) == own_scores(method)
    model = mini(MiniForCausalLM if method == "causal" else MiniForMaskedLM)
    asked = "auto" if method == "causal" else method
    assert scores(model, tokenizer=TOKENIZER, method=asked) == own_scores(method)


def test_two_classes_and_no_method_are_refused(tmp_path):
    with pytest.raises(PairscoreError, match=r"--method causal.*--method mntp"):
        scores(save_custom(tmp_path, BOTH))


def test_a_model_that_defines_only_its_forward(tmp_path):
    folder = save_custom(tmp_path, {"AutoModelForCausalLM": "BareForCausalLM"})
    assert scores(folder) == own_scores("causal")
    assert scores(mini(BareForCausalLM), tokenizer=TOKENIZER) == own_scores("causal")


def test_mntp_adds_the_start_token_that_a_tokenizer_leaves_out():
    found = scores(mini(MiniForMaskedLM), tokenizer=byte_tokenizer(), method="mntp")
    assert found == own_scores("mntp")


def test_a_model_whose_states_depend_on_the_length_reads_its_last_token_too():
    class ByLengthForCausalLM(MiniForCausalLM):  # as ProphetNet's do
        def logits(self, ids):
            return super().logits(ids) * ids.shape[1]

    model, ids = mini(ByLengthForCausalLM), torch.tensor([TOKENIZER.encode(TEXTS[0])])
    right = model.logits(ids)[0, :-1].log_softmax(-1).gather(1, ids[:, 1:].T).sum().item()
    assert scores(model, tokenizer=TOKENIZER)[0] == pytest.approx(right, abs=1e-3)
