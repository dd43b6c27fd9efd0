import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pairscore import PairscoreError
from pairscore.io import arrow, read_table
from pairscore.io.block import CommonSchema, conform, stack
from pairscore.io.frames import as_frame

FRAME = pl.DataFrame({"item": ["007", "8", "9"], "text": ["Owls, sadly, hunt.", "NA", "猫が"]})


def written(method, **options):
    buffer = io.BytesIO()
    getattr(FRAME, method)(buffer, **options)
    return buffer.getvalue()


FORMS = {
    "csv": written("write_csv"),
    "tsv": written("write_csv", separator="\t"),
    "jsonl": written("write_ndjson"),
    "json": written("write_json"),
    "parquet": written("write_parquet"),
    "arrow": written("write_ipc", compression="zstd"),
    "arrows": written("write_ipc_stream"),
    "xlsx": written("write_excel"),
    "txt": FRAME.write_csv(separator="\t").encode("utf-16"),  # Excel's "Unicode text"
}


@pytest.mark.parametrize("kind", FORMS)
@pytest.mark.parametrize(
    ("name", "pack"), [("in.{}", bytes), ("in.{}.GZ", gzip.compress), ("in", bytes)]
)
def test_every_format_by_name_or_by_content(read, monkeypatch, kind, name, pack):
    monkeypatch.setattr(arrow, "_ROWS", 2)
    assert read(pack(FORMS[kind]), name.format(kind)).select(FRAME.columns).equals(FRAME)


@pytest.mark.parametrize(
    "pack", [bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_other_compressions(read, pack):
    assert read(pack(FORMS["csv"])).select(FRAME.columns).equals(FRAME)


@pytest.mark.parametrize("name", ["in.txt", "in"])
def test_plain_text_is_a_sentence_a_line(read, name):
    frame = read('Text, he said. \n\n"Go," she said.\nYes, text\n', name)
    expected = [("Text, he said.", 1), ('"Go," she said.', 3), ("Yes, text", 4)]
    assert frame.select("text", "line").rows() == expected


def test_format_overrides_the_guess(read):
    assert read("item,text\n", "in.txt", format="txt")["text"].to_list() == ["item,text"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv.gz", gzip.compress(FORMS["csv"])[:-12], "cut short"),
        ("in.parquet", FORMS["parquet"][:-9], "not a readable parquet"),
        ("in.arrow", FORMS["arrow"][:-9], "not a readable arrow"),
        ("in.arrow", b"", "not a readable arrow"),
        ("in.csv", b"", "is empty"),
        ("in.csv", b"a,b\n1,2\n1,2,3\n", "line 3: malformed row: 3 fields"),
        ("absent.csv", None, "no such file"),
        ("", None, "is a folder"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(PairscoreError, match=f"{name}.*{message}"):
        read_table(tmp_path / name)


def test_a_list_of_sentences_may_have_a_header(read):
    content = 'sentence\nOwls, sadly, hunt.\n"Go," she said.\n'
    assert read(content, "in.txt")["sentence"].to_list() == [
        "Owls, sadly, hunt.",
        '"Go," she said.',
    ]
    assert read(content, "in.txt", format="txt").height == 3


def test_big_integers_beside_floats_in_another_file_stay_apart():
    frames = [
        pl.DataFrame({"item": [2**53, 2**53 + 1], "n": 1}),
        pl.DataFrame({"item": 1.5, "n": 0.5}),
    ]
    assert stack(frames).rows() == [(str(2**53), 1.0), (str(2**53 + 1), 1.0), ("1.5", 0.5)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3", None, "NA", "-12"], [3, None, None, -12]),
        (["3", "2.5", "4.0", "1e-05"], [3.0, 2.5, 4.0, 1e-5]),
        (["1.10", "1.25"], [1.1, 1.25]),
        ([str(2**55), "1"], [2**55, 1]),
        *((cells, cells) for cells in (["7", "007"], ["1.1", "1.10"], [str(2**55), "0.5"])),
        *(
            (cells, cells)
            for cells in (["1", "+1"], ["1", "1e3"], ["NA"], ["1", "1,5"], ["1", "a"])
        ),
    ],
)
@pytest.mark.parametrize("rows", [1, 9])
def test_a_column_of_numbers_gets_its_type_unless_that_loses_something(cells, expected, rows):
    frame, common = pl.DataFrame({"mine": cells, "item": "1"}), CommonSchema()
    for block in frame.iter_slices(rows):
        common.add(block, untyped=["mine"])
    typed = conform(frame, common.schema)
    assert (repr(typed["mine"].to_list()), typed["item"][0]) == (repr(expected), "1")


def test_rs_missing_integer_is_null():
    table = pd.DataFrame({"item": np.array([1, -(2**31)], np.int32)})
    assert as_frame(table)["item"].to_list() == [1, None]
