"""A table whose columns are not recognised is shown, and nothing is inferred from its cells."""

import pytest

from pairscore import PairscoreError
from tests.scorer.stimuli.reading import scored, stimuli, stimuli_of_files

UNKNOWN = {
    "three_endings.csv": "item,lead,expected,near,far\n1,We waited on the,pier,deck,roof\n",
    "raters.csv": ",first,second,raters\n0,The tall rower left.,The short rower left.,\"['r1']\"\n",
    "question.csv": 'with,without,Question\n"As he ran, it sank.",As he ran it sank.,Did it?\n',
    "regions.csv": "item,condition,intro,comp,object,end\n1,gap,We heard,what,,on the stairs\n",
    "ewok.jsonl": '{"Context1": "Glass.", "Context2": "Rubber.", "Target1": "It breaks."}',
    "no_header.csv": "The hen laid an,egg,office\nThe barber trimmed the,beard,sun\n",
    "no_header.tsv": "True\tthe otter dives\nFalse\tthe otter dive\n",
}


def refusal(folder, name):
    (folder / name).write_text(UNKNOWN[name], encoding="utf-8")
    with pytest.raises(PairscoreError, match="no column 'text'") as caught:
        stimuli_of_files(folder / name)
    return str(caught.value).split("Say where the sentences are")


def test_every_unknown_table_gets_the_same_table_of_layouts(tmp_path):
    shown, advice = zip(*(refusal(tmp_path, name) for name in UNKNOWN), strict=True)
    assert len(set(advice)) == 1 and "--columns" in advice[0] and "--variants" in advice[0]
    assert "'lead': We waited on the\n  'expected': pier\n" in shown[0]
    assert "'raters': ['r1']" in shown[1]
    assert "'egg': beard" in shown[5]


def test_a_table_without_a_header_loses_no_row_under_columns(tmp_path):
    refusal(tmp_path, "no_header.csv")
    result = stimuli_of_files(tmp_path / "no_header.csv", columns="context,a,b", variants="a,b")
    assert scored(result)[:2] == [
        ("a", "The hen laid an", "egg"),
        ("b", "The hen laid an", "office"),
    ]
    assert result.height == 4


def test_a_huge_table_is_shown_briefly():
    with pytest.raises(PairscoreError, match="and 70 more") as caught:
        stimuli({f"c{place}": ["word\x1b " * 1000] for place in range(100)})
    assert len(str(caught.value)) < 4000 and "\x1b" not in str(caught.value)


def test_the_columns_that_are_not_read_are_named_once(tmp_path, caplog):
    caplog.set_level("INFO")
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("item,lead,good,bad,UID\n1,the keys,are,is,agreement\n")
    stimuli_of_files(tmp_path / "a.csv", tmp_path / "b.csv", variants="good,bad")
    assert caplog.messages == [f"{tmp_path / 'a.csv'}: the model does not read 'lead', 'UID'"]
