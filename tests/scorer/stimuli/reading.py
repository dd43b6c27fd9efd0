"""Stimuli as one frame, from a table in memory or from files."""

import contextlib

import polars as pl

from pairscore.io.read import open_inputs
from pairscore.settings import Dialect, Layout, Request
from pairscore.stimuli.headers import header_hint
from pairscore.stimuli.reader import StimulusReader
from pairscore.stimuli.table import WORK_SCHEMA


def reader(separator=None, level="sentence", **layout):
    layout = Layout(**layout)
    return StimulusReader(layout, Request(level=level).for_layout(layout), separator)


def side_by_side(block):
    assert dict(block.work.schema) == WORK_SCHEMA
    assert block.rows["_row"].equals(block.work["_row"])
    assert len(block.places) == block.work.height
    return block.rows.drop("_row").hstack(block.work)


def stimuli(table, separator=None, **options):
    return side_by_side(reader(separator, **options).read_table(table))


def blocks_of_files(*paths, **options):
    reading = reader(**options)
    with contextlib.ExitStack() as stack:
        hint = header_hint(reading.layout)
        opened = [stack.enter_context(open_inputs(path, Dialect(), hint)) for path in paths]
        sources = [source for each in opened for source in each]
        for source in sources:
            reading.sample(source)
        return list(reading.read_files(sources))


def stimuli_of_files(*paths, **options):
    blocks = blocks_of_files(*paths, **options)
    return pl.concat(map(side_by_side, blocks), how="diagonal_relaxed")


def regions(result, row=0):
    text, starts, ends = result.select("_text", "_region_starts", "_region_ends").row(row)
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def scored(result):
    return result.select("condition", "_context", "_text").rows()
