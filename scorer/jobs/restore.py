"""From committed scores to result rows in input order, counted on the way."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.schema import conform
from pairscore.jobs.folder import Folder
from pairscore.jobs.pages import ahead, read_pages, regrouped, size_of, sliced, whole_groups
from pairscore.jobs.sort import Sorter
from pairscore.jobs.stage import PLACE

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
    sorter = Sorter("_row", scratch)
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
    if tally.sentences != expected:
        raise PairscoreError(f"{whose} hold {tally.sentences:,} sentences, not {expected:,}")


def result_frames(folder: Folder, own: int, tally: Tally, keep_row: bool) -> Iterator[pl.DataFrame]:
    """The job's output: at least one frame."""
    schema = folder.schema()
    parts = folder.scores()
    first = next(parts)
    ordered = in_input_order(
        chain([first], parts), folder.scratch, own, tally, f"the parts in {folder.path}"
    )
    pages = ahead(conform(page, schema) for page in read_pages(folder.stimuli) if page.height)
    joined = _joined(pages, ordered) if own else [_attach(pl.DataFrame(schema=schema), first)]
    for frame in regrouped(joined, _GROUP_BYTES):
        yield frame if keep_row else frame.drop("_row")


def _joined(
    pages: Iterator[pl.DataFrame], ordered: Iterable[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """Both ascend in `_row`, and the pages of stimuli leave no number out."""
    page = next(pages)
    for scores in ordered:
        while scores.height:
            while page["_row"][-1] < scores["_row"][0]:
                page = next(pages)
            # At the finer levels a long context is repeated on many rows.
            most = 1 + _GROUP_BYTES * page.height // size_of(page)
            count = min(scores["_row"].search_sorted(page["_row"][-1], "right"), most)
            head, scores = scores[:count], scores[count:]
            yield _attach(page[head["_row"] - page["_row"][0]], head)


def _attach(stimuli: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
    status = scores["status"]
    if (failed := status != "ok").any():
        placed = (status.cast(pl.String) + " (" + stimuli[PLACE] + ")").zip_with(failed, status)
        scores = scores.with_columns(status=placed)
    return stimuli.drop(PLACE).hstack(scores.drop("_row"))
