import csv
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.io import read_table
from pairscore.io.block import MAX_COLUMNS, MAX_ROW
from pairscore.settings import Layout

CLEAN = 'item,text\n007,"Owls, sadly, hunt."\n8,NA\n'
ROWS = [("007", "Owls, sadly, hunt."), ("8", "NA")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        "item;text\n007;Owls, sadly, hunt.\n8;NA\n",
        "sep=;\nitem;text\n007;Owls, sadly, hunt.\n8;NA\n",
        "item\ttext\n007\tOwls, sadly, hunt.\n8\tNA\n",
        'item, text\n007, "Owls, sadly, hunt."\n8, NA\n',
        ' item ,text \n007,"Owls, sadly, hunt."\n8,NA\n',
        'item,text,\n007,"Owls, sadly, hunt.",\n8,NA\n,,\n',
        '\nitem,text\n\n007,"Owls, sadly, hunt."\n  \n,\n8,NA\n\n',
        "Stimuli, second draft\n\n" + CLEAN,
        ",Sentence\n" + CLEAN,
        '\ufeffitem,text\n007,"Owls, sadly, hunt."\n\ufeffitem,text\n8,NA\n',
    ],
)
def test_each_form_reads_as_the_clean_file(read, content):
    frame = read(content)
    assert frame.columns == ["item", "text", "line", "fault"]
    assert frame.select("item", "text").rows() == ROWS
    assert frame["fault"].null_count() == 2


def test_text_stays_text(read):
    cells = ["NA", "null", "1.0", "007", "nan", "TRUE", "1e3", "#N/A", "=1+1", " a "]
    assert read("item,text\n" + "".join(f"1,{c}\n" for c in cells))["text"].to_list() == cells


def test_in_a_single_column_commas_are_text(read):
    frame = read('text\nOwls, sadly, hunt.\n"Yes, they do."\n""\n')
    assert frame["text"].to_list() == ["Owls, sadly, hunt.", "Yes, they do.", None]


def test_the_header_is_the_row_with_the_columns_asked_for(read):
    frame = read("Exported;today\nA;B\nx;y\n", layout=Layout(variants=("a", "b")))
    assert frame.rows() == [("x", "y", 3, None)]


def test_any_table_is_read_without_knowing_its_columns(tmp_path):
    (tmp_path / "r.csv").write_text("Ratings\n\n;id;mean;mean\n0;007;1,5;2\n1;8;2,5;\n")
    frame = read_table(tmp_path / "r.csv")
    assert frame.columns == ["column_1", "id", "mean", "mean_4"]
    assert frame.rows() == [("0", "007", "1,5", "2"), ("1", "8", "2,5", None)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Go," she said.', 'He said "no".', '"Open', "x", 'shut"'], None),
        (['He said "no".', "Plain."], None),
        (['"""Go,"" she said."', '"Go, now."'], ['"Go," she said.', "Go, now."]),
        (['"Two\nlines."', '""'], ["Two\nlines.", None]),
    ],
)
@pytest.mark.parametrize("padding", [0, 12])
def test_tsv_quotes_are_judged_from_the_whole_file(read, small_blocks, cells, expected, padding):
    content = "item\ttext\n" + "".join(f"1\t{cell}\n" for cell in ["Plain."] * padding + cells)
    frame = read(content, "in.tsv")
    assert frame["text"].to_list()[padding:] == (expected or cells)
    assert frame["fault"].null_count() == frame.height


def test_ambiguous_tsv_quotes_name_the_flag(read):
    content = 'item\ttext\n1\tPlain.\n2\t"Go, now."\n'
    with pytest.raises(PairscoreError, match=r"line 3.*--quotes"):
        read(content, "in.tsv")
    assert read(content, "in.tsv", quotes="csv")["text"][1] == "Go, now."
    assert read(content, "in.tsv", quotes="literal")["text"][1] == '"Go, now."'


@pytest.mark.parametrize("blocks", ["small", "large"])
def test_a_malformed_line_costs_one_row(read, request, blocks):
    if blocks == "small":
        request.getfixturevalue("small_blocks")
    lines = ["1,a,fine", '2,a,"never closed', "3,a,fine", '4,a,closes"', '5,a,"two', 'lines"']
    lines += ["6,a,one,more", "7,short", '8,a,"ends" early', '9,a,"open to the end', "10,a,fine"]
    frame = read("\n".join(["item,condition,text", *lines]))
    assert frame["item"].to_list() == [str(n) for n in range(1, 11)]
    assert frame.drop_nulls("fault")["line"].to_list() == [3, 5, 8, 9, 10, 11]
    assert frame["text"][4] == "two\nlines"
    assert frame["fault"][5] == "malformed row: 4 fields where the header has 3"


cell = st.text('ab ,;"\t猫', max_size=6).map(lambda text: f"x{text}") | st.just('"q",\nr')


@settings(max_examples=25)
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(read, small_blocks, rows, delimiter):
    written = io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([("item", "text"), *rows])
    assert read(written.getvalue(), quotes="csv").select("item", "text").rows() == rows


def test_limits_on_a_row(read):
    with pytest.raises(PairscoreError, match="line 3: a row is over the limit"):
        read("text\na\n" + "x" * (2 * MAX_ROW))
    with pytest.raises(PairscoreError, match="over 2,000 columns"):
        read("text," + ",".join(f"c{n}" for n in range(MAX_COLUMNS)) + "\n")


def test_a_dialogue_in_one_cell_is_one_row(read):
    dialogue = "A: Well, did he come?\nB: No, he did not."
    frame = read(f'item,context,text\n1,"{dialogue}",She was sad.\n')
    assert frame.rows() == [("1", dialogue, "She was sad.", 2, None)]


def test_the_quotes_flag_settles_a_cell_that_looks_like_rows(read):
    content = 'item,context,text\n1,"a,b\nc,d",e\n'
    assert read(content)["fault"][0] is not None
    assert read(content, quotes="csv").rows() == [("1", "a,b\nc,d", "e", 2, None)]


def test_a_comma_that_moves_an_empty_last_column_is_a_fault(read):
    frame = read("item,text,note\n1,When she left, he cried.,\n2,He cried.,\n")
    assert frame["fault"].to_list() == ["malformed row: 4 fields where the header has 3", None]


@pytest.mark.parametrize("header", ["item,stimulus,type", "id,sentence,task"])
def test_a_row_of_data_is_never_the_header(read, header):
    frame = read(f"{header}\n1,Dogs bark.,filler\n2,Cats purr.,sentence\n3,context,sentence\n")
    assert (frame.columns[:3], frame.height) == (header.split(","), 3)


def test_a_header_of_two_rows_keeps_its_context(read):
    frame = read("item,context,Pair,\n,,s_ha,s_ga\n7,雨だ。,猫は,猫が\n")
    assert frame.columns[:4] == ["item", "context", "s_ha", "s_ga"]


@pytest.mark.parametrize("header", ["item no,sentence", "id, sentence", "Draft\n番号,sentence"])
def test_a_comma_separated_txt_is_a_table(read, header):
    assert read(f"{header}\n1,Owls hunt.\n", "in.txt")["sentence"].to_list() == ["Owls hunt."]


@pytest.mark.parametrize(
    "content",
    [
        'item,text\n1,"Stop it he said.\n2,She said go"\n3,A cat.\n',
        'text\n"Stop it, he said.\nShe said go"\nA cat.\n',
    ],
)
def test_two_rows_between_stray_quotes_get_a_status(read, content):
    assert read(content)["fault"].to_list() == ["unbalanced quotation marks: see --quotes"] * 2 + [
        None
    ]
    assert read(content, quotes="literal")["text"][1] == 'She said go"'
    assert read(content, quotes="csv").height == 2


def test_a_title_of_two_lines(read):
    frame = read('"Mean\nrating",text\n3,Owls hunt.\n')
    assert frame.rows() == [("3", "Owls hunt.", 3, None)]


@pytest.mark.parametrize(("name", "mark"), [("in.txt", " "), ("in.tsv", "\t")])
def test_the_row_names_of_rs_write_table(read, name, mark):
    rows = [['"item"', '"text"'], ['"1"', "7", '"Owls, sadly, hunt."'], ['"2"', "8", '"Yes."']]
    frame = read("".join(mark.join(row) + "\n" for row in rows), name)
    assert frame.select("item", "text").rows() == [("7", "Owls, sadly, hunt."), ("8", "Yes.")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.txt", "True\tOwls, sadly, hunt.\nFalse\tYes.\n"),
        ("in.csv", 'True,"Owls, sadly, hunt."\nFalse,Yes.\n'),
        ("in.csv", "True;Owls, sadly, hunt.\nFalse;Yes.\n"),
    ],
)
def test_names_for_a_table_without_a_header(read, name, content):
    frame = read(content, name, Layout(columns=("condition", "text")))
    assert frame.rows() == [("True", "Owls, sadly, hunt.", 1, None), ("False", "Yes.", 2, None)]
    with pytest.raises(PairscoreError, match="--columns names 4 column"):
        read(content, name, Layout(columns=("a", "b", "c", "text")))


def test_one_name_leaves_commas_in_the_sentences(read):
    frame = read("Owls, sadly, hunt.\n", "in.txt", Layout(columns=("sentence",)))
    assert frame["sentence"].to_list() == ["Owls, sadly, hunt."]


def test_names_for_a_table_that_has_its_own(read):
    with pytest.raises(PairscoreError, match="begins with a header"):
        read("id,sentence\n1,a\n", layout=Layout(columns=("item", "text")))
    assert read("sentence,Owls hunt.\n", layout=Layout(columns=("item", "text"))).height == 1
    with pytest.raises(PairscoreError, match="--columns does not apply"):
        read('{"text": "a"}', "in.jsonl", Layout(columns=("text",)))


def test_a_delimiter_beyond_ascii(read):
    frame = read('item、text\n1、"猫、犬"\n', delimiter="、")
    assert frame.rows() == [("1", "猫、犬", 2, None)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("items.txt", "plain;1;The otter slid.\nodd;1;The bank slid.\n"),
        ("items.txt", "good,Owls hunt.\nbad,Owls hunts.\n"),
        ("tree.conllu", "# text = Moss grows.\n1\tMoss\t_\t2\n2\tgrows\t_\t0\n\n"),
    ],
)
def test_labels_are_never_scored_as_part_of_a_sentence(read, name, content):
    with pytest.raises(PairscoreError, match=r"has no header.*--columns"):
        read(content, name)
    assert read(content, name, format="txt")["text"][0] == content.splitlines()[0]


def test_any_lines_give_the_same_rows_in_blocks_of_any_size(read, monkeypatch):
    pieces = ["a", "猫", ",", ",", '"', '""', "\n", "\n", " "]
    for seed in range(25):
        content = "item,text\n" + "".join(random.Random(seed).choices(pieces, k=40))
        monkeypatch.setattr("pairscore.io.text.BLOCK", 1000)
        whole = read(content, delimiter=",")
        monkeypatch.setattr("pairscore.io.text.BLOCK", 9)
        assert read(content, delimiter=",").equals(whole), seed
        lines = content.split("\n")
        for item, text, line, _ in whole.filter(whole["fault"].is_null()).rows():
            expected = next(csv.reader((f"{each}\n" for each in lines[line - 1 :]), strict=True))
            assert [item or "", text or ""] == expected[:2], seed
