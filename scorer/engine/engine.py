"""Runs one model by its rules: `prepare` tokenizes and plans, `run` scores, `finish` sums."""

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch

from pairscore import __version__
from pairscore.engine.encode import Encoded, encode
from pairscore.engine.reduce import result_rows, sentence_scores, token_scores
from pairscore.engine.rules import Rules, chat_rules, plain_rules
from pairscore.engine.scheduler import ScoredChunk
from pairscore.loaders.load import load_model
from pairscore.models import kernel_choice
from pairscore.models.base import Model, Plan, Progress, Scores, Wanted, low_precision
from pairscore.models.device import choose_device
from pairscore.options import Changes
from pairscore.plan.sequences import ranges
from pairscore.settings import ModelSettings, Request
from pairscore.stimuli.table import WORK_COLUMNS
from pairscore.stimuli.word_rows import gather_texts, spread_scores
from pairscore.tokens.frequencies import Frequencies, load_frequencies


@dataclass(frozen=True)
class Batch:
    """Whole items, tokenized and planned."""

    work: pl.DataFrame
    request: Request
    encoded: Encoded
    plan: Plan  # of the first of `encoded.parts`

    @property
    def n_tokens(self) -> int:
        """Count the tokens that would pass through the model without reuse."""
        return self.plan.n_tokens + self._n_unplanned

    @property
    def n_forward(self) -> int:
        return self.plan.n_forward + self._n_unplanned

    @property
    def _n_unplanned(self) -> int:
        return sum(int(part.lengths.sum()) for part in self.encoded.parts[1:])


class Engine:
    """Runs chunks on one model. Its methods may be called from several threads at once."""

    def __init__(self, settings: ModelSettings, model: Model | None = None) -> None:
        self.settings, self.model = settings, model or load_model(settings)
        info, tokenizer = self.model.info, self.model.tokenizer
        self._plain_rules = plain_rules(settings, info, tokenizer)
        self._running = threading.Lock()
        self._frequencies: dict[str, Frequencies] = {}
        self.provenance: dict[str, Any] = {
            "model": info.name,
            "revision": info.revision,
            "tokenizer": tokenizer.name,
            "dtype": settings.dtype,
            "device": choose_device(settings.device).type,
            "method": self._plain_rules.method,
            "start_token": self._plain_rules.start_piece,
            "separator": "auto" if settings.separator is None else settings.separator,
            "segmenter": tokenizer.segmenter or settings.segmenter,
            "path": info.path,
            "streamed": info.streamed,
            "quantization": info.quantization,
            "version": __version__,
        }

    def check(self, request: Request) -> None:
        """Refuse a request that this model or installation cannot serve. A run begins with this."""
        self._rules(request).check(request)
        if request.frequencies:  # read again, since the file may have changed
            self._frequencies[request.frequencies] = load_frequencies(request.frequencies)

    def provenance_for(self, request: Request) -> dict[str, Any]:
        """Add to `provenance` what else a checked request's results depend on."""
        rules = self._rules(request)
        options = request.recorded(Changes.RESULT, Changes.SCORES)
        record = options | self.provenance | {"start_token": rules.start_piece}
        device, dtype = choose_device(self.settings.device), getattr(torch, self.settings.dtype)
        record["kernels"] = kernel_choice.choices(device, dtype)
        if request.chat and rules.tokenizer.chat_template is not None:
            record["chat_template"] = rules.tokenizer.chat_template.digest
        if request.frequencies:
            record["frequencies"] = self._frequencies[request.frequencies].identity
        return record

    def prepare(self, work: pl.DataFrame, request: Request) -> Batch:
        """Tokenize and plan the work of whole items."""
        texts = gather_texts(work.select(WORK_COLUMNS), self.settings.separator)
        encoded = encode(texts, request, self._rules(request))
        plan = self.model.plan(encoded.sequences, self._wanted(request))
        return Batch(work, request, encoded, plan)

    def run(
        self, batch: Batch, progress: Progress = lambda share: None, model: Model | None = None
    ) -> Scores:
        """Score on the device, by the engine's model or by `low_precision_model`."""
        with self._running:  # a model holds the state of the batch under way
            if len(batch.encoded.parts) == 1:
                return (model or self.model).run(batch.plan, progress)
            return _run_in_parts(model or self.model, batch, self._wanted(batch.request), progress)

    def finish(self, batch: Batch, scores: Scores) -> ScoredChunk:
        """Sum the tokens' scores into `_row` and the result columns, ordered by `_row`."""
        request = batch.request
        frequencies = self._frequencies[request.frequencies] if request.frequencies else None
        results = result_rows(batch.encoded, scores, frequencies, request, self._rules(request))
        results = spread_scores(batch.work, results)
        return ScoredChunk(results, batch.work.height, batch.n_tokens, batch.n_forward)

    def token_scores(self, batch: Batch, scores: Scores) -> np.ndarray:
        """Give the scores of the texts' tokens, as they are summed."""
        return token_scores(batch.encoded, scores, self._rules(batch.request))

    def sentence_scores(self, batch: Batch, scores: Scores) -> pl.DataFrame:
        """Give `_row`, `_item`, `logprob` and `n_tokens` of each sentence that the model ran."""
        return sentence_scores(batch.encoded, scores, self._rules(batch.request))

    def preview(self, work: pl.DataFrame, request: Request) -> pl.DataFrame:
        """List each text's pieces, those only `read` and those `scored`, and its `status`."""
        rules = self._rules(request)
        encoded = encode(work, request, rules)
        sequences = encoded.whole.sequences()
        is_scored = np.zeros(len(sequences.ids), bool)
        is_scored[encoded.whole.text_places()] = encoded.text.scored
        rows = encoded.rows["_row"][np.repeat(np.arange(len(sequences)), sequences.lengths)]
        tokens = pl.DataFrame({"_row": rows, "piece": rules.pieces[sequences.ids], "is": is_scored})
        shown = tokens.group_by("_row").agg(
            read=pl.col("piece").filter(~pl.col("is")), scored=pl.col("piece").filter("is")
        )
        shown = shown.with_columns(status=pl.lit("ok"))
        return pl.concat([shown, encoded.refused], how="diagonal").sort("_row")

    @functools.cached_property
    def low_precision_model(self) -> Model:
        """Make the model's 16-bit twin, for `run`, or raise `NoLowPrecision`."""
        return low_precision(self.model)

    @functools.cached_property
    def _chat_rules(self) -> Rules:
        return chat_rules(self._plain_rules, self.settings.bos)

    def _rules(self, request: Request) -> Rules:
        return self._chat_rules if request.chat else self._plain_rules

    def _wanted(self, request: Request) -> Wanted:
        return Wanted(
            subsets=self._plain_rules.subsets(request),
            entropy="entropy" in request.predictors,
            rank="rank" in request.predictors,
            top_k=request.top_k or 0,
            temperature=request.temperature,
        )


def _run_in_parts(model: Model, batch: Batch, wanted: Wanted, progress: Progress) -> Scores:
    """Plan and score one part at a time, and keep only the `tails` of its windows."""
    parts = batch.encoded.parts
    kept: dict[str, list[np.ndarray]] = {}
    for part in parts:
        plan = batch.plan if part is parts[0] else model.plan(part.sequences(), wanted)
        scores = model.run(plan, lambda share: progress(share / len(parts)))
        tail_sizes = part.tails().sizes
        places = ranges(np.cumsum(part.lengths) - tail_sizes, tail_sizes)
        for name, values in vars(scores).items():
            if values is not None:
                kept.setdefault(name, []).append(values[places])
    return Scores(**{name: np.concatenate(values) for name, values in kept.items()})
