"""Measure the readers and writers alone, with no model.

\b
speed   pairs a second in each format, on the shape of `topic`
limits  each stated limit just below and just past, under a cap on memory and time
growth  time and memory on awkward files, and on ten times as much
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl
import psutil

from pairscore.io.archive import MAX_BYTES, MAX_ENTRIES, MAX_TABLES
from pairscore.io.block import MAX_COLUMNS, MAX_ROW
from pairscore.io.read import open_inputs
from pairscore.io.record import sidecar
from pairscore.io.workbook import MAX_STRINGS
from pairscore.io.write import write_frames
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.headers import header_hint

CAP_MB = 1024
CAP_SECONDS = 60  # of CPU time
PAIR = b'{"sentence_good":"Ants dig.","sentence_bad":"Ants digs."}\n'
# The child imports no more than the readers, and prints its rows or its refusal, and its time.
READ = """
import logging, sys, time
from pairscore.errors import PairscoreError
from pairscore.stimuli.headers import header_hint
from pairscore.io.read import open_inputs
from pairscore.settings import Dialect, Layout
logging.disable()
began = time.process_time()
try:
    with open_inputs(sys.argv[1], Dialect(), header_hint(Layout())) as sources:
        print(sum(block.frame.height for source in sources for block in source.blocks()), "rows")
except PairscoreError as error:
    print("refused:", str(error).replace(sys.argv[1], "FILE")[:70])
print(time.process_time() - began)
"""
Make = Callable[[Path, int], object]


def topic_pairs(count: int) -> pl.DataFrame:
    """Draw random words, at the mean lengths of `topic`: 30 in a sentence, 56 in its context."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (5000, 8), dtype=np.uint8)
    words = pl.Series([bytes(row[: 3 + n % 6]).decode() for n, row in enumerate(letters)])

    def phrases(length: int) -> pl.Series:
        drawn = words.gather(rng.integers(len(words), size=count * length))
        return drawn.reshape((count, length)).arr.join(" ")

    before, after = phrases(14) + ",", phrases(15)
    sentences = {"s_ha": before + " is " + after, "s_ga": before + " of " + after}
    return pl.DataFrame({"item": np.arange(count), "context": phrases(56)} | sentences)


def read_all(path: Path) -> None:
    with open_inputs(path, Dialect(), header_hint(Layout())) as (source,):
        source.sha256()
        for _ in source.blocks():
            pass


def cpu_seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def speed(scratch: Path, pairs: int) -> Iterator[dict[str, Any]]:
    """Count pairs for each CPU second, summed over threads. Reading includes the SHA-256."""
    table = topic_pairs(pairs)
    for kind in ("parquet", "arrow", "jsonl", "csv", "tsv"):
        path = scratch / f"pairs.{kind}"
        write_frames([table.head(10)], path, {}, overwrite=True)  # warms the imports
        read_all(path)
        writing = cpu_seconds(partial(write_frames, table.iter_slices(10_000), path, {}, True))
        sidecar(path).unlink(missing_ok=True)  # so that it is read as anyone's file is
        reading = cpu_seconds(partial(read_all, path))
        yield {"format": kind, "read": round(pairs / reading), "written": round(pairs / writing)}


def capped_read(path: Path) -> dict[str, Any]:
    child = psutil.Popen([sys.executable, "-c", READ, str(path)], stdout=subprocess.PIPE, text=True)
    peak = 0
    while child.poll() is None:
        peak = max(peak, child.memory_info().rss >> 20)
        if peak > CAP_MB or sum(child.cpu_times()[:2]) > CAP_SECONDS:
            child.kill()
            child.wait()
            return {"outcome": "OVER THE CAP", "peak_mb": peak}
        time.sleep(0.005)
    if child.returncode:
        return {"outcome": "CRASHED"}
    outcome, seconds = child.stdout.read().splitlines()
    return {"outcome": outcome, "seconds": round(float(seconds), 2), "peak_mb": peak}


def long_line(path: Path, characters: int) -> None:
    path.write_text("text\n" + "猫" * characters + "\n", "utf-8")


def wide(path: Path, columns: int) -> None:
    header = ",".join(["text", *(f"c{n}" for n in range(1, columns))])
    path.write_text(header + "\n" + ("a" + ",b" * (columns - 1) + "\n") * 2000)


def zip_of(path: Path, count: int, ending: str) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("first.jsonl", PAIR)
        for number in range(1, count):
            archive.writestr(f"{number}.{ending}", PAIR.replace(b"Ants", b"%d" % number))


def tar_that_declares(path: Path, size: int) -> None:
    """Write only a header, which is all that is read of a member past the limit."""
    member = tarfile.TarInfo("huge.csv")
    member.size = size
    path.write_bytes(member.tobuf())


def workbook_of(path: Path, size: int) -> None:
    """Write a workbook whose shared strings take this many bytes."""
    pl.DataFrame({"text": ["a"]}).write_excel(small := io.BytesIO())
    with (
        zipfile.ZipFile(small) as parts,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
    ):
        for name in parts.namelist():
            if "sharedStrings" not in name:
                book.writestr(name, parts.read(name))
                continue
            start, end = parts.read(name).removesuffix(b"</sst>"), b"</sst>"
            entry = b"<si><t>" + b"a" * 4000 + b"</t></si>"
            count, rest = divmod(size - len(start) - len(end), len(entry))
            with book.open(name, "w") as strings:
                strings.write(start + b" " * rest)
                for _ in range(count):
                    strings.write(entry)
                strings.write(end)


LIMITS: dict[str, tuple[Make, tuple[int, ...]]] = {
    "characters in a line.csv": (long_line, (MAX_ROW, MAX_ROW + 1)),
    "columns.csv": (wide, (MAX_COLUMNS, MAX_COLUMNS + 1)),
    "entries.zip": (partial(zip_of, ending="py"), (MAX_ENTRIES, MAX_ENTRIES + 1)),
    "tables.zip": (partial(zip_of, ending="jsonl"), (MAX_TABLES, MAX_TABLES + 1)),
    "bytes.tar": (tar_that_declares, (MAX_BYTES + 1,)),
    "bytes of text.xlsx": (workbook_of, (MAX_STRINGS, MAX_STRINGS + 1)),
}


def lines_like(header: str, line: str) -> Make:
    return lambda path, count: path.write_text(header + line * count, "utf-8")


def one_context(path: Path, rows: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    context = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["owls " * 10_000])
    pq.write_table(pa.table({"text": context}), path, store_schema=False)


def tar_of(path: Path, count: int) -> None:
    with tarfile.open(path, "w:gz") as archive:
        for number in range(count):
            member = tarfile.TarInfo(f"{number}.jsonl")
            content = 1000 * PAIR.replace(b"Ants", b"%04d" % number)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


GROWTH: dict[str, tuple[Make, tuple[int, ...]]] = {
    "stray quotes.csv": (
        lines_like("item,condition,text\n", '1","good","text\n'),
        (50_000, 500_000),
    ),
    "an open quote.csv": (
        lines_like('item,text\n1,"', "2,Owls hunt at night.\n"),
        (100_000, 1_000_000),
    ),
    "malformed.jsonl": (lines_like('{"text":"a"}\n', '{"text":\n'), (50_000, 500_000)),
    "short lines.txt": (lines_like("", "a.\n"), (500_000, 5_000_000)),
    "one context.parquet": (one_context, (2_000, 20_000)),
    "members.tar.gz": (tar_of, (30, 300)),
}


def tried(
    scratch: Path, cases: dict[str, tuple[Make, tuple[int, ...]]]
) -> Iterator[dict[str, Any]]:
    for name, (make, sizes) in cases.items():
        for size in sizes:
            make(path := scratch / name, size)
            yield {"file": name, "size": size} | capped_read(path)
            os.remove(path)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["speed", "limits", "growth"]))
@click.option("--pairs", default=200_000, help="For speed.")
def main(parts: tuple[str, ...], pairs: int) -> None:
    with tempfile.TemporaryDirectory(prefix="pairscore-bench-") as name:
        scratch = Path(name)
        runs = {
            "speed": speed(scratch, pairs),
            "limits": tried(scratch, LIMITS),
            "growth": tried(scratch, GROWTH),
        }
        for part in parts or runs:
            for row in runs[part]:
                click.echo(f"{part}: {json.dumps(row, ensure_ascii=False)}")


if __name__ == "__main__":
    main()
