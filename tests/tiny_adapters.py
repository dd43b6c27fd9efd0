"""peft adapters on the tiny models, and their scores by peft's own forward."""

import peft
import torch

from tests.tiny import Reference


def with_lora(model, **options):
    """Random, since a new LoRA changes nothing."""
    torch.manual_seed(1)
    is_gpt2 = model.config.model_type == "gpt2"
    usual = {"task_type": "CAUSAL_LM", "fan_in_fan_out": is_gpt2, "init_lora_weights": False}
    wrapper = peft.get_peft_model(model, peft.LoraConfig(r=2, **usual | options))
    if options.keys() & {"init_lora_weights", "modules_to_save", "trainable_token_indices"}:
        for weight in wrapper.parameters():
            if weight.requires_grad:  # these start as the base has them
                weight.data += torch.randn_like(weight) / 20
    return wrapper


def save_adapter(base, folder, **options):
    with_lora(Reference(base).model, **options).save_pretrained(folder)
    return folder


def adapted_scores(base, adapter, texts):
    reference = Reference(base)
    plain = [reference.score(text) for text in texts]
    reference.model = peft.PeftModel.from_pretrained(reference.model, adapter).eval()
    scores = [reference.score(text) for text in texts]
    assert abs(scores[0] - plain[0]) > 0.01, "an adapter that changes nothing tests nothing"
    return scores
