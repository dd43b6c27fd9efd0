import polars as pl
import pytest

from pairscore import PairscoreError
from pairscore.experiments.topic import ntc, votes
from tests.experiments import made_up
from tests.experiments.made_up import STOP, marked, predicate, render

OPENING = [
    (1, [("猫", "noun", 'eq="1"', 'id="1"'), marked("が")]),
    (-1, [predicate("来た", 1), STOP]),
]
END = (-1, [predicate("寝た", 1), STOP])


@pytest.fixture(params=["knp", "ipa"])
def instances_of(request, tmp_path):
    def read(*sentences):
        path = tmp_path / "a.ntc"
        path.write_bytes(render(sentences, request.param).encode("euc_jp"))
        return ntc.find_instances("a", ntc.read_article(path))

    return read


def test_an_instance(instances_of):
    sentence = [
        (2, [("　", "mark"), ("夜", "noun", 'ana_id="1"'), ("は", "topic")]),
        (2, [("「", "mark"), ("子", "noun"), ("猫", "noun", 'eq="1"', 'id="1"'), marked("は")]),
        END,
    ]
    (found,) = instances_of(OPENING, sentence)
    assert (found.item, found.context, found.argument) == ("a:2:6", "猫が来た。", "子猫")
    assert (found.s_ha, found.s_ga) == ("　夜は「子猫は寝た。", "　夜は「子猫が寝た。")
    assert (found.original, found.mentions) == ("TOP", 1)


def test_only_sentences_two_to_four(instances_of):
    found = instances_of(*[OPENING] * 6)
    assert [(i.item, i.mentions) for i in found] == [("a:2:1", 1), ("a:3:1", 2), ("a:4:1", 3)]


@pytest.mark.parametrize(
    "particles",
    [[("に", "case"), marked("は")], [("も", "topic")], [("が", "conjunction")], [("を", "case")]],
)
def test_other_particles_are_no_instance(instances_of, particles):
    assert instances_of(OPENING, [(1, [("猫", "noun", 'id="1"'), *particles]), END]) == []


def test_only_the_last_predicate_counts(instances_of):
    clause = [(1, [("犬", "noun", 'id="2"'), marked("が")]), (2, [predicate("吠えて", 2)])]
    assert instances_of(OPENING, [*clause, END]) == []


def test_of_two_mentions_the_dependent_one_is_the_argument(instances_of):
    sentence = [
        (3, [("猫", "noun", 'id="1"'), marked("は")]),
        (2, [("自分", "noun", 'id="1"'), marked("が")]),
        (3, [predicate("疲れて", 1)]),
        END,
    ]
    assert [found.argument for found in instances_of(OPENING, sentence)] == ["猫"]


@pytest.mark.parametrize("layout", ["knp", "ipa"])
@pytest.mark.parametrize("encoding", ["euc_jp", "utf-8", "utf-8-sig", "cp932", "utf-16"])
def test_votes_find_their_text(tmp_path, layout, encoding):
    places, _ = votes.read_released(made_up.write_votes(tmp_path))
    made_up.write_corpus(tmp_path / "dat/ntc" / layout, layout, encoding)
    joined = ntc.join_votes(tmp_path, places)
    assert joined.instances.select("context", "s_ga", "argument", "mentions").rows() == [
        (made_up.context_of(noun, mentions), f"今朝、{noun}が届いた。", noun, mentions)
        for noun, _, mentions, *_ in made_up.INSTANCES
    ]
    assert joined.instances["item"].equals(places["item"])
    assert (joined.no_file, joined.no_particle, joined.meet_criteria) == (0, 0, 16)


@pytest.mark.parametrize(
    ("old", "new"), [("\n", "\r\n"), ("\n", " \n"), ("EOS\n", "EOS\n\n"), (" ", "\t")]
)
def test_edited_copies_read_the_same(tmp_path, old, new):
    text = render([OPENING, OPENING], "knp")
    (tmp_path / "a.ntc").write_bytes(text.encode())
    (tmp_path / "b.ntc").write_bytes(text.replace(old, new).encode())
    assert ntc.read_article(tmp_path / "b.ntc") == ntc.read_article(tmp_path / "a.ntc")


def test_votes_that_do_not_fit_are_counted(tmp_path):
    places, _ = votes.read_released(made_up.write_votes(tmp_path))
    folder = made_up.write_corpus(tmp_path / "ntc", "knp")
    (folder / "950101-0000.ntc").unlink()
    (folder / "950101-0001.ntc").write_text(render([OPENING] * 3, "knp"), "utf-8")
    (folder / "950101-0002.ntc").write_text(render([OPENING], "knp"), "utf-8")
    joined = ntc.join_votes(folder, places)
    assert (joined.instances.height, joined.no_file, joined.no_particle) == (13, 1, 2)
    with pytest.raises(PairscoreError, match="none of the 16 voted instances"):
        ntc.join_votes(folder, places.with_columns(pl.col("offset") + 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("猫 よみ", "猫", "line 3: a morpheme has 8 columns"),
        ("* 0 1D\n", "", "line 2: a morpheme before any bunsetsu"),
        ("EOS\n#", "#", "line 8: a sentence starts before"),
        ("詞", "x", "not an NTC article"),
    ],
)
def test_a_damaged_article_is_refused(tmp_path, old, new, message):
    (tmp_path / "a.ntc").write_text(render([OPENING] * 2, "knp").replace(old, new), "utf-8")
    with pytest.raises(PairscoreError, match=message):
        ntc.read_article(tmp_path / "a.ntc")
