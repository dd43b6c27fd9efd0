from collections import Counter

import pytest

from pairscore import PairscoreError
from pairscore.experiments import sources
from pairscore.experiments.topic import corpora, instances, knp
from tests.data import public_data

DOCUMENT = """\
# S-ID:d-1-01 括弧削除
* 1D
+ 1D
猫 ねこ 猫 名詞 6 普通名詞 1 * 0 * 0 NIL
と と と 助詞 9 格助詞 1 * 0 * 0 NIL
* -1D
+ -1D <rel type="=≒" target="猫" sid="d-1-01" id="0"/>
動物 どうぶつ 動物 名詞 6 普通名詞 1 * 0 * 0 NIL
　 　 　 特殊 1 空白 6 * 0 * 0 NIL
+ + + 特殊 1 記号 5 * 0 * 0 NIL
。 。 。 特殊 1 句点 1 * 0 * 0 NIL
EOS
# S-ID:d-1-02 括弧始:（ 括弧終:） 括弧位置:1
* -1D
+ -1D <rel type="=" target="猫" sid="d-1-01" id="0"/>
タマ たま タマ 名詞 6 人名 5 * 0 * 0 NIL
EOS
# S-ID:d-2
* 1D
+ 1D
三毛 みけ 三毛 名詞 6 普通名詞 1 * 0 * 0 NIL
+ 2D <rel type="=" target="タマ" sid="d-1-02" id="0"/>
猫 ねこ 猫 名詞 6 普通名詞 1 * 0 * 0 NIL
が が が 助詞 9 格助詞 1 * 0 * 0 NIL
、 、 、 特殊 1 読点 2 * 0 * 0 NIL
* -1D
+ -1D <rel type="ガ" target="猫" sid="d-2" id="1"/>
寝た ねた 寝る 動詞 2 * 0 母音動詞 1 タ形 10 NIL
。 。 。 特殊 1 句点 1 * 0 * 0 NIL
EOS
"""


@pytest.fixture
def document(tmp_path):
    (tmp_path / "d.knp").write_text(DOCUMENT, "utf-8")
    return tmp_path / "d.knp"


def test_a_knp_instance(document):
    sentences = ["猫と動物　+。", "三毛猫が、寝た。"]
    assert knp.plain_sentences(document) == sentences
    assert knp.read_instances(document, "toy") == [
        instances.Instance(
            "d:2:3", "toy", sentences[0], "三毛猫は、寝た。", sentences[1], "三毛猫", "NOM", 1
        )
    ]


def test_a_cut_document_is_refused(document):
    document.write_text(DOCUMENT[:-20], "utf-8")
    with pytest.raises(PairscoreError, match=r"d\.knp.*cut short"):
        knp.read_instances(document, "toy")


def test_the_three_settings(document):
    frame = instances.stimuli(instances.to_frame(knp.read_instances(document, "toy")))
    assert frame.select("setting", "condition", "context", "text").rows() == [
        ("C+S+A", "TOP", "猫と動物　+。", "三毛猫は、寝た。"),
        ("C+S+A", "NOM", "猫と動物　+。", "三毛猫が、寝た。"),
        ("S+A", "TOP", None, "三毛猫は、寝た。"),
        ("S+A", "NOM", None, "三毛猫が、寝た。"),
        ("A", "TOP", None, "三毛猫は"),
        ("A", "NOM", None, "三毛猫が"),
    ]


def test_training_text_leaves_out_evaluated_sentences(tmp_path):
    context, sentence = "昨日は一日中雨が降っていた。はい。", "その町の川はＡ地点であふれた。"
    instance = instances.make_instance("toy", "d", [context, sentence], 4, 5, 0)
    evaluated = corpora.evaluated_sentences([instances.to_frame([instance])])
    clean = ["はい。今日は晴れた。", "その町の川は静かだ。"]
    leaks = ["さて。その町（まち）の川は A地点であふれた。", "昨日は一日中雨が降っていた。寒い。"]
    path, kept, dropped = corpora.write_text([*leaks, "", *clean], evaluated, tmp_path)
    assert (path.read_text("utf-8").splitlines(), kept, dropped) == (clean, 2, 2)
    assert corpora.write_text(clean, set(), tmp_path)[0] == path


def test_a_users_corpus_is_filtered_again_only_when_something_changed(tmp_path, caplog):
    caplog.set_level("INFO", "pairscore")
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("猫が来た。\r\n犬が来た。\r\n", "utf-8-sig")

    def lines(*evaluated):
        path = corpora.write_user_text(corpus, set(evaluated), tmp_path / "cache")[0]
        return path.read_text("utf-8").splitlines()

    assert lines() == lines() == ["猫が来た。", "犬が来た。"]
    assert len(caplog.records) == 1
    assert lines("猫が来た") == ["犬が来た。"]
    corpus.write_text("鳥が来た。", "cp932")
    with pytest.raises(PairscoreError, match="line 1: the corpus must be UTF-8"):
        lines()


def test_wikipedia_gives_the_independently_counted_instances():
    found = corpora.folder_instances([public_data("WikipediaAnnotatedCorpus")])
    assert Counter(found["original"]) == {"TOP": 755, "NOM": 544}
    assert Counter(found["mentions"].clip(0, 2)) == {0: 966, 1: 53, 2: 280}


def test_the_split_holds_out_a_thousand_instances(tmp_path):
    copies = {name: sources.Copy(public_data(name), "", True) for name in corpora.OPEN_CORPORA}
    parts = (corpora.HELD_OUT, corpora.VALIDATION, corpora.TRAINING)
    every = [path for part in parts for _, path in corpora.documents(copies, part)]
    assert len(every) == len(set(every)) == 5127 + 3979

    found = corpora.open_instances(copies, corpora.HELD_OUT, tmp_path)
    assert found.height >= 1000
    paths = {path.stem: path for _, path in corpora.documents(copies, corpora.HELD_OUT)}
    for row in found.iter_rows(named=True):
        text = "".join(knp.plain_sentences(paths[row["item"].split(":")[0]]))
        original = row["s_ha" if row["original"] == "TOP" else "s_ga"]
        assert text.startswith(row["context"] + original)


@pytest.mark.parametrize("end", "。！？．")
def test_any_sentence_end_shows_a_leak(tmp_path, end):
    context, sentence = (
        f"昨日は新しい花瓶を買いに行きました{end}",
        f"その花瓶はとても高かったです{end}",
    )
    instance = instances.make_instance("toy", "d", [context, sentence], 0, 4, 1)
    evaluated = corpora.evaluated_sentences([instances.to_frame([instance])])
    lines = [f"{context}{sentence}また行きます{end}", "別の話です。"]
    assert corpora.write_text(lines, evaluated, tmp_path)[1:] == (1, 1)


def test_two_documents_of_one_name_are_refused_unless_they_are_copies(document):
    (other := document.parent / "more" / document.name).parent.mkdir()
    other.write_text(DOCUMENT, "utf-8")
    assert len(corpora.folder_instances([document.parent])) == 1
    other.write_text(DOCUMENT.replace("猫", "犬"), "utf-8")
    with pytest.raises(PairscoreError, match="rename one"):
        corpora.folder_instances([document.parent])
