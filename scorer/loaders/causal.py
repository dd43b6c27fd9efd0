"""Puts a transformers causal LM on our decoder, if that gives the model's own results."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from pairscore.cache import cached_answer
from pairscore.loaders.allowance import Allowance
from pairscore.loaders.families import Reader
from pairscore.loaders.hooked import hooked_model, switch_lengths
from pairscore.loaders.probe import (
    DECODER_FAILED,
    Unusable,
    arithmetics,
    arithmetics_for,
    make_probe,
    proven,
)
from pairscore.loaders.source import brief
from pairscore.models import device as devices
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.base import Model, ModelInfo
from pairscore.models.budget import Budget, fit_budget
from pairscore.models.decoder import Decoder
from pairscore.models.head import Head, LinearHead
from pairscore.models.head_streamed import StreamedHead
from pairscore.models.long_rope import with_long_rope
from pairscore.models.readout import Readout, logit_transform
from pairscore.models.streaming import MappedDecoder, MappedModel, Weights, placement
from pairscore.models.streaming_plan import Residency, needs_of, residency
from pairscore.models.streaming_tensor import loaded, replace_weights, stored
from pairscore.models.tree import TreeModel
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
_CPU_PROBE_TOKENS = 128  # CPU kernels treat a pack of any size alike, and a large model is slow
_FEWEST_TOKENS = 256  # in a pack


def causal_model(
    module: Any,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """Score a module that is whole in memory by the fastest path. `fresh` makes another copy.

    The module may be changed, so pass a `borrow` of one that is to be kept.
    """
    return decoder_model(module, info, tokenizer, batch_tokens) or hooked_model(
        Readout(module), fresh, info, tokenizer, batch_tokens
    )


def decoder_model(
    module: Any,
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
    allowance: Allowance | None = None,
) -> Model | None:
    """Return None if the decoder cannot run the module. Stream what exceeds the `allowance`.

    The probe runs once for each `info.revision`, architecture and device.
    """
    try:
        builder = _Builder(module, info, tokenizer, batch_tokens)
        choices = arithmetics_for(module.device, module.dtype) if allowance else arithmetics(module)
        for arithmetic in choices:
            try:
                if allowance is None:
                    return builder.in_memory(arithmetic)
                if plan := builder.plan(allowance, arithmetic, arithmetic is choices[-1]):
                    return builder.mapped(plan, arithmetic, allowance.taken)
            except Unusable as reason:
                log.warning(DECODER_FAILED, info.name, arithmetic.name, reason)
    except NotImplementedError as reason:
        log.info("%s runs its own modules: %s.", info.name, reason)
    return None


class _Builder:
    """Raises NotImplementedError if the model has a part that the decoder lacks."""

    def __init__(
        self, module: Any, info: ModelInfo, tokenizer: Tokenizer, batch_tokens: int | None
    ) -> None:
        self._module, self._tokenizer = module, tokenizer
        self._info, self._asked = replace(info, path="decoder"), batch_tokens
        try:
            reader, self._output = Reader(module), module.get_output_embeddings()
            _load_positions(module)
            layers = [reader.layer(number) for number in range(len(reader))]
            self._weights = Weights(reader.ends(), layers, self._output.weight.detach())
        except Exception as error:  # a refusal, or a part that this transformers keeps elsewhere
            raise NotImplementedError(brief(error)) from None
        self._long_rope_limit = reader.long_rope_limit
        for_experts = max(layer.pack_tokens for layer in layers)
        self._tokens = batch_tokens or max(fit_budget(module, None).tokens, for_experts)
        # Experts are then read one by one, and only those that the probe's tokens choose.
        module.config._experts_implementation = "eager"
        versions = (transformers.__version__, *devices.identity(module.device))
        architecture = (str(module), module.config.to_json_string(), module.dtype)
        self._key = (info.revision, *versions, *architecture)

    @cached_property
    def _transform(self) -> dict[str, Any]:
        """Find the head's scale and soft cap. That takes a whole forward pass, so it is kept."""
        key = ("logits", *self._key)
        found = json.loads(cached_answer(key, lambda: json.dumps(logit_transform(self._module))))
        if found is None:
            raise NotImplementedError("it computes its logits in a way of its own")
        return {"scale": found[0], "softcap": found[1]}

    def in_memory(self, arithmetic: Arithmetic[Any, Any]) -> Model:
        weights, head = self._weights, self._resident_head()

        def build(budget: Budget) -> Decoder[Any, Any]:
            return Decoder(weights.ends, weights.layers, arithmetic, budget)

        body = self._proven(build, arithmetic, head, self._tokens, warm_up=True)
        model = TreeModel(self._info, self._tokenizer, body, head)
        return with_long_rope(model, self._long_rope_limit)

    def mapped(self, plan: Residency, arithmetic: Arithmetic[Any, Any], taken: int) -> Model:
        module, weights = self._module, self._weights
        streamed = StreamedHead(
            weights.head,
            self._output.bias,
            device=module.device,
            dtype=module.dtype,
            **self._transform,
        )

        def build(budget: Budget) -> MappedDecoder:
            return MappedDecoder(weights, arithmetic, budget, plan)

        body = self._proven(build, arithmetic, streamed, plan.needs.tokens, warm_up=plan.whole)
        head = self._resident_head() if plan.head else streamed
        info = replace(self._info, placement=placement(plan, taken))
        model = MappedModel(info, self._tokenizer, body, head, streamed)
        return with_long_rope(model, self._long_rope_limit)

    def plan(
        self, allowance: Allowance, arithmetic: Arithmetic[Any, Any], is_last: bool
    ) -> Residency | None:
        """Return None if there is no room in this arithmetic, or refuse if it `is_last`."""
        weights, tokens = self._weights, self._tokens
        fewest = self._asked or _FEWEST_TOKENS
        parts = (weights.layers, weights.ends.embedding, weights.head, arithmetic)
        needs = needs_of(*parts, tokens)
        # Packs that suit a GPU, or many experts, may need more memory than is allowed.
        while needs.least > allowance.room * 3 // 4 and tokens // 2 >= fewest:
            needs = needs_of(*parts, tokens := tokens // 2)
        plan = residency(needs, allowance.room)
        if plan is None and is_last:
            raise allowance.refusal(self._info.name, needs.least)
        return plan

    def _resident_head(self) -> Head:
        weight, dtype = stored(self._weights.head), self._module.dtype
        return LinearHead(weight, self._output.bias, dtype=dtype, **self._transform)

    def _proven(
        self,
        build: Callable[[Budget], Any],
        arithmetic: Arithmetic[Any, Any],
        head: Head,
        tokens: int,
        warm_up: bool,
    ) -> Any:
        module, readout = self._module, Readout(self._module, head)

        def own_states(ids: np.ndarray) -> Tensor:
            return readout.states(torch.tensor(ids, device=module.device), use_cache=False)

        config, on_cpu = module.config.get_text_config(), module.device.type == "cpu"
        budget = Budget(min(tokens, _CPU_PROBE_TOKENS) if on_cpu else tokens)
        longest = min(switch_lengths(config), default=self._info.max_length)
        window = getattr(config, "sliding_window", None)
        probe = make_probe(self._info.vocabulary, longest, window, budget.tokens)
        key = ("decoder", arithmetic.name, budget.tokens, *self._key)
        body = proven(lambda: build(budget), own_states, probe, key, warm_up=warm_up)
        if on_cpu:
            body.budget.tokens = tokens
        return body


def _load_positions(module: Any) -> None:
    """Load learned positions, which are few, and would make a GPU wait at each pack."""
    words = module.get_input_embeddings()
    for table in module.modules():
        if isinstance(table, nn.Embedding) and len(table.weight) < len(words.weight):
            replace_weights(table, loaded)
