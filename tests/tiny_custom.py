"""A model with code of its own, in the styles of BabyLM's entries. It is saved with its weights."""

import torch
import transformers
from torch import nn
from transformers.modeling_outputs import CausalLMOutput


class MiniConfig(transformers.PretrainedConfig):
    model_type = "mini"

    def __init__(self, vocab_size=304, max_sequence_length=24, **others):
        self.vocab_size, self.max_sequence_length = vocab_size, max_sequence_length
        super().__init__(**others)


class MiniForCausalLM(transformers.PreTrainedModel):
    config_class, causal = MiniConfig, True

    def __init__(self, config):
        super().__init__(config)
        self.words = nn.Embedding(config.vocab_size, 32)
        self.places = nn.Embedding(config.max_sequence_length, 32)
        self.qkv, self.head = nn.Linear(32, 96), nn.Linear(32, config.vocab_size)
        self.post_init()

    def _init_weights(self, module):
        pass

    def get_input_embeddings(self):
        return self.words

    def get_output_embeddings(self):
        return self.head.weight

    def logits(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        q, k, v = self.qkv(x).chunk(3, -1)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return self.head(x + mixed)

    def forward(self, input_ids, attention_mask=None, **_others):
        return CausalLMOutput(logits=self.logits(input_ids))


class MiniForMaskedLM(MiniForCausalLM):
    causal = False


class BareForCausalLM(MiniForCausalLM):
    """Takes no other argument, returns a tuple, and does not name its embeddings."""

    def get_input_embeddings(self):
        raise NotImplementedError

    def get_output_embeddings(self):
        return None

    def forward(self, tokens):
        return (self.logits(tokens),)
