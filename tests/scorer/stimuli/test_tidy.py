"""Cells are read as their author meant them or get a status, unless `verbatim` is given."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from pairscore import Scorer
from tests.scorer.stimuli.reading import regions, stimuli, stimuli_of_files
from tests.tiny import Reference, save_model


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model)


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


def test_missing_cells_as_r_writes_them(tmp_path):
    def read(content, **options):
        (tmp_path / "a.csv").write_text(content)
        return stimuli_of_files(tmp_path / "a.csv", **options)

    by_region = '"noun","who","verb"\n"The guest",NA,"served soup"\n'
    assert regions(read(by_region, regions="noun,who,verb")) == ["The guest", "", "served soup"]
    assert regions(read(by_region, regions="noun,who,verb", verbatim=True))[1] == "NA"
    found = read('"context","text"\nNA,"Owls hunt."\n"NA is","a value."\n')
    assert found["_context"].to_list() == found["context"].to_list() == [None, "NA is"]
    pair = read('"sentence_good","sentence_bad"\n"Owls hunt.",NA\n')
    assert pair.select("text", "_status").rows() == [("Owls hunt.", None), (None, "missing text")]


SPACES = st.text(" \xa0\u3000\t", max_size=2)
PART = st.sampled_from(["the cat", "sleeps.", ",", "猫が", "l'", "?"])


@settings(max_examples=20)
@given(
    rows=st.lists(st.tuples(PART | st.none(), PART, PART, *[SPACES] * 4), min_size=1, max_size=6),
    level=st.sampled_from(["sentence", "region", "word", "token"]),
    layout=st.sampled_from(["columns", "list", "marker"]),
)
def test_spaces_at_a_sentences_ends_change_no_score(scorer, rows, level, layout):
    def scores(rows):
        table = pl.DataFrame(
            [(context and w + context + x, y + a, b + z) for context, a, b, w, x, y, z in rows],
            dict.fromkeys(["context", "a", "b"], pl.String),
            orient="row",
        )
        options = {"columns": {"regions": "a,b"}, "marker": {"region_marker": "/"}}.get(layout, {})
        if layout == "list":
            table = table.select("context", regions=pl.concat_list("a", "b"))
        if layout == "marker":
            table = table.select("context", text=pl.concat_str("a", "b", separator="/"))
        return scorer.score(table, level=level, **options).drop("a", "b", "regions", strict=False)

    assert scores(rows).equals(scores([(*row[:3], "", "", "", "") for row in rows]))


def test_a_plain_sentence_loses_its_outer_spaces_unless_verbatim(scorer, reference):
    texts = ["the cat. ", " the cat.", "the cat.\n"]
    found = scorer.score(texts)
    assert found["text"].to_list() == ["the cat."] * 3
    assert found["logprob"].to_list() == approx([reference.score("the cat.")] * 3, abs=1e-4)
    as_written = scorer.score(texts, verbatim=True)["logprob"].to_list()
    assert as_written == approx(list(map(reference.score, texts)), abs=1e-4)


def test_the_spaces_that_an_empty_separator_relies_on_stay():
    table = {"context": [" the ", "the", None], "text": ["cat ", " cat", " cat"]}
    found = stimuli(table, "").select("_context", "_text").rows()
    assert found == [("the ", "cat"), ("the", " cat"), (None, "cat")]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("the\xa0cat,\xa0a\xa0b\xa05", "the cat, a b 5"),
        ("«\xa0Oui\xa0?\xa0» 10\xa0000", "«\xa0Oui\xa0?\xa0» 10\xa0000"),
        ("\ufeffthe\u200b ca\xadt", "the cat"),
        ("cafe\u0301 か\u3099", "café が"),
        ("แมว\u200bนอน", "แมว\u200bนอน"),
        ("a\r\nb", "a\nb"),
    ],
)
def test_what_nobody_sees_is_read_as_it_looks(written, meant):
    table = {"context": [written], "a": [written], "b": [["x", written]]}
    found = stimuli(table, variants="a,b")
    assert (found["_context"][0], found["text"][0], regions(found, 1)[1]) == (meant,) * 3
    assert stimuli(table, variants="a,b", verbatim=True)["text"][0] == written


@pytest.mark.parametrize(
    ("context", "text", "cause"),
    [
        (None, "because the _ was small.", "its text has a blank: name the columns that fill it"),
        (None, "猫__寝た。", "its text has a blank"),
        (None, "고양이_ 잤다.", "its text has a blank"),
        (None, "It is [MASK].", "its text has a blank"),
        (None, "a\x0bb", "it has a control character"),
        (None, '["the", "cat"]', "it looks like a list"),
        (None, "#N/A", "a cell looks like a missing value"),
        ("nan", "the cat", "a cell looks like a missing value"),
        ("Hi. <eos>", "the cat", "its context has <eos>"),
        (None, "Hi. <eos> the cat <eos>", "its text goes on after <eos>"),
        ("Fill the _ in:", "my_file [sic] None", "ok"),
    ],
)
def test_a_doubtful_row_gets_a_status_unless_verbatim(scorer, context, text, cause):
    table = {"context": [context, None], "text": [text, "x"]}
    status = scorer.score(table)["status"]
    assert status[0].startswith(cause) and status[1] == "ok"
    assert scorer.score(table, verbatim=True)["status"].to_list() == ["ok", "ok"]


@pytest.mark.parametrize("eos", [False, True])
def test_a_final_eos_is_the_end_token(scorer, reference, eos):
    found = scorer.score(["the cat. <eos>", "the cat.<EOS> "], eos=eos)["logprob"]
    assert found.to_list() == approx([reference.score("the cat.</s>")] * 2, abs=1e-4)
    units = [reference.score("the"), reference.score("</s>", "the")]
    for level in ("word", "region", "token"):
        found = scorer.score([{"regions": ["the", "<eos>"]}], level=level, eos=eos)
        assert found["logprob"].to_list() == approx(units, abs=1e-4)
        assert found[level][1].strip() == "<eos>" and not found["crosses_boundary"].any()
    alone = scorer.score({"context": ["the"], "text": ["<eos>"]}, eos=eos)
    assert alone["logprob"].item() == approx(units[1], abs=1e-4)


def test_a_final_eos_is_one_word_of_a_japanese_text(scorer, reference):
    pytest.importorskip("unidic_lite")
    found = scorer.score(["猫は寝た。<eos>", "猫は"], level="word")
    assert found["word"].to_list() == ["猫", "は", "寝", "た", "。", "<eos>", "猫", "は"]
    assert found["logprob"][5] == approx(reference.score("</s>", "猫は寝た。"), abs=1e-4)


def test_eos_is_five_characters_when_verbatim_and_nothing_to_a_masked_lm(
    scorer, reference, tmp_path
):
    found = scorer.score(["the <eos>"], verbatim=True)["logprob"].item()
    assert found == approx(reference.score("the <eos>"), abs=1e-4)
    marked, plain = Scorer(save_model("bert", tmp_path)).score(["the cat <eos>", "the cat"])[
        "logprob"
    ]
    assert marked == approx(plain)
