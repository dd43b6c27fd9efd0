"""Chooses how a masked LM runs: on the rows that are read alone, if that gives its own results."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from pairscore.cache import cached_verdict
from pairscore.errors import PairscoreError
from pairscore.models.base import Model, ModelInfo
from pairscore.models.masked import MaskedModel
from pairscore.models.readout import agree
from pairscore.tokens.base import Tokenizer

log = logging.getLogger("pairscore")
_RINNA_SPECIALS = ["<unk>", "<s>", "</s>", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]


def masked_model(
    module: Any,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    batch_tokens: int | None,
) -> Model:
    """`module` is consumed. `fresh` loads another copy, should a failed attempt have changed it."""
    if tokenizer.mask_id is None:
        raise PairscoreError(f"{info.name} is a masked LM, but its tokenizer has no mask token")
    from_zero = _is_rinna_roberta(module.config, tokenizer, info.name)
    model = MaskedModel(module, info, tokenizer, batch_tokens, from_zero)
    probed = False

    def probe() -> bool:
        nonlocal probed
        probed = True
        return _narrows_exactly(model)

    key = ("masked", *model.readout.identity(info), str(module))
    if cached_verdict(key, probe):
        if not probed:
            model.narrow()
        return model
    log.warning("%s is run in full at every position, which is slower.", info.name)
    return MaskedModel(fresh(), info, tokenizer, batch_tokens, from_zero) if probed else model


def _is_rinna_roberta(config: Any, tokenizer: Tokenizer, name: str) -> bool:
    """Recognise by its vocabulary the model that was trained on positions from 0.

    Its configuration does not say so, and transformers' RoBERTa starts after the padding id.
    """
    specials = tokenizer.pieces()[: len(_RINNA_SPECIALS)] if config.model_type == "roberta" else []
    if specials != _RINNA_SPECIALS:
        return False
    if tokenizer.frame.opening == [specials.index("[CLS]")]:
        return True
    log.warning(
        "%s has the special tokens of rinna's RoBERTa, but its tokenizer adds no [CLS]. If it is "
        "that model, give the tokenizer by name or folder.",
        name,
    )
    return False


def _narrows_exactly(model: MaskedModel) -> bool:
    """Narrow the model, and say whether it still gives the states that it gave before."""
    module = model.readout.module
    ids = torch.arange(5, 17, device=module.device).view(2, 6)
    rows, dtype = torch.tensor([1, 9], device=module.device), module.dtype
    with torch.inference_mode():
        expected = model.states(ids, rows)
    try:
        model.narrow()
        with torch.inference_mode():
            return agree(model.states(ids, rows), expected, dtype)
    except torch.OutOfMemoryError:
        raise  # says nothing of the model, so no verdict is kept
    except Exception:  # any model's code may fail in any way on modules that it does not expect
        return False
