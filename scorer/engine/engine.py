"""One model with its rules: `prepare` tokenizes and plans, `run` scores, and `finish` sums."""

import functools
import logging
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from pairscore import __version__
from pairscore.engine.correction import corrected, vocabulary_subsets
from pairscore.engine.encode import Encoded, encode
from pairscore.engine.predictors import word_texts
from pairscore.engine.reduce import reduce_scores, sentence_sums
from pairscore.engine.rules import Rules, chat_rules, has_embedding, plain_rules
from pairscore.errors import PairscoreError
from pairscore.loaders.load import load_model
from pairscore.models.base import Model, Plan, Progress, Scores, Wanted
from pairscore.models.device import choose_device
from pairscore.plan.sequences import ranges
from pairscore.settings import HALF_LIMIT, ModelSettings, Request
from pairscore.tokens.frequencies import Frequencies, load_frequencies
from pairscore.tokens.words import maybe_chinese, split_words

log = logging.getLogger("pairscore")


@dataclass(frozen=True)
class Batch:
    """Whole items, tokenized and planned."""

    request: Request
    encoded: Encoded
    plan: Plan  # of the first of `encoded.parts`

    @property
    def n_tokens(self) -> int:
        """How many tokens would pass through the model without reuse."""
        return self.plan.n_tokens + self._n_unplanned

    @property
    def n_forward(self) -> int:
        return self.plan.n_forward + self._n_unplanned

    @property
    def _n_unplanned(self) -> int:
        return sum(int(part.lengths.sum()) for part in self.encoded.parts[1:])


class Engine:
    """Its methods may be called from several threads at once."""

    def __init__(
        self,
        settings: ModelSettings,
        model: Model | None = None,
        recorded_tokenizer: str | None = None,
    ) -> None:
        """To finish a job with the tokenizer that began it, give the name in its provenance."""
        self.settings, self.model = settings, model or load_model(settings)
        info, tokenizer = self.model.info, self.model.tokenizer
        if tokenizer.superseded is not None and tokenizer.superseded.name == recorded_tokenizer:
            tokenizer = tokenizer.superseded
        self._plain_rules = plain_rules(settings, info, tokenizer)
        self._running = threading.Lock()
        self._frequencies: dict[str, Frequencies] = {}
        self._notices_given: set[str] = set()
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
            "version": __version__,
        }

    def check(self, request: Request) -> None:
        """Refuse a request that this model or installation cannot serve. A run begins with this."""
        rules = self._rules(request)
        info, eos_id = rules.info, rules.tokenizer.eos_id
        if request.word_correction and (info.masked or not self._spaced.any()):
            raise PairscoreError(
                "the word-boundary correction needs a causal LM whose tokens mark leading spaces"
            )
        if request.eos and (info.masked or eos_id is None or not has_embedding(eos_id, info)):
            raise PairscoreError(f"--eos needs a causal LM with an end token; {info.name} is none")
        if info.masked and request.stride not in (None, HALF_LIMIT):
            raise PairscoreError(f"--stride needs a causal LM, and {info.name} is masked")
        if (stride := rules.stride(request)) and info.max_length and stride >= info.max_length:
            raise PairscoreError(
                f"--stride must be under {info.max_length}, the number of tokens that "
                f"{info.name} takes"
            )
        if request.frequencies:
            if request.level == "token":
                raise PairscoreError("--frequencies applies to words, not to --level token")
            self._frequencies.pop(request.frequencies, None)  # the file may have changed
            self._frequencies_of(request)
        if request.level == "word" or request.frequencies:
            split_words(pl.Series(["a"]), None, request.words)  # its dictionary may be missing
        self._notices_given.clear()

    def provenance_for(self, request: Request) -> dict[str, Any]:
        """`provenance`, with what else a checked request's scores depend on."""
        rules = self._rules(request)
        record = self.provenance | {"start_token": rules.start_piece}
        if request.chat and rules.tokenizer.chat_template is not None:
            record["chat_template"] = rules.tokenizer.chat_template.digest
        if request.frequencies:
            record["frequencies"] = self._frequencies_of(request).identity
        return record

    def prepare(self, work: pl.DataFrame, request: Request) -> Batch:
        """Tokenize and plan the work columns of whole items."""
        encoded = encode(work, request, self._rules(request))
        if encoded.words is not None and request.words == "auto":
            self._notice(
                "%r has Chinese characters and no kana, and is cut into words by a Japanese "
                "dictionary. For Chinese, give a `words` column, or put spaces between the words "
                "and pass --words whitespace.",
                maybe_chinese(encoded.rows.filter(pl.col("_words").is_null())["_text"]),
            )
        return Batch(request, encoded, self.model.plan(encoded.sequences, self._wanted(request)))

    def run(
        self, batch: Batch, progress: Progress = lambda share: None, model: Model | None = None
    ) -> Scores:
        """Score on the device, by the engine's model or by `low_precision_model`."""
        with self._running:  # a model holds the state of the batch under way
            if len(batch.encoded.parts) == 1:
                return (model or self.model).run(batch.plan, progress)
            return _run_in_parts(model or self.model, batch, self._wanted(batch.request), progress)

    def finish(self, batch: Batch, scores: Scores) -> pl.DataFrame:
        """`_row` and the result columns, ordered by `_row`."""
        request, encoded, unigram = batch.request, batch.encoded, None
        if request.frequencies:
            unigram, unseen = self._frequencies_of(request).of(word_texts(encoded))
            self._notice(
                "The frequencies lack %r. Such a word counts as half as frequent as their rarest.",
                unseen,
            )
        logprob, rules = self._text_scores(batch, scores), self._rules(request)
        frame = reduce_scores(encoded, logprob, scores, unigram, request, rules)
        return frame.with_columns(model=pl.lit(self.settings.name or self.model.info.name))

    def sentence_scores(self, batch: Batch, scores: Scores) -> pl.DataFrame:
        """`_row`, `_item`, `logprob` and `n_tokens` of each sentence that the model ran."""
        return sentence_sums(batch.encoded, self._text_scores(batch, scores))

    def preview(self, work: pl.DataFrame, request: Request) -> pl.DataFrame:
        """Each row's pieces, those that are only `read` and those `scored`, and its `status`."""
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
        """The model's 16-bit twin, for `run`. Raises `NoLowPrecision` if it has none."""
        return self.model.low_precision()

    @functools.cached_property
    def _chat_rules(self) -> Rules:
        return chat_rules(self._plain_rules, self.settings.bos)

    def _rules(self, request: Request) -> Rules:
        return self._chat_rules if request.chat else self._plain_rules

    @functools.cached_property
    def _spaced(self) -> np.ndarray:
        """bool [pieces]: which begin with a space."""
        return self._plain_rules.pieces.str.contains("^[▁Ġ ]").to_numpy()

    def _wanted(self, request: Request) -> Wanted:
        eos_id = self._plain_rules.tokenizer.eos_id
        return Wanted(
            subsets=vocabulary_subsets(self._spaced, eos_id) if request.word_correction else None,
            entropy="entropy" in request.predictors,
            rank="rank" in request.predictors,
            top_k=request.top_k or 0,
        )

    def _text_scores(self, batch: Batch, scores: Scores) -> np.ndarray:
        """The float64 scores of the texts' tokens, with the word correction if it was asked for."""
        text = batch.encoded.text
        logprob = scores.logprob[text.places].astype(np.float64)
        if scores.mass is None:
            return logprob
        return corrected(logprob, text, scores.mass, self._spaced, batch.request.eos)

    def _frequencies_of(self, request: Request) -> Frequencies:
        source = str(request.frequencies)
        if source not in self._frequencies:
            self._frequencies[source] = load_frequencies(source, request.frequencies_dialect)
        return self._frequencies[source]

    def _notice(self, message: str, examples: pl.Series) -> None:
        """Log the message with its first example, if it has one, once in a run."""
        if len(examples) and message not in self._notices_given:
            self._notices_given.add(message)
            log.warning(message, examples[0][:40])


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
