"""Builds the models that read a text in both directions: masked LMs and encoder-decoders."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from pairscore.errors import PairscoreError
from pairscore.loaders.packing import packed, still_gives
from pairscore.models.base import Model, ModelInfo
from pairscore.models.budget import Budget, fit_budget
from pairscore.models.linear import LiveRows
from pairscore.models.masked import MaskedModel
from pairscore.models.readout import Readout
from pairscore.models.seq2seq import Seq2SeqModel
from pairscore.settings import ModelSettings
from pairscore.tokens.base import Frame, Tokenizer

_RINNA_SPECIALS = ["<unk>", "<s>", "</s>", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
log = logging.getLogger("pairscore")


def bidirectional_model(
    module: Any,
    fresh: Callable[[], Any],
    info: ModelInfo,
    tokenizer: Tokenizer,
    settings: ModelSettings,
) -> Model:
    """Score by `module`, which is consumed. `fresh` loads another copy of it."""
    budget = fit_budget(module, settings.batch_tokens)
    readout, live = packed(Readout(module), fresh)
    model = unpacked_model(readout, info, tokenizer, budget, settings.method)
    if info.seq2seq and readout.counts_later_tokens():  # a text's score would depend on its padding
        raise PairscoreError(
            f"the decoder of {info.name} is not causal: a token's prediction changes when more "
            "tokens follow it"
        )
    if isinstance(model, MaskedModel):
        _narrow_if_exact(model, live)
    return model


def unpacked_model(
    readout: Readout, info: ModelInfo, tokenizer: Tokenizer, budget: Budget, method: str
) -> Model:
    """Score by the module of `readout` as it is."""
    if info.seq2seq:
        return _seq2seq_model(readout, info, tokenizer, budget)
    return _masked_model(readout, info, tokenizer, budget, method)


def _within(frame: Frame, info: ModelInfo) -> ModelInfo:
    """Take the special tokens' places from the model's limit."""
    return replace(info, max_length=info.max_length and info.max_length - sum(map(len, frame)))


def _seq2seq_model(
    readout: Readout, info: ModelInfo, tokenizer: Tokenizer, budget: Budget
) -> Seq2SeqModel:
    if tokenizer.translates:
        raise PairscoreError(
            f"{info.name} is a translation model, whose texts need a target language. pairscore "
            "scores encoder-decoders with one tokenizer for both sides, such as T5, mT5 and BART"
        )
    frame, first = tokenizer.frame, _decoder_start(readout.module, info.name)
    if not frame.opening and not frame.closing and tokenizer.eos_id is not None:
        frame = Frame([], [tokenizer.eos_id])  # an encoder cannot read an empty context
    # In training, the labels had the tokenizer's opening too, as BART's have <s>.
    start = frame.opening if frame.opening[:1] == [first] else [first, *frame.opening]
    return Seq2SeqModel(_within(frame, info), tokenizer, readout, budget, frame, start)


def _decoder_start(module: Any, name: str) -> int:
    """Ask the model what it puts before its labels, as models keep that in different settings."""
    start = getattr(module.config, "decoder_start_token_id", None)
    if start is None and hasattr(module, "prepare_decoder_input_ids_from_labels"):
        with contextlib.suppress(AttributeError, ValueError):  # it has no such setting either
            start = module.prepare_decoder_input_ids_from_labels(torch.tensor([[5, 5]]))[0, 0]
    if start is None:
        raise PairscoreError(f"the configuration of {name} has no decoder_start_token_id")
    return int(start)


def _masked_model(
    readout: Readout, info: ModelInfo, tokenizer: Tokenizer, budget: Budget, method: str
) -> MaskedModel:
    if tokenizer.mask_id is None:
        raise PairscoreError(f"{info.name} is a masked LM, but its tokenizer has no mask token")
    frame, reads_earlier = tokenizer.frame, method == "mntp"
    if reads_earlier and not frame.opening:
        if tokenizer.bos_id is None:
            raise PairscoreError(
                f"--method mntp predicts a text's first token at the start token, and the "
                f"tokenizer of {info.name} has none"
            )
        frame = Frame([tokenizer.bos_id], frame.closing)
    from_zero = _is_rinna_roberta(readout.module.config, tokenizer, info.name)
    info = _within(frame, info)
    return MaskedModel(info, tokenizer, readout, budget, frame, reads_earlier, from_zero)


def _is_rinna_roberta(config: Any, tokenizer: Tokenizer, name: str) -> bool:
    """Recognise by its vocabulary the model that was trained on positions from 0.

    Its configuration does not say so, and transformers' RoBERTa starts after the padding id.
    """
    specials = tokenizer.pieces()[: len(_RINNA_SPECIALS)] if config.model_type == "roberta" else []
    if specials != _RINNA_SPECIALS:
        return False
    if not tokenizer.frame.opening:
        raise PairscoreError(
            f"{name} has the special tokens of rinna's RoBERTa, which needs [CLS] before a text, "
            "but this tokenizer adds nothing there. Give the tokenizer by its name or folder"
        )
    return tokenizer.frame.opening == [specials.index("[CLS]")]


def _narrow_if_exact(model: MaskedModel, live: LiveRows) -> None:
    """Compute only the rows that are read, if that gives the states that the whole model gives."""
    module = model.readout.module
    ids = torch.arange(5, 17, device=module.device).view(2, 6)
    rows = torch.tensor([1, 9], device=module.device)
    with torch.inference_mode():
        expected = model.states(ids, rows)
    model.narrow(live)
    if not still_gives(lambda: model.states(ids, rows), expected, module.dtype):
        model.widen()
        log.info("%s is run in full at every position, which is slower.", model.info.name)
