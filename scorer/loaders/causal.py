"""Chooses how a transformers causal LM runs: the fastest way that gives its own results.

The ways are our decoder, then the model's own modules with hooked attention, both on the prefix
tree, and last its own forward on plain batches. Any failure of one leads to the next.
"""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.loaders.families import Reader
from pairscore.loaders.hooked import hooked_model, switch_lengths
from pairscore.loaders.probe import DECODER_FAILED, Unusable, arithmetics, make_probe, proven
from pairscore.loaders.source import brief
from pairscore.models import device as devices
from pairscore.models.arithmetic import Arithmetic
from pairscore.models.base import Model, ModelInfo
from pairscore.models.decoder import Decoder
from pairscore.models.device import Budget, fit_budget
from pairscore.models.head import LogitsHead
from pairscore.models.readout import Readout
from pairscore.models.tree import TreeModel
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")


class _Foreign(Exception):
    """The model has a part that the decoder lacks."""


def causal_model(
    module: Any,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """`module` is consumed. `fresh` loads another copy, should a failed attempt have changed it.

    To keep a module, pass a `borrow` of it. The probe runs once for each `info.revision`,
    architecture and device, so a model can be built again cheaply whenever its weights change.
    """
    ways = Backends(module, fresh, info, tokenizer, batch_tokens)
    for arithmetic in arithmetics(module):
        try:
            return ways.on_decoder(arithmetic)
        except _Foreign as reason:
            log.info("%s runs its own modules: %s.", info.name, reason)
            break
        except Unusable as reason:
            log.warning(DECODER_FAILED, info.name, arithmetic.name, reason)
    return hooked_model(ways.intact(), fresh, info, tokenizer, batch_tokens)


class Backends:
    def __init__(
        self,
        module: Any,
        fresh: Callable[[], Any],
        info: ModelInfo,
        tokenizer: Tokenizer,
        batch_tokens: int | None,
    ) -> None:
        self._fresh, self._info, self._tokenizer = fresh, info, tokenizer
        self._tokens = fit_budget(module, batch_tokens).tokens
        config = module.config.get_text_config()
        self._window, self._limits = (
            getattr(config, "sliding_window", None),
            switch_lengths(config),
        )
        longest = min(self._limits, default=info.max_length)
        self._probe = make_probe(info.vocabulary, longest, self._window, self._tokens)
        architecture = (str(module), module.config.to_json_string())
        self._readout, self._changed = Readout(module), False
        where = (*self._readout.identity(info), *devices.identity(module.device))
        self._key = (*where, *architecture, self._tokens)

    def intact(self) -> Readout:
        """The model as it was loaded."""
        if self._changed:
            # Our caller still holds the old module, so its memory is freed by emptying it.
            for part in list(self._readout.module.modules()):
                part._parameters.clear()
                part._modules.clear()
            del self._readout
            gc.collect()
            self._readout, self._changed = Readout(self._fresh()), False
        return self._readout

    def _own_states(self, ids: np.ndarray) -> Tensor:
        readout = self._readout
        return readout.states(torch.tensor(ids, device=readout.module.device), use_cache=False)

    def on_decoder(self, arithmetic: Arithmetic[Any, Any]) -> Model:
        readout = self.intact()
        if isinstance(readout.head, LogitsHead):
            raise _Foreign("it computes its logits in a way of its own")
        try:
            reader = Reader(readout.module)
        except Exception as error:  # a refusal, or a part that this transformers keeps elsewhere
            raise _Foreign(brief(error)) from None

        def build() -> Decoder[Any, Any]:
            self._changed = True
            return Decoder(reader.ends(), reader.take_layers(), arithmetic, Budget(self._tokens))

        key = ("decoder", arithmetic.name, *self._key)
        body = proven(build, self._own_states, self._probe, key)
        return TreeModel(replace(self._info, path="decoder"), self._tokenizer, body, readout.head)
