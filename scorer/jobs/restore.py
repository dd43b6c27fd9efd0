"""From committed scores to result rows in input order, counted on the way."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from pairscore.engine.grouping import regrouped, size_of, sliced, whole_groups
from pairscore.engine.passes import final_results
from pairscore.engine.results import attach, model_labels
from pairscore.errors import PairscoreError
from pairscore.io.schema import conform
from pairscore.jobs.folder import Folder
from pairscore.jobs.job import Job
from pairscore.jobs.pages import read_pages, read_pages_ahead
from pairscore.jobs.sort import DiskSorter
from pairscore.jobs.stage import Staged
from pairscore.jobs.threads import ahead
from pairscore.stimuli.reader import PLACE

FLAGS = ("n_unknown", "same_tokens", "crosses_boundary", "n_truncated")
_GROUP_BYTES = 8 << 20  # of a frame that is written, and so of a Parquet row group
_MAX_CAUSES = 12


@dataclass
class Tally:
    sentences: int = 0
    unscored: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)

    def add(self, scores: pl.DataFrame) -> None:
        """Count a frame of whole sentences."""
        rows = scores["_row"]
        self.sentences += rows.n_unique()
        for name in FLAGS:
            if name in scores.columns and (
                count := rows.filter(scores[name].cast(bool)).n_unique()
            ):
                self.flagged[name] += count
        if (failed := scores["status"] != "ok").any():
            statuses = scores.filter(failed).unique("_row", maintain_order=True)["status"]
            causes = statuses.str.replace(r": \d.*| \((line|row) \d+\)$", "")
            for cause, count in Counter(causes.to_list()).items():
                known = cause in self.unscored or len(self.unscored) < _MAX_CAUSES
                self.unscored[cause if known else "other causes"] += count


def in_input_order(
    frames: Iterable[pl.DataFrame], scratch: Path, expected: int, tally: Tally, whose: str
) -> Iterator[pl.DataFrame]:
    """The frames sorted by `_row`. They must hold `expected` sentences, each once."""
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
    """The job's output, model by model: at least one frame."""
    for number, settings in enumerate(job.models):
        frames = _model_frames(
            folder, number, model_labels(settings, job.models), staged.own, tally
        )
        for frame in ahead(regrouped(frames, _GROUP_BYTES)):
            if (
                job.running.shard
            ):  # `merge` sorts by `_row`, so each model's numbers follow the last one's
                yield frame.with_columns(pl.col("_row") + number * staged.sentences)
            else:
                yield frame.drop("_row")


def _model_frames(
    folder: Folder, number: int, labels: dict[str, str], own: int, tally: Tally
) -> Iterator[pl.DataFrame]:
    (no_rows,) = read_pages(folder.schema)
    store = folder.store(number)
    if not own:
        yield _attach(no_rows, next(final_results(store)), labels)
        return
    whose = f"the parts in {store.path}"
    pages = (
        conform(page, no_rows.schema) for page in read_pages_ahead(folder.stimuli) if len(page)
    )
    page = next(pages)
    # Both ascend in `_row`, and the pages of stimuli leave no number out.
    for results in in_input_order(final_results(store), folder.scratch, own, tally, whose):
        while results.height:
            while page["_row"][-1] < results["_row"][0]:
                page = next(pages)
            # At the finer levels a long context is repeated on many rows.
            most = 1 + _GROUP_BYTES * page.height // size_of(page)
            count = min(results["_row"].search_sorted(page["_row"][-1], "right"), most)
            yield _attach(page, results[:count], labels)
            results = results[count:]


def _attach(rows: pl.DataFrame, results: pl.DataFrame, labels: dict[str, str]) -> pl.DataFrame:
    """As `attach`, and the status of a row without a score says where in its file it stood."""
    joined = attach(rows, results, labels)
    status = joined["status"]
    if (failed := status != "ok").any():
        placed = (status + " (" + joined[PLACE] + ")").zip_with(failed, status)
        joined = joined.with_columns(status=placed)
    return joined.drop(PLACE)
