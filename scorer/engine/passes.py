"""Scoring all the work that a store lacks: in one pass, or with `--fast` in two.

The first pass of `--fast` commits 16-bit scores, each with its item's lead. The second scores
exactly the items whose lead is within the margin as it then stands. Nothing is ever deleted: the
margin only grows, so a 16-bit score that was replaced is recognised by its lead.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import polars as pl

from pairscore.engine.margin import LEAD, is_close
from pairscore.engine.order import ORDERED_SCHEMA
from pairscore.engine.work import MIN_FAST_ROWS, FastWork, Rescoring, Store, Work
from pairscore.progress import Meter

Pages = Callable[[], Iterable[pl.DataFrame]]  # reads the ordered work from its beginning
_log = logging.getLogger("pairscore")


class Backend(Protocol):
    """This process, or a cluster."""

    provenance: dict[str, Any]

    def score(self, work: Work) -> None:
        """Score and commit every chunk."""


class RowSet:
    """The values of `_row` in some frames, at a byte each."""

    def __init__(self, frames: Iterable[pl.DataFrame]) -> None:
        self._held = np.zeros(1, bool)  # the last entry stays false, for the rows past it
        for frame in filter(len, frames):
            rows = frame["_row"].to_numpy()
            if rows.max() + 1 >= len(self._held):
                self._held = np.pad(self._held, (0, rows.max() + 1))
            self._held[rows] = True

    def __len__(self) -> int:
        return int(self._held.sum())

    def missing_from(self, pages: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The pages' rows that are not in the set."""
        for page in pages:
            held = self._held.take(page["_row"].to_numpy(), mode="clip")
            if not held.all():
                yield page.filter(~held) if held.any() else page


def score_all(
    backend: Backend, pages: Pages, total: int, store: Store, fast: bool, progress: bool
) -> dict[str, Any] | None:
    """Score the `total` rows of work. With `fast`, returns what the provenance says of it."""
    scored = RowSet(store.results())
    todo = scored.missing_from(pages())
    if not total and not list(store.results()):
        todo = iter([pl.DataFrame(schema=ORDERED_SCHEMA)])  # to learn the result's columns
    obstacle = f"there are fewer than {MIN_FAST_ROWS} sentences" if total < MIN_FAST_ROWS else None
    with Meter("scored", total, progress, len(scored)) as meter:
        if fast and obstacle is None:
            work = FastWork(todo, store, meter.advance, backend.provenance["device"] == "cpu")
            backend.score(work)
            obstacle = work.obstacle
        else:
            backend.score(Work(todo, store, meter.advance))
    if not fast:
        return None

    if obstacle:
        _log.warning("--fast would not pay or cannot run, so float32 is used: %s.", obstacle)
    if _compares_nothing(store):
        _log.warning(
            "--fast keeps only the order within an item, and no item here has two sentences. To "
            "compare these scores, name their items with --item, or leave out --fast."
        )
    settled = RowSet(final_results(store))
    if len(settled) < total:
        with Meter("scored again", total - len(settled), progress) as meter:
            backend.score(Rescoring(settled.missing_from(pages()), store, meter.advance))
    return _fast_record(store, total, obstacle)


def final_results(store: Store) -> Iterator[pl.DataFrame]:
    """The committed results, less the 16-bit scores of close items."""
    for results in store.results():
        if LEAD in results.columns:
            results = results.filter(~is_close(store.errors)).drop(LEAD)
        yield results


def _compares_nothing(store: Store) -> bool:
    """Whether there are 16-bit scores, and every one is alone in its item."""
    leads = (results[LEAD].drop_nulls() for results in store.results())
    return {bool(each.is_infinite().all()) for each in leads if len(each)} == {True}


def _fast_record(store: Store, total: int, obstacle: str | None) -> dict[str, Any]:
    errors = store.errors
    rescored = len(RowSet(results.filter(is_close(errors)) for results in store.results()))
    used = {name for results in final_results(store) for name in results["arithmetic"].unique()}
    return {
        "arithmetic": ", ".join(sorted(used - {"float32"})) or "float32",
        "sampled": errors.sampled,
        "largest_error": errors.largest,
        "margin": errors.margin,
        "rescored": rescored,
        "rescored_share": rescored / max(total, 1),
        "obstacle": obstacle,
    }
