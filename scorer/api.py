"""`Scorer`: tables in, tables out."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from pairscore.engine.engine import Engine
from pairscore.engine.fast import final_results, score_fast
from pairscore.engine.forks import refuse_after_fork
from pairscore.engine.loop import Loop
from pairscore.engine.order import MemorySorter, Order
from pairscore.engine.results import attach
from pairscore.engine.scheduler import MemoryStore, score_missing
from pairscore.loaders.load import load_model
from pairscore.options import Changes, refuse_unknown, take
from pairscore.settings import Layout, ModelSettings, Request, check_fast
from pairscore.stimuli.reader import StimulusReader

if TYPE_CHECKING:
    from torch import nn

    from pairscore.loaders.memory import InMemoryModel

_CALL_DEFAULTS = ("chat", "chat_arg", "fast")


class Scorer:
    """A language model that scores tables of sentences.

    `model` and `tokenizer` are each a hub name, a folder, or an object of transformers or peft. A
    model object is scored with the weights that it has at each call, and is never changed.

    The keywords are the options of `pairscore score` on the model. `chat`, `chat_arg` and `fast`
    are the defaults of this scorer's calls.
    """

    def __init__(
        self, model: "str | os.PathLike[str] | nn.Module", *, tokenizer: Any = None, **options: Any
    ) -> None:
        refuse_after_fork()
        tokenizer_object = None if isinstance(tokenizer, str | os.PathLike) else tokenizer
        options["model"] = _name_of(model)
        options["tokenizer"] = tokenizer if tokenizer_object is None else None
        settings = take(ModelSettings, options)
        self.call_defaults = {name: options.pop(name) for name in _CALL_DEFAULTS if name in options}
        refuse_unknown(options, "Scorer")
        check_fast(settings, Request(**self.call_defaults).fast)
        self._in_memory: InMemoryModel | None = None
        if isinstance(model, str | os.PathLike):
            self._engine = Engine(settings, load_model(settings, tokenizer_object))
        else:
            from pairscore.loaders import memory  # it imports transformers, which is slow

            self._in_memory = memory.InMemoryModel(model, settings, tokenizer_object)
        with self.lend() as engine:
            self._provenance = engine.provenance

    @contextlib.contextmanager
    def lend(self) -> Iterator[Engine]:
        """Yield the engine. A model in memory gets a new one each time, as it may have changed."""
        if self._in_memory is None:
            yield self._engine
        else:
            with self._in_memory.lend() as (settings, model):
                yield Engine(settings, model)

    @property
    def provenance(self) -> dict[str, Any]:
        """Say what the scores depend on: the model, and the options of the last call.

        It also has the error that `fast` measured.
        """
        return dict(self._provenance)

    def score(self, table: Any, *, progress: bool = False, **options: Any) -> pl.DataFrame:
        """Score a polars, pyarrow or pandas table, a dict of lists, or one or more sentences.

        The keywords are the options of `pairscore score` on the layout and on what to score. The
        result keeps the input's order and columns. A row that cannot be scored has a null
        `logprob`, and the cause in `status`.
        """
        table = [table] if isinstance(table, str) else table  # R has no list of one
        given = {name: value for name, value in options.items() if value is not None}
        options = self.call_defaults | given
        if not options.get("chat") and "chat_arg" not in given:
            options.pop("chat_arg", None)
        layout = take(Layout, options)
        request = take(Request, options).for_layout(layout)
        refuse_unknown(options, "Scorer.score")
        refuse_after_fork()
        with self.lend() as engine:
            results, self._provenance = _score_table(engine, table, layout, request, progress)
        return results


def _name_of(model: object) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    from pairscore.loaders.memory import name_of

    return name_of(model)


def _score_table(
    engine: Engine, table: Any, layout: Layout, request: Request, progress: bool
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Take the steps of a job, with lists in place of its files. Return result and provenance."""
    check_fast(engine.settings, request.fast)
    loop = Loop(engine, request)
    reader = StimulusReader(layout, request, engine.settings.separator, request.added_columns)
    stimuli = reader.read_table(table)

    order = Order(MemorySorter)
    order.add(stimuli)
    pages, total = list(order.drain()), stimuli.work.height
    store, provenance = MemoryStore(), loop.provenance | layout.recorded(Changes.SCORES)
    if request.fast:
        provenance["fast"] = score_fast(loop, lambda: pages, total, store, progress)
    else:
        score_missing(loop, lambda: pages, total, store, progress)

    results = pl.concat(final_results(store, request.fast)).sort("_row", maintain_order=True)
    rows = stimuli.rows[reader.column_order(stimuli.rows.columns)]
    label = engine.settings.name or provenance["model"]
    return attach(rows, results, {"model": label}).drop("_row"), provenance
