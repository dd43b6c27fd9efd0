import re

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore.stimuli.join import join_lists, separators


def between(left, right, separator=None):
    return separators(pl.Series([left]), pl.Series([right]), separator)[0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("It rained.", "We left."),
        ("about", ".5 metres"),
        ("He said", '"go"'),
        ("He said", "(quietly)"),
        ("Er sagte", "»Hallo«."),
        ("the", "’90s were"),
        ("the boys'", "ball"),
        ("He said 'go'", "and left."),
        ('He said "go"', "and left."),
        ('a 5"', "nail"),
        ("„Hallo“", "sagte sie."),
        ("« Tu viens ? »", "dit-elle."),
        ("She said", '"'),
        ("Get", "'em"),
        ("rock 'n'", "roll"),
        ("can't'", "and left."),
        ("He said ‘that’s all’", "and left."),
        ("Warenankauf und", "-verkauf"),
        ("Il entra.", "-Bonjour"),
        ("He called it", "'a mess'"),
        ("It cost 5€", "10 years ago."),
        ("It was", "-5 outside."),
        ("비가 왔다.", "우리는 떠났다."),
        ("The word is 猫.", "It means cat."),
    ],
)
def test_one_space(left, right):
    assert between(left, right) == " "


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("It rained. ", "We left."),
        ("It rained.", "\nWe left."),
        ("While Mia ate", ","),
        ("Mia", "'s soup"),
        ("Mia", "’s soup"),
        ("did", "n't go."),
        ("je bois de l'", "eau"),
        ("La voisine dit qu’", "elle"),
        ("Ho visto un'", "amica"),
        ("Il a dit 'oui' jusqu'à l'", "aube"),
        ("Que dira", "-t-il"),
        ("Yarın Ankara", "'ya gidiyorum."),
        ("Ana preguntó: ¿", "Vienes?"),
        ("Sie sagte: „", "Hallo“"),
        ('She said, "', 'Hello."'),
        ("She said, “", "Hello.”"),
        ('She said "hello', '"'),
        ("It costs $", "5"),
        ("They met (", "briefly)"),
        ("go", "”, he said"),
        ("猫が", "鳴いた。"),
        ("DVD", "を借りた。"),
        ("雨だった。", "DVDを借りた。"),
        ("コーヒー", "2杯"),
        ("雨です!", "3月に"),
        ("ｶﾞｽ", "ﾓﾚ"),
        ("ฝน", "ตก"),
        ("", "a"),
        ("a", None),
    ],
)
def test_nothing(left, right):
    assert between(left, right) == ""


def test_a_given_separator_overrides_the_rule_but_needs_two_sides():
    assert between("猫が", ",", "\n") == "\n"
    assert between("a", "b", "") == ""
    assert between(None, "b", "\n") == ""


@pytest.mark.parametrize(
    "text", ['She said "Hello" and "Bye".', "Sie rief „Hallo“ und ging.", "He said “go” (twice)."]
)
def test_marks_that_stand_alone_open_and_close_in_turn(text):
    words = re.findall(r"\w+|\S", text)
    assert join_lists(pl.Series([['"', "open"], words]), None)["text"][1] == text


pieces = st.none() | st.text("ab ,猫𩸽😀", max_size=3)


@given(
    st.lists(st.none() | st.lists(pieces, max_size=4), max_size=5), st.sampled_from([None, "--"])
)
def test_lists_join_as_a_plain_loop_does(rows, separator):
    expected = []
    for row in rows:
        text, last, starts, ends = "", None, [], []
        for piece in row or ():
            if piece:
                text, last = text + between(last, piece, separator), piece
            starts.append(len(text))
            text += piece or ""
            ends.append(len(text))
        expected.append((text, starts, ends) if row else (None, None, None))
    assert join_lists(pl.Series(rows, dtype=pl.List(pl.String)), separator).rows() == expected
