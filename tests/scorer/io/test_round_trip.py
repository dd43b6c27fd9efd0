"""Every output format gives back what was written, or refuses it beforehand."""

import datetime as dt
import decimal
import gzip
import json
import random
import struct

import polars as pl
import pyarrow.parquet as pq
import pytest

from pairscore import PairscoreError
from pairscore.io import check_writable, read_results, read_table, write_results
from pairscore.io.record import parse_type
from pairscore.io.write import OUTPUT_FORMATS, write_frames
from pairscore.settings import Dialect

PIECES = [
    *(
        "",
        " ",
        "a",
        "NA",
        "null",
        "-1",
        "@",
        "007",
        "1.0",
        "TRUE",
        "=1+1",
        "text",
        "logprob",
        "猫が",
        "😀",
    ),
    *(",", ";", "|", "\t", '"', '""', "'", "\\", "\n", "\r", "\r\n", "\n\n", "A: Hi, Mia.\nB: Oh."),
    *("\0", "\x1b", "\x1f", "\x85", "\u2028", "\ufeff", "\ufdd0", "\ufffd", "\uffff"),
    *("_x000D_", "_x005F_", "x005F_", "_x0041_", "<r>", "</r>", "&amp;", "[", "]", "{", "}"),
]
NAMES = [
    "text",
    "item",
    "a b",
    " a",
    "a,b",
    'a"',
    "a\tb",
    "a\nb",
    "*",
    "^.*$",
    "猫",
    "1",
    "\ufeffa",
]
FLOATS = [0.0, 1.0, 0.1, -1e-300, 1e15, 1e300, float("inf"), float("-inf"), float("nan")]
MOMENT = dt.datetime(2020, 2, 29, 23, 59, 58)


def text(draw):
    return "".join(draw.choices(PIECES, k=draw.randrange(4)))


def number(draw):
    any_bits = struct.unpack("d", draw.randbytes(8))[0]
    return draw.choice([draw.choice(FLOATS), -40 * draw.random(), any_bits])


def maybe(make):
    return lambda draw: None if draw.random() < 0.2 else make(draw)


def several(make):
    return lambda draw: [maybe(make)(draw) for _ in range(draw.randrange(3))]


def span(draw):
    return dt.timedelta(microseconds=draw.choice([0, 1, 10**6, draw.randint(-(10**13), 10**13)]))


def raw(draw):
    return draw.randbytes(draw.randrange(4))


TYPES = [
    *[(pl.String, text)] * 6,
    (pl.Int64, lambda draw: draw.choice([0, -7, 2**53 + 1, -(2**63), 10**15 - 1])),
    (pl.UInt64, lambda draw: draw.choice([3, 2**64 - 1])),
    (pl.Int8, lambda draw: draw.randint(-128, 127)),
    (pl.Float64, number),
    (pl.Float32, number),
    (pl.Boolean, lambda draw: draw.random() < 0.5),
    (pl.Null, lambda draw: None),
    (pl.Binary, raw),
    (pl.Date, lambda draw: (MOMENT + span(draw)).date()),
    (pl.Time, lambda draw: (MOMENT + span(draw)).time()),
    (pl.Datetime("us"), lambda draw: MOMENT + span(draw)),
    (pl.Datetime("ns", "Asia/Tokyo"), lambda draw: MOMENT + span(draw)),
    (pl.Duration("us"), span),
    (pl.Decimal(20, 3), lambda draw: decimal.Decimal(draw.randint(-(10**19), 10**19)) / 1000),
    (pl.Enum(["a", "", '"']), lambda draw: draw.choice(["a", "", '"'])),
    (pl.List(pl.String), several(text)),
    (pl.List(pl.Float64), several(number)),
    (pl.List(pl.List(pl.Int64)), several(several(lambda draw: 2**60 + 1))),
    (pl.List(pl.Struct({"role": pl.String})), several(lambda draw: {"role": text(draw)})),
    (
        pl.Struct({"bytes": pl.Binary, "*": pl.List(pl.Binary), "on": pl.Date}),
        lambda draw: {"bytes": maybe(raw)(draw), "*": several(raw)(draw), "on": MOMENT.date()},
    ),
]


def awkward_table(draw):
    rows, columns = draw.randrange(6), {}
    for name in draw.sample(NAMES, draw.randint(1, 5)):
        dtype, make = draw.choice(TYPES)
        columns[name] = pl.Series([maybe(make)(draw) for _ in range(rows)], dtype=dtype)
    return pl.DataFrame(columns)


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_awkward_tables_come_back(tmp_path, small_blocks, kind, tables=30):
    refused = 0
    for seed in range(tables):
        draw = random.Random(seed)
        table, path = awkward_table(draw), tmp_path / f"{seed}.{kind}"
        if kind == "xlsx":  # as in any result, no row is without a value
            table = table.hstack([pl.Series("status", ["ok"] * table.height, pl.String)])
        try:
            check_writable(table, path)
        except PairscoreError:
            refused += 1
            continue
        frames = list(table.iter_slices(draw.randint(1, 5))) or [table]
        write_frames(frames, path, {"model": (model := text(draw))}, overwrite=False)
        back, provenance = read_results(path)
        assert (back.schema, provenance) == (table.schema, {"model": model}), seed
        assert all(back[name].equals(table[name]) for name in table.columns), seed
    assert refused <= (0 if kind in ("parquet", "arrow") else tables // 2)


DIALOGUE = pl.DataFrame(
    {
        "context": [f"A: Hi, {name}.\nB: Oh, hello." for name in ("Mia", "Tom", "Sue")],
        "text": ["The keys are here."] * 3,
        "logprob": [-1.5, -2.25, -1234.125],
        "status": ["ok"] * 3,
    }
)


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_flags_for_another_table_do_not_touch_a_result(tmp_path, kind):
    write_results(DIALOGUE, path := tmp_path / f"out.{kind}", {})
    flags = Dialect("tsv", "cp932", ";", "literal", "Ratings")
    assert read_results(path, flags)[0].equals(DIALOGUE)


@pytest.mark.parametrize("kind", ["csv", "tsv"])
def test_a_result_is_read_after_losing_its_record_or_being_compressed(tmp_path, kind):
    write_results(DIALOGUE, path := tmp_path / f"out.{kind}", {"model": "m"})
    (packed := tmp_path / f"out.{kind}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert read_results(packed)[1] == {"model": "m"}
    (tmp_path / f"out.{kind}.provenance.json").unlink()
    assert read_results(path)[0].equals(DIALOGUE)
    assert read_table(path, quotes="csv")["context"].equals(DIALOGUE["context"])


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n").encode(),
        lambda t: t.write_csv(decimal_comma=True).encode(),
        lambda t: t.write_csv(separator="\t", decimal_comma=True).encode("utf-16"),
        lambda t: t.write_csv(quote_style="non_numeric").encode("utf-8-sig"),
        lambda t: t.write_csv().encode() + b"\n\n",
        lambda t: (t[:1].write_csv() + t[1:].write_csv()).encode()[:-1],
    ],
    ids=["German Excel", "quoted commas", "Unicode text", "R", "blank lines", "joined"],
)
def test_a_result_that_another_program_saved_again(tmp_path, save, recorded):
    path = tmp_path / "out.csv"
    if recorded:
        write_results(DIALOGUE, path, {})
    path.write_bytes(save(DIALOGUE))
    assert read_results(path)[0].equals(DIALOGUE)


@pytest.mark.parametrize("scores", [("-1,002", "-998"), ("-1,002", "-2,125")])
def test_a_comma_that_may_mark_thousands_is_refused(tmp_path, scores):
    (path := tmp_path / "out.csv").write_text("item;logprob\n1;{}\n2;{}\n".format(*scores))
    with pytest.raises(PairscoreError, match=r"line 2: '-1,002"):
        read_results(path)


@pytest.mark.parametrize(
    "scores", [("-1.002,5", "-2,125"), ("-1,002.5", "-2.125"), ("\u22121\xa0002,5", "-2,125E+00")]
)
def test_numbers_that_show_what_their_marks_mean(tmp_path, scores):
    (path := tmp_path / "out.csv").write_text("item;LogProb\n1;{}\n2;{}\n".format(*scores), "utf-8")
    assert read_results(path)[0]["LogProb"].to_list() == [-1002.5, -2.125]


def test_a_result_that_was_cut_short_is_refused(tmp_path):
    write_results(DIALOGUE, path := tmp_path / "out.csv", {})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(PairscoreError, match=r"out\.csv, line 6: "):
        read_results(path)


@pytest.mark.parametrize(
    ("column", "kind", "message"),
    [
        (pl.Series(["x" * 32_768]), "xlsx", "over 32,767 characters"),
        (pl.Series(["😀" * 16_384]), "xlsx", "over 32,767 characters"),
        (pl.Series([["x" * 32_766]]), "xlsx", "over 32,767 characters"),
        (pl.Series(["_x000D_x000A_"]), "xlsx", "an escape"),
        (pl.Series([object()], dtype=pl.Object), "csv", "of the type Object"),
        (pl.Series([[b"raw"]]), "csv", "write .parquet"),
        (pl.Series([2**100], dtype=pl.Int128), "parquet", "of the type Int128"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_beforehand(tmp_path, column, kind, message):
    table = column.alias("notes").to_frame()
    for attempt in (check_writable, lambda *both: write_results(*both, {})):
        with pytest.raises(PairscoreError, match=message) as caught:
            attempt(table, tmp_path / f"out.{kind}")
        assert "'notes'" in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_the_longest_cell_of_a_workbook(tmp_path):
    table = pl.DataFrame({"text": ["x" * 32_767, "\r" * 32_767, "a _x000D_ b"]})
    write_results(table, tmp_path / "out.xlsx", {})
    assert read_results(tmp_path / "out.xlsx")[0].equals(table)


def test_json_lines_stay_valid_json_around_infinity(tmp_path):
    write_results(pl.DataFrame({"logprob": [-1.5, float("-inf"), None]}), tmp_path / "o.jsonl", {})
    lines = (tmp_path / "o.jsonl").read_text().splitlines()
    assert [json.loads(line)["logprob"] for line in lines] == [-1.5, "-inf", None]


@pytest.mark.parametrize("rows", [1, 3])
def test_parquet_keeps_its_provenance_in_the_schema(tmp_path, rows):
    write_frames(DIALOGUE.iter_slices(rows), tmp_path / "out.parquet", {"model": "m"}, False)
    metadata = pq.read_table(tmp_path / "out.parquet").schema.metadata
    assert json.loads(metadata[b"pairscore"])["model"] == "m"


@pytest.mark.parametrize("written", ["read_csv('x')", "Int64.__class__", "List(", "3", "Future"])
def test_a_recorded_type_is_never_run(written):
    assert parse_type(written) is None


def test_bytes_and_durations_that_earlier_releases_wrote_as_text_are_read(tmp_path):
    (path := tmp_path / "out.csv").write_text('raw,span,both\n00ff,-PT1.5S,"{""a"":[""ff""]}"\n')
    types = {
        "raw": "Binary",
        "span": "Duration(time_unit='us')",
        "both": "Struct({'a': List(Binary)})",
    }
    record = {"result_format": 1, "types": types}
    (tmp_path / "out.csv.provenance.json").write_text(json.dumps(record))
    expected = [(b"\0\xff", dt.timedelta(seconds=-1.5), {"a": [b"\xff"]})]
    assert read_results(path)[0].rows() == expected


def words_of(*lengths):
    texts = [" ".join(f"w{n}" for n in range(length)) for length in lengths]
    rows = [(text, *word) for text in texts for word in enumerate(text.split())]
    return pl.DataFrame(rows, schema=["text", "index", "word"], orient="row")


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_the_words_of_a_long_text_take_linear_room(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("pairscore.io.text.BLOCK", 20_000)
    table = words_of(1500, 3, 400)
    write_frames(table.iter_slices(700), path := tmp_path / f"out.{kind}", {}, False)
    assert path.stat().st_size < 130 * table.height
    assert read_results(path)[0].equals(table)


def test_an_abbreviation_whose_text_is_gone_is_refused(tmp_path):
    write_results(table := words_of(400), path := tmp_path / "out.csv", {})
    pl.read_csv(path)[1:].write_csv(path)
    with pytest.raises(PairscoreError, match=r"moved or deleted.*--plain-csv"):
        read_results(path)
    write_results(table, path, {}, overwrite=True, plain_csv=True)
    assert pl.read_csv(path).equals(table)


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "jsonl"])
def test_a_csv_result_that_was_saved_in_another_format_has_its_whole_texts(tmp_path, kind):
    table = words_of(400).with_columns(text="- " + pl.col("text"))
    write_results(table, tmp_path / "out.csv", {})
    saved, path = pl.read_csv(tmp_path / "out.csv"), tmp_path / f"saved.{kind}"
    {"xlsx": saved.write_excel, "parquet": saved.write_parquet, "jsonl": saved.write_ndjson}[kind](
        path
    )
    (text,) = read_results(path)[0]["text"].unique()
    assert text == ("" if kind == "xlsx" else "'") + table["text"][0]
