"""The text models inside models that also read images, against their own forward."""

import pytest
import torch
import transformers

from pairscore import Scorer
from tests.tiny import Reference, byte_tokenizer

TEXT = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
}
VISION = {"hidden_size": 16, "intermediate_size": 16}
ONE_LAYER = VISION | {"num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}
# Qwen-VL divides its rotary frequencies among time, height and width.
QWEN_TEXT = TEXT | {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
}
FAMILIES = {
    "mistral3": (TEXT | {"model_type": "mistral"}, ONE_LAYER | {"model_type": "pixtral"}),
    "qwen2_vl": (QWEN_TEXT, {"depth": 1, "embed_dim": 16, "num_heads": 2, "hidden_size": 32}),
    "qwen2_5_vl": (QWEN_TEXT, QWEN_VISION),
    "qwen3_vl": (QWEN_TEXT, QWEN_VISION | {"deepstack_visual_indexes": [0]}),
    "llama4": (
        TEXT | {"intermediate_size_mlp": 56, "num_local_experts": 2, "attention_chunk_size": 12},
        ONE_LAYER | dict.fromkeys(["vision_output_dim", "projector_input_dim"], 16),
    ),
}
ROWS = [
    ("the cat sleeps.", " The owls hunt."),
    ("the cat sleeps.", " The owls hunts."),
    ("", "the cat"),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_text_is_scored(tmp_path, family, caplog):
    text, vision = FAMILIES[family]
    config = transformers.AutoConfig.for_model(
        family, text_config=dict(text), vision_config=dict(vision), initializer_range=0.2
    )
    torch.manual_seed(0)
    auto = transformers.AutoModelForImageTextToText
    auto.from_config(config).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)

    found = Scorer(tmp_path).score([{"context": c, "text": t.strip()} for c, t in ROWS])
    reference = Reference(tmp_path, auto)
    right = [reference.score(text, context) for context, text in ROWS]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert family == "llama4" or "plain batches" not in caplog.text
