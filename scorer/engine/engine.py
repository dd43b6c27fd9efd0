"""The three stages of scoring a chunk. Only the second needs the device, so they overlap."""

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pairscore import __version__
from pairscore.engine.encode import Encoded, Rules, encode
from pairscore.engine.reduce import reduce_scores, text_scores
from pairscore.errors import PairscoreError
from pairscore.loaders.load import load_model
from pairscore.models.base import Model, Plan, Progress, Scores, Wanted
from pairscore.models.device import choose_device
from pairscore.settings import ModelSettings, Request
from pairscore.tokens.words import split_words


@dataclass(frozen=True)
class Batch:
    request: Request
    encoded: Encoded
    plan: Plan

    @property
    def n_tokens(self) -> int:
        """How many tokens would pass through the model without reuse."""
        return self.plan.n_tokens

    @property
    def n_forward(self) -> int:
        return self.plan.n_forward


class Engine:
    def __init__(self, settings: ModelSettings, model: Model | None = None) -> None:
        self.settings, self.model = settings, model or load_model(settings)
        self._running = threading.Lock()
        info, tokenizer = self.model.info, self.model.tokenizer
        method, start_id = self._method(), self._start_id()
        special = start_id is not None and start_id in (
            tokenizer.start_id,
            tokenizer.bos_id,
            tokenizer.eos_id,
        )
        self._rules = Rules(method, settings.separator, start_id, special)
        self.provenance: dict[str, Any] = {
            "model": info.name,
            "revision": info.revision,
            "tokenizer": tokenizer.name,
            "dtype": settings.dtype,
            "device": choose_device(settings.device).type,
            "method": method,
            "start_token": None if start_id is None else self._pieces[start_id],
            "separator": "auto" if settings.separator is None else settings.separator,
            "segmenter": tokenizer.segmenter or settings.segmenter,
            "version": __version__,
        }

    def _method(self) -> str:
        info, method = self.model.info, self.settings.method
        if method == "auto":
            return "pll" if info.masked else "causal"
        if info.masked == (method == "causal"):
            kind = "masked" if info.masked else "causal"
            raise PairscoreError(f"{info.name} is a {kind} LM, so method {method} does not apply")
        return method

    def _start_id(self) -> int | None:
        info, tokenizer, bos = self.model.info, self.model.tokenizer, self.settings.bos
        if info.masked and bos != "auto":
            raise PairscoreError(f"{info.name} is a masked LM, which sets its own start token")
        if info.masked or bos == "none":
            return None
        if bos == "auto":
            return tokenizer.start_id
        if (found := self._pieces.index_of(bos)) is not None:
            return found
        ids = tokenizer.encode(pl.Series([bos]), spans=False).ids
        if len(ids) != 1 or ids[0] == tokenizer.unk_id:
            raise PairscoreError(f"the start token {bos!r} is not one token of {info.name}")
        return int(ids[0])

    @functools.cached_property
    def _pieces(self) -> pl.Series:
        return pl.Series(self.model.tokenizer.pieces(), dtype=pl.String)

    @functools.cached_property
    def _spaced(self) -> np.ndarray:
        return self._pieces.str.contains("^[▁Ġ ]").to_numpy()

    def _subsets(self) -> np.ndarray:
        """The tokens that begin with a space, and the others. The end token is in both."""
        subsets = np.stack([self._spaced, ~self._spaced])
        if (eos := self.model.tokenizer.eos_id) is not None:
            subsets[:, eos] = True
        return subsets

    def check(self, request: Request) -> None:
        """Refuse a request that this model or installation cannot serve."""
        if request.word_correction and (self.model.info.masked or not self._spaced.any()):
            raise PairscoreError(
                "the word-boundary correction needs a causal LM whose tokens mark leading spaces"
            )
        if request.level == "word":
            split_words(pl.Series(["a"]), None, request.words)

    def prepare(self, work: pl.DataFrame, request: Request) -> Batch:
        """Tokenize and plan the work columns of whole items."""
        encoded = encode(work, request, self.model, self._rules)
        subsets = self._subsets() if request.word_correction else None
        return Batch(request, encoded, self.model.plan(encoded.sequences, Wanted(subsets)))

    @functools.cached_property
    def reduced_model(self) -> Model:
        """The model's 16-bit twin, for `run`. Raises `NoReducedArithmetic` if it has none."""
        return self.model.reduced()

    def run(
        self, batch: Batch, progress: Progress = lambda share: None, model: Model | None = None
    ) -> Scores:
        with self._running:  # a model holds the state of the batch under way
            return (model or self.model).run(batch.plan, progress)

    def sentence_scores(self, batch: Batch, scores: Scores) -> pl.DataFrame:
        """`_row`, `_item`, `logprob` and `n_tokens` of each sentence that the model ran."""
        encoded = batch.encoded
        spaced = self._spaced if batch.request.word_correction else None
        logprob = text_scores(encoded, scores, spaced)
        rows = np.repeat(np.arange(len(encoded.rows)), np.diff(encoded.bounds))[encoded.scored]
        sums = np.bincount(rows, logprob[encoded.scored], len(encoded.rows)).astype(np.float64)
        return encoded.rows.select("_row", "_item").with_columns(
            logprob=pl.Series(np.where(np.isfinite(sums), sums, np.nan), nan_to_null=True),
            n_tokens=np.bincount(rows, minlength=len(encoded.rows)),
        )

    def preview(self, work: pl.DataFrame, request: Request) -> pl.DataFrame:
        """Each row's pieces, those that are only `read` and those `scored`, and its `status`."""
        encoded = encode(work, request, self.model, self._rules)
        sequences = encoded.sequences
        scored = np.zeros(len(sequences.ids), bool)
        scored[encoded.places] = encoded.scored
        rows = encoded.rows["_row"][np.repeat(np.arange(len(sequences)), sequences.lengths)]
        tokens = pl.DataFrame({"_row": rows, "piece": self._pieces[sequences.ids], "is": scored})
        shown = tokens.group_by("_row").agg(
            read=pl.col("piece").filter(~pl.col("is")), scored=pl.col("piece").filter("is")
        )
        shown = shown.with_columns(status=pl.lit("ok"))
        return pl.concat([shown, encoded.refused], how="diagonal").sort("_row")

    def finish(self, batch: Batch, scores: Scores) -> pl.DataFrame:
        """`_row` and the result columns, ordered by `_row`."""
        request, encoded = batch.request, batch.encoded
        logprob = text_scores(encoded, scores, self._spaced if request.word_correction else None)
        pieces = self._pieces if request.level == "token" else None
        frame = reduce_scores(encoded, logprob, request, self.model.tokenizer.unk_id, pieces)
        return frame.with_columns(model=pl.lit(self.settings.name or self.model.info.name))
