import contextlib
import gzip
import io
import json
import tarfile
import zipfile

import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.io import archive, read_results, read_table, write_results
from pairscore.io.read import open_inputs
from pairscore.io.results import read_each_result
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.headers import header_hint
from pairscore.suites import reading

ANTS = b'{"sentence_good":"Ants dig.","sentence_bad":"Ants digs."}\n'
OWLS = b"sentence_good,sentence_bad\nOwls hoot.,Owls hoots.\n"
BENCHMARK = {
    "set/data/owls.csv.gz": gzip.compress(OWLS),
    "set/data/ants.jsonl": ANTS,
    "set/README.md": b"# A benchmark\n",
    "set/LICENSE.txt": b"Free to use.\n",
    "set/info.json": b'{\n "name": "set"\n}\n',
    "set/empty.csv": b"",
    "__MACOSX/set/data/._ants.jsonl": b"\0\5\x16\7",
}


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as made:
            for name, content in members.items():
                made.writestr(name, content)
        return path
    compression = {".tar": "", ".tgz": "gz", "": "gz"}.get(path.suffix, path.suffix[1:])
    with tarfile.open(path, f"w:{compression}") as made:
        for name, content in members.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(content)
            made.addfile(entry, io.BytesIO(content))
    return path


def members(path):
    with open_inputs(path, Dialect(), header_hint(Layout())) as sources:
        return [source.member for source in sources]


@pytest.mark.parametrize(
    "name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz", "a"]
)
def test_the_tables_of_a_benchmark_are_read_and_named(tmp_path, caplog, name):
    path = pack(tmp_path / name, BENCHMARK)
    assert read_table(path, hint=header_hint(Layout())).rows() == [
        ("Ants dig.", "Ants digs.", f"{path}/set/data/ants.jsonl"),
        ("Owls hoot.", "Owls hoots.", f"{path}/set/data/owls.csv.gz"),
    ]
    (notice,) = caplog.messages
    assert "4 file(s)" in notice and "set/README.md" in notice


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("set/data/*.jsonl", ["set/data/ants.jsonl"]),
        ("*/data", ["set/data/ants.jsonl", "set/data/owls.csv.gz"]),
        ("set/*.txt", ["set/LICENSE.txt"]),
        ("set/README.md", ["set/README.md"]),
    ],
)
def test_members_can_be_named(tmp_path, pattern, expected):
    assert members(pack(tmp_path / "a.zip", BENCHMARK) / pattern) == expected


def test_plain_text_is_read_where_no_member_has_sentence_columns(tmp_path):
    files = {"README.txt": b"About.\n", "b.txt": b"Bees hum.\n", "a.txt": b"Ants dig.\n"}
    assert members(pack(tmp_path / "a.zip", files)) == ["a.txt", "b.txt"]


def test_no_member_is_written_under_its_own_name_and_no_link_is_followed(tmp_path, monkeypatch):
    (scratch := tmp_path / "deep" / "tmp").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    (tmp_path / "other.csv").write_bytes(OWLS)
    path = pack(tmp_path / "a.tar", {"../../ants.jsonl": ANTS})
    with tarfile.open(path, "a") as made:
        link = tarfile.TarInfo("link.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "other.csv")
        made.addfile(link)
    assert members(path / "*/*/*.jsonl") == ["../../ants.jsonl"]
    with pytest.raises(PairscoreError, match=r"link\.csv is a link"):
        members(path)
    assert not list(tmp_path.rglob("*.jsonl")) and not list(scratch.iterdir())


def test_results_in_an_archive_keep_their_provenance(tmp_path):
    scores = pl.DataFrame({"text": ["A: Hi,\nB: Oh,"], "rating": [3], "logprob": [-1.5]})
    for name in ("one.tsv", "two.xlsx"):
        write_results(scores, tmp_path / name, {"model": name})
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    path = pack(tmp_path / "a.zip", files)
    results = read_each_result(path)
    assert [result.provenance for result in results] == [
        {"model": "one.tsv"},
        {"model": "two.xlsx"},
    ]
    assert all(result.frame.equals(scores) for result in results)
    assert read_results(path / "one.tsv")[1] == {"model": "one.tsv"}
    with pytest.raises(PairscoreError, match=r"holds 2 tables; name one, as in .*a.zip/one.tsv"):
        read_results(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_an_archive_that_was_cut_short_is_refused(tmp_path, name):
    path = pack(tmp_path / name, {"a.jsonl": ANTS, "b.csv": OWLS})
    # The plain tar is cut between its two members, where it looks whole.
    path.write_bytes(path.read_bytes()[: 1024 if name == "a.tar" else -6])
    with pytest.raises(PairscoreError, match=f"{name} is damaged or cut short"):
        members(path)


def test_what_cannot_be_read_is_named(tmp_path):
    path = pack(tmp_path / "a.zip", {"a.jsonl": ANTS, "b.parquet": b"cut", "run.py": b""})
    with pytest.raises(
        PairscoreError, match=r"a.zip/b.parquet is not a readable.*name the members"
    ):
        members(path)
    with pytest.raises(PairscoreError, match=r"no table that matches '\*.csv'"):
        members(path / "*.csv")
    with pytest.raises(PairscoreError, match=r"has no table. It holds run.py"):
        members(pack(tmp_path / "b.zip", {"run.py": b""}))
    (tmp_path / "a.7z").write_bytes(b"7z\xbc\xaf\x27\x1c\0\4")
    with pytest.raises(PairscoreError, match="is a 7z archive"):
        members(tmp_path / "a.7z")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_TABLES", 2), ("MAX_BYTES", 2 * len(ANTS))]
)
def test_limits(tmp_path, monkeypatch, name, limit, value):
    path = pack(
        tmp_path / name,
        {"a.jsonl": ANTS, "b.jsonl": ANTS.replace(b"Ants", b"Bees"), "run.py": b"pass"},
    )
    monkeypatch.setattr(archive, limit, value)
    assert len(members(path)) == 2
    monkeypatch.setattr(archive, limit, value - 1)
    with pytest.raises(PairscoreError, match="which is the limit"):
        members(path)


def test_the_suites_in_an_archive(tmp_path, caplog, monkeypatch):
    regions = [{"region_number": 1, "content": "Owls hunt."}]
    items = [{"item_number": 1, "conditions": [{"condition_name": "a", "regions": regions}]}]
    suites = {
        f"json/{name}.json": json.dumps(
            {"meta": {"name": name}, "items": items, "predictions": ["(1;%a%) > 0"]}
        ).encode()
        for name in ("one", "two")
    }
    path = pack(tmp_path / "a.tar.xz", suites | {"info.json": b"{}", "results.csv": OWLS})
    assert [suite.name for suite in reading.read_each_suite(path, False)] == ["one", "two"]
    assert "skipped: info.json, results.csv" in caplog.text
    monkeypatch.setattr(reading, "MAX_BYTES", len(suites["json/two.json"]))
    assert reading.read_each_suite(path / "json/two.json", False)[0].name == "two"
    monkeypatch.setattr(reading, "MAX_BYTES", reading.MAX_BYTES - 1)
    with pytest.raises(PairscoreError, match="the limit for a suite"):
        reading.read_each_suite(path / "json/two.json", False)


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("other", "content", "message"),
    [
        ("b.csv", OWLS.replace(b"_bad", b"_bda"), r"b.csv lacks the columns .*a.zip/a.csv'"),
        ("old/b.tsv", b"paradigm\tn\nants\t1\n", r"old/b.tsv lacks the columns .*a.zip/\*.csv'"),
        ("b.txt", b"Bees hum.\n", "b.txt lacks the columns"),
        ("json/a.jsonl", ANTS, r"a.jsonl repeats the table a.csv.*a.zip/\*.csv'"),
        ("b (copy).csv", OWLS, r"b \(copy\).csv repeats the table a.csv"),
        ("a.csv", OWLS * 2, "a.csv is in the archive twice"),
        ("b.xls", b"\xd0\xcf\x11\xe0", "b.xls: save this workbook"),
    ],
)
def test_no_table_is_skipped_or_counted_twice(tmp_path, other, content, message):
    with zipfile.ZipFile(path := pack(tmp_path / "a.zip", {"a.csv": OWLS}), "a") as made:
        made.writestr(other, content)
    with pytest.raises(PairscoreError, match=message):
        members(path)


def test_no_damaged_byte_of_a_zips_directory_loses_a_member(tmp_path):
    whole = pack(path := tmp_path / "a.zip", {"a.jsonl": ANTS, "b.csv": OWLS}).read_bytes()
    for at in range(whole.index(b"PK\x01\x02"), len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        with contextlib.suppress(PairscoreError):
            assert members(path) == ["a.jsonl", "b.csv"], at
