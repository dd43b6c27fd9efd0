"""Find a benchmark's files, and reshape those that no layout of `score` reads."""

import contextlib
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from pairscore.benchmarks import sources
from pairscore.benchmarks.definition import Benchmark
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.io import read_table
from pairscore.io.archive import split_path
from pairscore.io.block import stack
from pairscore.io.file import EXTENSIONS, extension
from pairscore.io.header import HeaderHint
from pairscore.options import take
from pairscore.settings import Dialect
from pairscore.suites.reading import Suite
from pairscore.suites.running import read_suites, stimuli

_TWO_CONTEXTS = ("Context1", "Context2", "Target1", "Target2")


@dataclass(frozen=True)
class Inputs:
    files: tuple[str, ...]
    options: dict[str, Any]  # of `score`
    suites: list[Suite] = field(default_factory=list)


def find_files(benchmark: Benchmark, given: Path | None, offline: bool) -> list[Path]:
    """List the benchmark's files: in the copy that the user named, or else in its source."""
    files = _in_source(benchmark, offline) if given is None else _in_copy(benchmark, given)
    return [file for file in files if file == given or file.name not in benchmark.exclude]


def _in_source(benchmark: Benchmark, offline: bool) -> list[Path]:
    source = benchmark.source
    if source is None and benchmark.supply:
        raise sources.DataUnavailable(f"it cannot be downloaded. {benchmark.supply}")
    if isinstance(source, sources.Repository):
        copy = sources.locate(source, offline=offline)
        if not copy.pinned:
            raise sources.DataUnavailable(f"{copy.path} differs from {source.origin}.")
        folder = copy.path
    else:
        folder = sources.locate_on_hub(source, offline=offline) if source else benchmark.folder
    for pattern in benchmark.inputs:
        if not _matching(folder, [pattern]):
            raise sources.DataUnavailable(f"{folder} has no {pattern}.")
    return _matching(folder, benchmark.inputs)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    found = {path for pattern in patterns for path in folder.glob(pattern)}
    return sorted(path for path in found if path.is_file() and not path.name.startswith("."))


def _in_copy(benchmark: Benchmark, path: Path) -> list[Path]:
    """Take a file as it is. Of a folder, take the source's files, or else all its tables."""
    if (
        path.is_file()
        and re.search(r"\.(tar(\.\w+)?|tgz)$", path.name)
        and isinstance(benchmark.source, sources.Repository)
    ):
        with contextlib.suppress(sources.DataUnavailable):  # unless it packs the whole repository
            path = sources.unpack(benchmark.source, path)
    if not path.is_dir():
        if not split_path(path)[0].exists():
            raise sources.DataUnavailable(f"{path} does not exist.")
        return [path]
    patterns = [PurePosixPath(pattern).parts for pattern in benchmark.inputs]
    for depth in range(min(map(len, patterns))):  # the user may name a folder inside the source
        if found := _matching(path, ("/".join(parts[depth:]) for parts in patterns)):
            return found
    kinds = EXTENSIONS.keys() - {"txt"}
    if found := [file for file in _matching(path, ["*"]) if extension(file.name) in kinds]:
        return found
    raise sources.DataUnavailable(f"{path} has no {' or '.join(benchmark.inputs)}.")


def prepare(
    benchmark: Benchmark, files: list[Path], folder: Path, options: dict[str, Any]
) -> Inputs:
    """Give a job its inputs and options. A reshaped table is written into `folder`."""
    options = {"verbatim": True} | benchmark.score | options
    if not benchmark.suits_fast:
        options.pop("fast", None)
    if benchmark.shape is None:
        return Inputs(tuple(map(str, files)), options)
    limit, dialect, suites = options.pop("limit", None), take(Dialect, options), []
    if benchmark.shape == "suites":
        suites = [_first_items(suite, limit) for suite in read_suites(files, "first")]
        table = stimuli(suites, options.get("separator"))
    else:
        reshape, columns = _SHAPES[benchmark.shape]
        table = reshape(stack(_read(file, columns, dialect)[:limit] for file in files))
    table.write_ipc(content := io.BytesIO())
    path = folder / "stimuli.arrow"
    if not (path.exists() and path.read_bytes() == content.getvalue()):
        with atomic_write(path) as file:
            file.write(content.getvalue())
    return Inputs((str(path),), options, suites)


def _first_items(suite: Suite, limit: int | None) -> Suite:
    if suite.metric != "sum":
        raise PairscoreError(f"{suite.name} has the metric {suite.metric}; run `pairscore suite`")
    return replace(suite, items=dict(list(suite.items.items())[:limit]))


def _read(file: Path, names: tuple[str, ...], dialect: Dialect) -> pl.DataFrame:
    table = read_table(file, dialect=dialect, hint=HeaderHint((names,)))
    if missing := [name for name in names if table.schema.get(name) != pl.String]:
        raise PairscoreError(f"{file} has no column of text {missing[0]!r}. It has {table.columns}")
    return table


def _last_word(table: pl.DataFrame) -> pl.DataFrame:
    """Split each passage at its last space, into a context and the word to be predicted."""
    parts = pl.col("text").str.extract_groups(r"(?s)^(?:(?<context>.*) )?(?<text>[^ ]*)$")
    return table.with_columns(parts.struct.unnest(), item=pl.int_range(pl.len()))


def _two_contexts(table: pl.DataFrame) -> pl.DataFrame:
    """Make two pairs of each row: each target after its own context, and after the other."""
    # BabyLM's copy follows each row with its mirror image, which would give the same two pairs.
    above = pl.col("Context2", "Context1", "Target2", "Target1").shift()
    mirrored = pl.concat_list(_TWO_CONTEXTS).eq_missing(pl.concat_list(above))
    table = table.filter(~mirrored)
    rows = [
        table.with_columns(
            item=2 * pl.int_range(pl.len()) + (target - 1),
            condition=pl.lit("good" if context == target else "bad"),
            context=f"Context{context}",
            text=f"Target{target}",
        )
        for target, context in ((1, 1), (1, 2), (2, 2), (2, 1))
    ]
    return pl.concat(rows).sort("item", maintain_order=True).drop(_TWO_CONTEXTS)


def _after_blank(table: pl.DataFrame) -> pl.DataFrame:
    """Make the words after the blank the text, and those before it with each option the context.

    `--fill` would keep `_.` together, but the published figures have a space there.
    """
    before, after = table["sentence"].str.splitn("_", 2).struct.unnest()
    rows = [
        table.with_columns(
            item=pl.int_range(pl.len()),
            condition=pl.lit(option),
            context=before + table[option],
            text=after.str.strip_chars(),
        )
        for option in ("option1", "option2")
    ]
    return pl.concat(rows).sort("item", maintain_order=True).drop("sentence", "option1", "option2")


_SHAPES = {
    "last-word": (_last_word, ("text",)),
    "two-contexts": (_two_contexts, _TWO_CONTEXTS),
    "after-blank": (_after_blank, ("sentence", "option1", "option2")),
}
