"""`Scorer`: tables in, tables out."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from pairscore.engine.engine import Engine
from pairscore.errors import PairscoreError
from pairscore.io.frames import as_frame
from pairscore.progress import Meter
from pairscore.settings import Layout, ModelSettings, Request, take
from pairscore.stimuli.notices import Notices
from pairscore.stimuli.table import WORK_COLUMNS, attach, to_stimuli

_CHUNK_BYTES = 2 << 20


def _chunks(work: pl.DataFrame) -> list[pl.DataFrame]:
    """Whole items in bounded chunks, those that begin alike together."""
    size = pl.sum_horizontal(pl.col("_context", "_text").str.len_bytes().cast(pl.Int64))
    if work.select(size.sum()).item() <= _CHUNK_BYTES:
        return [work]
    key = pl.concat_str("_context", "_text", ignore_nulls=True).sort_by(size).last().over("_item")
    chunk = (size.cum_sum() // _CHUNK_BYTES).alias("chunk")
    work = work.sort(key, "_item").with_columns(chunk).with_columns(pl.max("chunk").over("_item"))
    return work.partition_by("chunk", include_key=False)


class Scorer:
    """A language model that scores tables of sentences.

    `model` is a hub name or a folder. The other arguments are the options of `pairscore score`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        revision: str | None = None,
        device: Any = "auto",
        dtype: Any = "float32",
        bos: str | None = "auto",
        separator: str | None = None,
        method: str = "auto",
        segmenter: str | None = None,
        batch_tokens: int | None = None,
        trust_remote_code: bool = False,
        allow_pickle: bool = False,
        tokenizer: Any = None,
        name: str | None = None,
    ) -> None:
        settings = ModelSettings(
            model=os.fspath(model),
            revision=revision,
            device=device,
            dtype=dtype,
            bos="none" if bos is None else bos,
            separator=separator,
            method=method,
            segmenter=segmenter,
            batch_tokens=batch_tokens,
            trust_remote_code=trust_remote_code,
            allow_pickle=allow_pickle,
            tokenizer=tokenizer,
            name=name,
        )
        self._engine = Engine(settings)

    @property
    def provenance(self) -> dict[str, Any]:
        """The model and its revision, tokenizer, dtype, start token, separator and version."""
        return dict(self._engine.provenance)

    def score(
        self,
        table: Any,
        *,
        level: str = "sentence",
        variants: str | Sequence[str] | None = None,
        regions: str | Sequence[str] | None = None,
        region_marker: str | None = None,
        words: str = "auto",
        word_correction: bool = False,
        truncate: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> pl.DataFrame:
        """Score a polars, pyarrow or pandas table, a dict of lists, or a list of sentences.

        The result keeps the input's order and columns. A row that cannot be scored has a null
        `logprob`, and the cause in `status`.
        """
        options |= {"variants": variants, "regions": regions, "region_marker": region_marker}
        layout = take(Layout, options)
        engine = self._engine
        request = Request(level, words, word_correction, truncate, **options).for_layout(layout)
        engine.check(request)
        stimuli = to_stimuli(as_frame(table), layout, engine.settings.separator)
        if level == "region" and len(stimuli) and stimuli["_region_starts"].is_null().all():
            raise PairscoreError(
                "level 'region' needs a `regions` column of lists, `regions=` or `region_marker=`"
            )
        doubts = Notices()
        doubts.add(stimuli, "sentence {} (counted from 0)".format)
        doubts.report()
        chunks, finished = _chunks(stimuli.select(WORK_COLUMNS)), []
        with ThreadPoolExecutor(2) as pool, Meter("scored", len(stimuli), progress) as meter:
            upcoming = pool.submit(engine.prepare, chunks[0], request)
            for number, chunk in enumerate(chunks, 1):
                batch = upcoming.result()
                if number < len(chunks):
                    upcoming = pool.submit(engine.prepare, chunks[number], request)

                def advance(share: float, rows: int = len(chunk)) -> None:
                    meter.advance(share * rows)

                finished.append(pool.submit(engine.finish, batch, engine.run(batch, advance)))
        return attach(stimuli, pl.concat([future.result() for future in finished]))
