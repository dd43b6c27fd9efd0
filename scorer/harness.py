"""A back end for lm-eval's log-likelihood tasks. Importing this registers it as `pairscore`.

Text becomes tokens as in lm-eval's `hf` back end, so the numbers are the same. Only the arithmetic
is ours, and it encodes a context once for all its continuations.
"""

import logging
from collections.abc import Iterator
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
from pairscore.loaders.module import read_config
from pairscore.models.base import Wanted
from pairscore.plan.sequences import Sequences, bounds_of, ranges
from pairscore.settings import ModelSettings

log = logging.getLogger("pairscore")
_CHUNK_TOKENS = 1 << 20  # planned at once, and then written to lm-eval's cache
_SETTINGS = ("revision", "tokenizer", "batch_tokens", "trust_remote_code", "allow_pickle")
_SAMPLE = 100  # requests on which transformers' tokenizer is compared with the model's own file


class _Request(NamedTuple):
    texts: tuple[str, str] | None  # lm-eval's cache key; None for a window of a long text
    context: list[int]
    continuation: list[int]


@register_model("pairscore")
class PairscoreLM(TemplateLM):
    """The arguments are `--model_args`. They mean what they mean to `hf`, or else to `Scorer`."""

    def __init__(
        self,
        pretrained: str | None = None,
        *,
        device: str = "auto",
        dtype: Any = "float32",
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
                "may be an adapter), device, dtype, max_length, add_bos_token, prefix_token_id, "
                + ", ".join(_SETTINGS)
            )
        if device == "cuda:0" and not torch.cuda.is_available():  # lm-eval's default
            device = "cpu"
        if options.get("revision") is not None:  # lm-eval reads `revision=2024` as a number
            options["revision"] = str(options["revision"])
        self._settings = ModelSettings(str(pretrained), device=device, dtype=dtype, **options)
        checkpoint = find_checkpoint(self._settings)
        if "config.json" not in checkpoint.weights.files:
            raise PairscoreError(f"{pretrained} is not a transformers model, which lm-eval needs")
        self._model = load_checkpoint(checkpoint, self._settings)
        if self._model.info.masked:
            raise PairscoreError(f"{pretrained} is a masked LM, and lm-eval needs a causal one")

        self._add_bos_token, self._prefix_token_id = add_bos_token, prefix_token_id
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(
            **checkpoint.tokenizer.location,
            trust_remote_code=self._settings.trust_remote_code,
            **({} if add_bos_token is None else {"add_bos_token": add_bos_token}),
        )
        if self.prefix_token_id is None:
            raise PairscoreError(f"{pretrained} has no start or end token; pass prefix_token_id")
        self._prefix = self.tokenizer.decode(self.prefix_token_id)
        config = read_config(checkpoint.weights, self._settings)
        self.max_length: int = max_length or resolve_max_length(config, self.tokenizer)
        if self.max_length > (limit := self._model.info.max_length or self.max_length):
            raise PairscoreError(f"max_length is {self.max_length}, but the model takes {limit}")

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
        """lm-eval stores this with its results."""
        return {
            "model_num_parameters": self._model.info.parameters,
            "model_dtype": self._settings.dtype,
            "model_revision": self._settings.revision or "main",
            "model_sha": self._model.info.revision,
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
        tasks = ", ".join(sorted({str(request.task_name) for request in requests}))
        raise PairscoreError(
            f"pairscore scores text and does not generate it. Run {tasks} with --model hf"
        )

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
        asked = [_Request(*request) for request in requests]
        self._check(asked)
        answers: dict[int, tuple[float, bool]] = {}
        with tqdm(total=len(asked), disable=disable_tqdm, desc="Scoring", unit="request") as bar:
            for chunk in _chunks(asked):
                found = self._score([asked[number] for number in chunk], bar)
                for number, answer in zip(chunk, found, strict=True):
                    answers[number] = answer
                    if (texts := asked[number].texts) is not None:
                        self.cache_hook.add_partial("loglikelihood", texts, answer)
        return [answers[number] for number in range(len(asked))]

    def _check(self, requests: list[_Request]) -> None:
        for request in requests:
            if not request.context or not 0 < len(request.continuation) <= self.max_length:
                raise PairscoreError(
                    f"lm-eval needs a context of at least 1 token and a continuation of 1 to "
                    f"{self.max_length:,}, but {str(request.texts)[:200]} has "
                    f"{len(request.context):,} and {len(request.continuation):,}"
                )
        if cut := sum(len(r.context) + len(r.continuation) > self.max_length + 1 for r in requests):
            log.warning("As in `hf`, %d contexts are cut from the left to fit the model.", cut)
        texts = ["".join(request.texts) for request in requests[:_SAMPLE] if request.texts]
        theirs = [token for text in texts for token in self.tok_encode(text, False)]
        column = pl.Series(texts, dtype=pl.String)
        if texts and theirs != self._model.tokenizer.encode(column, spans=False).ids.tolist():
            log.warning(
                "transformers tokenizes these texts otherwise than the model's own files. Its "
                "tokens are scored, as in `hf`, so `pairscore score` gives other numbers."
            )

    def _score(self, requests: list[_Request], bar: tqdm) -> list[tuple[float, bool]]:
        """Each log probability, and whether every token of it is the likeliest."""
        # The last token is only predicted, so a sequence may be one longer than the model's limit.
        rows = [(r.context + r.continuation)[-self.max_length - 1 :] for r in requests]
        lengths = np.array([len(row) for row in rows])
        n_scored = np.array([len(request.continuation) for request in requests])
        ids = np.fromiter(chain.from_iterable(rows), np.int32)
        if ids.max() >= (self._model.info.vocabulary or np.inf):
            raise PairscoreError(f"the model has no embedding for token {ids.max()}")
        sequences = Sequences(ids, bounds_of(lengths), lengths - n_scored)

        done, share_done = bar.n, 0.0

        def advance(share: float) -> None:
            nonlocal share_done
            share_done += share
            bar.update(done + round(share_done * len(requests)) - bar.n)

        scores = self._model.run(self._model.plan(sequences, Wanted(rank=True)), advance)
        assert scores.rank is not None
        scored = ranges(sequences.bounds[:-1] + sequences.first, n_scored)
        starts = bounds_of(n_scored)[:-1]
        logprobs = np.add.reduceat(scores.logprob[scored].astype(np.float64), starts)
        if np.isnan(logprobs).any():
            raise PairscoreError("the model's values are not finite; try dtype=float32")
        greedy = np.logical_and.reduceat(scores.rank[scored] == 1, starts)
        return list(zip(logprobs.tolist(), greedy.tolist(), strict=True))


def _chunks(requests: list[_Request]) -> Iterator[list[int]]:
    """The requests' numbers in bounded chunks, those that begin alike together."""
    chunk: list[int] = []
    size = 0
    for number in sorted(range(len(requests)), key=lambda n: requests[n][1:]):
        chunk.append(number)
        size += len(requests[number].context) + len(requests[number].continuation)
        if size >= _CHUNK_TOKENS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
