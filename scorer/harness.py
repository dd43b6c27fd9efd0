"""Runs lm-eval's log-likelihood tasks. Importing this registers the back end `pairscore`.

Text becomes tokens as in lm-eval's `hf` back end, so the numbers are the same. Only the arithmetic
is ours, and it encodes a context once for all its continuations.
"""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import jinja2
import lm_eval.models  # noqa: F401 - its own back ends are listed only while none is registered
import numpy as np
import polars as pl
import torch
import transformers
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import resolve_max_length
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm

from pairscore import __version__
from pairscore.errors import PairscoreError
from pairscore.loaders.checkpoint import find_checkpoint
from pairscore.loaders.load import load_checkpoint
from pairscore.loaders.memory import InMemoryModel, name_of, unwrapped
from pairscore.loaders.source import Source, locate_tokenizer
from pairscore.loaders.weights import ModuleLoader
from pairscore.models.base import Model, Wanted
from pairscore.models.plain import without_last_tokens
from pairscore.models.seq2seq import Seq2SeqModel
from pairscore.options import declared
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.settings import ModelSettings

log = logging.getLogger("pairscore")
_CHUNK_TOKENS = 1 << 20  # planned at once, and then written to lm-eval's cache
# lm-eval names the model, and decides how text becomes tokens. All other settings are arguments.
_LEFT_TO_LM_EVAL = ("model", "name", "method", "segmenter", "bos", "separator")
_SETTINGS = [name for name in declared(ModelSettings) if name not in _LEFT_TO_LM_EVAL]
_EVALUATE = ("lm_eval.evaluator", "evaluate")
_SAMPLE = 100  # requests on which transformers' tokenizer is compared with the model's own file


class _Request(NamedTuple):
    texts: tuple[str, str] | None  # lm-eval's cache key; None for a window of a long text
    context: list[int]
    continuation: list[int]


@register_model("pairscore")
class PairscoreLM(TemplateLM):
    """Takes `--model_args`, which mean what they mean to `hf`, or else to `Scorer`."""

    def __init__(
        self,
        pretrained: Any = None,
        *,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        batch_size: object = None,  # lm-eval always passes these two; we batch by tokens
        max_batch_size: object = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if pretrained is None:
            raise PairscoreError("name the model with --model_args pretrained=NAME")
        if unknown := sorted(options.keys() - set(_SETTINGS)):
            raise PairscoreError(
                f"the pairscore back end has no argument {unknown[0]}. It takes pretrained (which "
                "may be an adapter), max_length, add_bos_token, prefix_token_id, "
                + ", ".join(_SETTINGS)
            )
        self._add_bos_token, self._prefix_token_id = add_bos_token, prefix_token_id
        self.tokenizer: Any = None
        if not isinstance(options.get("tokenizer"), str | os.PathLike):
            self.tokenizer = options.pop("tokenizer", None)
        if options.get("device") == "cuda:0" and not torch.cuda.is_available():  # lm-eval's default
            options["device"] = "cpu"
        if options.get("revision") is not None:  # lm-eval reads `revision=2024` as a number
            options["revision"] = str(options["revision"])

        self._lend: Callable[[], AbstractContextManager[tuple[ModelSettings, Model]]]
        if isinstance(pretrained, str | os.PathLike):
            config = self._open_checkpoint(pretrained, options)
        else:
            config = self._open_object(pretrained, options)
        with self._model() as model:
            self._info = model.info
        self.backend = "seq2seq" if self._info.seq2seq else "causal"

        if self.prefix_token_id is None:
            raise PairscoreError(
                f"{self._info.name} has no start or end token; pass prefix_token_id"
            )
        self._prefix = self.tokenizer.decode(self.prefix_token_id)
        limit = self._info.max_length or sys.maxsize
        self.max_length: int = max_length or min(resolve_max_length(config, self.tokenizer), limit)
        if self.max_length > limit:
            raise PairscoreError(f"max_length is {self.max_length}, but the model takes {limit}")

    def _open_checkpoint(self, name: Any, options: dict[str, Any]) -> Any:
        """Load the model and the tokenizer, and return the model's configuration."""
        as_saved = options.get("dtype") == "auto" and options.pop("dtype")
        # As in `hf`, a model that has a causal and a masked class gets the causal one.
        settings = ModelSettings(name, method="causal", **options)
        checkpoint = find_checkpoint(settings)
        if "config.json" not in checkpoint.weights.files:
            raise PairscoreError(f"{name} is not a transformers model, which lm-eval needs")
        config = ModuleLoader(checkpoint.weights, settings).config
        self._settings = replace(settings, dtype=config.dtype) if as_saved else settings
        loaded = self._settings, load_checkpoint(checkpoint, self._settings, self.tokenizer)
        self._lend = lambda: nullcontext(loaded)
        if self.tokenizer is None:
            self._load_tokenizer(checkpoint.tokenizer)
        return config

    def _open_object(self, model: Any, options: dict[str, Any]) -> Any:
        """Take a model in memory, which is scored as it is at each call."""
        module = unwrapped(model)
        if options.get("dtype") == "auto":
            options["dtype"] = module.dtype
        self._settings = ModelSettings(name_of(model), **options)
        self._lend = InMemoryModel(model, self._settings, self.tokenizer).lend
        if self.tokenizer is None:
            self._load_tokenizer(locate_tokenizer(self._settings.tokenizer or self._settings.model))
        return module.config

    def _load_tokenizer(self, source: Source) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(
            **source.location,
            trust_remote_code=self._settings.trust_remote_code,
            **({} if self._add_bos_token is None else {"add_bos_token": self._add_bos_token}),
        )

    @contextmanager
    def _model(self) -> Iterator[Model]:
        """Yield the model, set to read just the tokens that `hf` would give it."""
        with self._lend() as (_, model):
            if model.info.masked:
                name = model.info.name
                raise PairscoreError(f"{name} is a masked LM, which lm-eval does not score")
            yield (
                model.unframed() if isinstance(model, Seq2SeqModel) else without_last_tokens(model)
            )

    @property
    def eot_token_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int | None:
        choices = (self._prefix_token_id, self.tokenizer.bos_token_id, self.tokenizer.eos_token_id)
        return next((token for token in choices if token is not None), None)

    @property
    def tokenizer_name(self) -> str:
        return self.tokenizer.name_or_path.replace("/", "__")

    def get_model_info(self) -> dict[str, Any]:
        """Describe the model, for lm-eval to store with its results."""
        return {
            "model_num_parameters": self._info.parameters,
            "model_dtype": self._settings.dtype,
            "model_revision": self._settings.revision or "main",
            "model_sha": self._info.revision,
            "pairscore_path": self._info.path,
            "pairscore_version": __version__,
        }

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_options: Any
    ) -> list[int]:
        if add_special_tokens is None:
            has_start = string.startswith(self._prefix)  # as after a chat template
            add_special_tokens = self._add_bos_token is not False and not has_start
        return self.tokenizer.encode(string, add_special_tokens=add_special_tokens)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        def render(messages: list[dict[str, str]]) -> str:
            return self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                continue_final_message=not add_generation_prompt,
            )

        try:
            return render(chat_history)
        except jinja2.TemplateError:
            log.warning("The chat template failed, so as in `hf` the system turn is left out.")
            return render([message for message in chat_history if message["role"] != "system"])

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        _refuse_generation(requests)
        return []

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        texts = [request.args[0] for request in requests]
        windows = [self._windows(text) for text in texts]
        answers = iter(self._loglikelihood_tokens([*chain(*windows)], disable_tqdm=disable_tqdm))
        totals = [sum(answer[0] for answer in islice(answers, len(some))) for some in windows]
        for text, total in zip(texts, totals, strict=True):
            self.cache_hook.add_partial("loglikelihood_rolling", (text,), total)
        return totals

    def _windows(self, text: str) -> list[_Request]:
        windows = get_rolling_token_windows(
            self.tok_encode(text), self.prefix_token_id, self.max_length, context_len=1
        )
        return [_Request(None, *make_disjoint_window(window)) for window in windows]

    def _loglikelihood_tokens(
        self, requests: list[Any], disable_tqdm: bool = False, **_options: Any
    ) -> list[tuple[float, bool]]:
        _refuse_generation(_waiting_to_generate())
        asked = [_Request(*request) for request in requests]
        answers: dict[int, tuple[float, bool]] = {}
        bar = tqdm(total=len(asked), disable=disable_tqdm, desc="Scoring", unit="request")
        with bar, self._model() as model:
            self._check(model, asked)
            for chunk in _chunks(asked, max(_CHUNK_TOKENS, model.info.min_chunk_nodes)):
                found = self._score(model, [asked[number] for number in chunk], bar)
                for number, answer in zip(chunk, found, strict=True):
                    answers[number] = answer
                    if (texts := asked[number].texts) is not None:
                        self.cache_hook.add_partial("loglikelihood", texts, answer)
        return [answers[number] for number in range(len(asked))]

    def _tokens(self, request: _Request) -> list[int]:
        """Join a request's tokens, with its context cut from the left to fit the model."""
        if self.backend == "seq2seq":
            return request.context[-self.max_length :] + request.continuation
        # The last token is only predicted, so a sequence may be one longer than the model's limit.
        return (request.context + request.continuation)[-self.max_length - 1 :]

    def _check(self, model: Model, requests: list[_Request]) -> None:
        for request in requests:
            if not request.context or not 0 < len(request.continuation) <= self.max_length:
                raise PairscoreError(
                    f"lm-eval needs a context of at least 1 token and a continuation of 1 to "
                    f"{self.max_length:,}, but {str(request.texts)[:200]} has "
                    f"{len(request.context):,} and {len(request.continuation):,}"
                )
        if cut := sum(len(r.context + r.continuation) > len(self._tokens(r)) for r in requests):
            log.warning("As in `hf`, %d contexts are cut from the left to fit the model.", cut)
        texts = ["".join(request.texts) for request in requests[:_SAMPLE] if request.texts]
        theirs = [token for text in texts for token in self.tok_encode(text, False)]
        column = pl.Series(texts, dtype=pl.String)
        if texts and theirs != model.tokenizer.encode(column, spans=False).ids.tolist():
            log.warning(
                "transformers tokenizes these texts otherwise than the model's own files. Its "
                "tokens are scored, as in `hf`, so `pairscore score` gives other numbers."
            )

    def _score(self, model: Model, requests: list[_Request], bar: tqdm) -> list[tuple[float, bool]]:
        """Return each log probability, and whether every token of it is the likeliest."""
        rows = [self._tokens(request) for request in requests]
        lengths = np.array([len(row) for row in rows])
        n_scored = np.array([len(request.continuation) for request in requests])
        ids = np.fromiter(chain.from_iterable(rows), np.int32)
        if ids.max() >= (model.info.vocabulary or np.inf):
            raise PairscoreError(f"the model has no embedding for token {ids.max()}")
        sequences = Sequences(ids, bounds_of(lengths), lengths - n_scored)

        done, share_done = bar.n, 0.0

        def advance(share: float) -> None:
            nonlocal share_done
            share_done += share
            bar.update(done + round(share_done * len(requests)) - bar.n)

        scores = model.run(model.plan(sequences, Wanted(rank=True)), advance)
        assert scores.rank is not None
        scored = ranges(sequences.bounds[:-1] + sequences.first, n_scored)
        starts = bounds_of(n_scored)[:-1]
        logprobs = np.add.reduceat(scores.logprob[scored].astype(np.float64), starts)
        if np.isnan(logprobs).any():
            raise PairscoreError("the model's values are not finite; try dtype=float32")
        greedy = np.logical_and.reduceat(scores.rank[scored] == 1, starts)
        return list(zip(logprobs.tolist(), greedy.tolist(), strict=True))


def _chunks(requests: list[_Request], tokens: int) -> Iterator[list[int]]:
    """Yield the requests' numbers in chunks of about so many tokens. A context is never in two."""
    chunk: list[int] = []
    size = 0
    for number in sorted(range(len(requests)), key=lambda n: requests[n][1:]):
        if size >= tokens and requests[number].context != requests[chunk[-1]].context:
            yield chunk
            chunk, size = [], 0
        chunk.append(number)
        size += len(requests[number].context) + len(requests[number].continuation)
    if chunk:
        yield chunk


def _waiting_to_generate() -> list[Any]:
    """List the requests to generate text that the running evaluation has yet to send.

    lm-eval sends one type of request after another, and tells a back end nothing of the later
    ones. They are read from its own frame, so that hours of scoring are not lost to a refusal.
    """
    for frame, _ in traceback.walk_stack(None):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == _EVALUATE:
            return frame.f_locals.get("requests", {}).get("generate_until", [])
    return []


def _refuse_generation(requests: list[Any]) -> None:
    if requests:
        tasks = ", ".join(sorted({str(request.task_name) for request in requests}))
        raise PairscoreError(
            f"pairscore scores text and does not generate it. Run {tasks} with --model hf"
        )
