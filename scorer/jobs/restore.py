"""From committed scores to result rows in input order, counted on the way."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from pairscore.columns import COLUMNS
from pairscore.engine.fast import final_results
from pairscore.engine.grouping import regrouped, size_of, sliced, whole_groups
from pairscore.engine.results import attach, model_labels
from pairscore.errors import PairscoreError
from pairscore.io.block import conform
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job
from pairscore.jobs.pages import read_pages, read_pages_ahead
from pairscore.jobs.sort import DiskSorter
from pairscore.jobs.stage import Staged
from pairscore.jobs.threads import ahead
from pairscore.status import OK, cause, with_place
from pairscore.stimuli.reader import PLACE

_FLAGS = [name for name, column in COLUMNS.items() if column.flags]
_GROUP_BYTES = 8 << 20  # of a frame that is written, and so of a Parquet row group


@dataclass
class Tally:
    sentences: int = 0
    unscored: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)

    def add(self, scores: pl.DataFrame) -> None:
        """Count a frame of whole sentences."""
        rows = scores["_row"]
        self.sentences += rows.n_unique()
        for name in _FLAGS:
            if name in scores.columns and (
                count := rows.filter(scores[name].cast(bool)).n_unique()
            ):
                self.flagged[name] += count
        failed = scores.filter(pl.col("status") != OK).unique("_row", maintain_order=True)
        self.unscored.update(failed.select(cause(pl.col("status"))).to_series().to_list())


def in_input_order(
    frames: Iterable[pl.DataFrame], scratch: Path, expected: int, tally: Tally, whose: str
) -> Iterator[pl.DataFrame]:
    """Sort the frames by `_row`. They must hold `expected` sentences, each once."""
    counted_before = tally.sentences
    sorter = DiskSorter("_row", scratch)
    for frame in frames:
        sorter.add(frame)
    pages = (page for frame in sorter.drain() for page in sliced(frame, _GROUP_BYTES))
    for page in whole_groups(pages, "_row"):
        tally.add(page)
        # Within a sentence the units count upwards, and at sentence level there is only one.
        repeated = page["_row"].diff() == 0
        if "index" in page.columns:
            repeated &= (page["index"].diff() <= 0).fill_null(True)
        if repeated.any():
            raise PairscoreError(f"{whose} hold some sentences twice")
        yield page
    if (found := tally.sentences - counted_before) != expected:
        raise PairscoreError(f"{whose} hold {found:,} sentences, not {expected:,}")


def result_frames(job: Job, folder: Folder, staged: Staged, tally: Tally) -> Iterator[pl.DataFrame]:
    """Yield the job's output, model by model: at least one frame."""
    for number in range(len(job.models)):
        frames = _model_frames(job, folder, number, staged.own, tally)
        for frame in ahead(regrouped(frames, _GROUP_BYTES)):
            if (
                job.running.shard
            ):  # `merge` sorts by `_row`, so each model's numbers follow the last one's
                yield frame.with_columns(pl.col("_row") + number * staged.sentences)
            else:
                yield frame.drop("_row")


def _model_frames(
    job: Job, folder: Folder, number: int, own: int, tally: Tally
) -> Iterator[pl.DataFrame]:
    (no_rows,) = read_pages(folder.schema)
    store, labels = folder.store(number), model_labels(job.models[number], job.models)
    committed = final_results(store, job.request.fast)
    if not own:
        yield _attach(no_rows, next(committed), labels)
        return
    whose = f"the parts in {store.path}"
    pages = (
        conform(page, no_rows.schema) for page in read_pages_ahead(folder.stimuli) if len(page)
    )
    page = next(pages)
    # Both ascend in `_row`, and the pages of stimuli leave no number out.
    for results in in_input_order(committed, folder.scratch, own, tally, whose):
        while results.height:
            while page["_row"][-1] < results["_row"][0]:
                page = next(pages)
            # At the finer levels a long context is repeated on many rows.
            most = 1 + _GROUP_BYTES * page.height // size_of(page)
            count = min(results["_row"].search_sorted(page["_row"][-1], "right"), most)
            yield _attach(page, results[:count], labels)
            results = results[count:]


def _attach(
    rows: pl.DataFrame, results: pl.DataFrame, labels: dict[str, str | None]
) -> pl.DataFrame:
    """Attach the results, and say in the status of an unscored row where in its file it stood."""
    joined, status = attach(rows, results, labels), pl.col("status")
    if (results["status"] != OK).any():
        placed = with_place(status, pl.col(PLACE))
        joined = joined.with_columns(pl.when(status == OK).then(status).otherwise(placed))
    return joined.drop(PLACE)
