"""Made-up articles in NTC's format, with made-up votes. NTC itself is licensed."""

import csv
import json

from click.testing import CliRunner

from pairscore.cli import main

BOTH = "どちらでも良い（この文では判断できない）"
# Tags as (JUMAN's two columns, IPA's one).
TAGS = {
    "noun": ("名詞 普通名詞", "名詞-一般"),
    "verb": ("動詞 *", "動詞-自立"),
    "case": ("助詞 格助詞", "助詞-格助詞-一般"),
    "topic": ("助詞 副助詞", "助詞-係助詞"),
    "conjunction": ("助詞 接続助詞", "助詞-接続助詞"),
    "mark": ("特殊 句点", "記号-句点"),
}
STOP = ("。", "mark")
# Noun, original particle, earlier mentions, and (は, both, が) votes with and without context.
INSTANCES = [
    ("花瓶", "は", 1, (4, 0, 0), (0, 0, 4)),
    ("手紙", "は", 2, (4, 0, 0), (1, 0, 3)),
    ("荷物", "は", 1, (3, 1, 0), (1, 1, 2)),
    ("時計", "が", 0, (4, 0, 1), (1, 0, 4)),
    ("机", "が", 0, (0, 0, 4), (4, 0, 0)),
    ("新聞", "が", 0, (1, 0, 3), (3, 1, 0)),
    ("自転車", "が", 1, (0, 1, 3), (2, 0, 2)),
    ("野菜", "は", 0, (1, 0, 4), (4, 0, 1)),
    ("写真", "は", 3, (4, 0, 0), (4, 0, 0)),
    ("切符", "は", 0, (3, 0, 1), (3, 0, 1)),
    ("辞書", "は", 0, (2, 0, 2), (2, 0, 2)),
    ("帽子", "は", 1, (5, 1, 0), (5, 1, 0)),
    ("傘", "が", 0, (0, 0, 4), (0, 0, 4)),
    ("地図", "が", 0, (1, 0, 3), (1, 0, 3)),
    ("果物", "が", 0, (0, 2, 2), (0, 2, 2)),
    ("鍵", "が", 0, (3, 0, 1), (3, 0, 1)),
]


def render(sentences, layout):
    """Sentences are lists of (head, morphemes); a morpheme is (surface, tag, *attributes)."""
    lines = []
    for number, sentence in enumerate(sentences, 1):
        lines.append(f"# S-ID:950101001-{number:03} KNP:96/10/27 MOD:2005/03/08")
        for index, (head, morphemes) in enumerate(sentence):
            lines.append(f"* {index} {head}D")
            for surface, tag, *attributes in morphemes:
                juman, ipa = TAGS[tag]
                if layout == "knp":
                    lines.append(f"{surface} よみ * {juman} * * {'/'.join(attributes) or '_'}")
                else:
                    columns = (surface, "ヨミ", surface, ipa, "_", "_", "O")
                    lines.append("\t".join((*columns, " ".join(attributes) or "_")))
        lines.append("EOS")
    return "\n".join(lines) + "\n"


def marked(particle):
    return (particle, "topic" if particle == "は" else "case")


def predicate(surface, ga):
    return (surface, "verb", 'alt="causative/passive"', f'ga="{ga}"', 'type="pred"')


def context_of(noun, mentions):
    return "".join(f"{noun}を見た。" for _ in range(mentions)) or "雨を見た。"


def article(noun, particle, mentions):
    seen = [(noun, "noun", 'eq="7"')] * mentions or [("雨", "noun", 'eq="3"')]
    context = [[(1, [m, ("を", "case")]), (-1, [predicate("見た", "exo1"), STOP])] for m in seen]
    target = [
        (2, [("今朝", "noun"), ("、", "mark")]),
        (2, [(noun, "noun", 'eq="7"', 'id="1"'), marked(particle)]),
        (-1, [predicate("届いた", 1), STOP]),
    ]
    return [*context, target]


def write_corpus(folder, layout, encoding="euc_jp"):
    folder.mkdir(parents=True, exist_ok=True)
    for i, (noun, particle, mentions, *_) in enumerate(INSTANCES):
        text = render(article(noun, particle, mentions), layout)
        (folder / f"950101-{i:04}.ntc").write_bytes(text.encode(encoding))
    return folder


def write_votes(data_folder):
    def labels(top, both, nom):
        return ["は"] * top + [BOTH] * both + ["が"] * nom

    rows = [
        {
            "file_path": f"950101-{i:04}.ntc",
            "sent_idx": max(mentions, 1) + 1,
            "ga_idx": 3 + len(noun),
            "is_old_info": mentions > 0,
            "ans_w": labels(*shown),
            "ans_wo": labels(*hidden),
        }
        for i, (noun, _, mentions, shown, hidden) in enumerate(INSTANCES)
    ]
    folder = data_folder / "ntc_topicalization"
    folder.mkdir(parents=True)
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def reproduce(*arguments, data="", status=0):
    """Run the command, with downloads of data switched off."""
    environment = {"PAIRSCORE_DATA": str(data), "PAIRSCORE_OFFLINE": "1", "NTC_DIR": None}
    result = CliRunner().invoke(
        main, ["reproduce", *map(str, arguments)], env=environment, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_answers(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("worker", "question", "answer"), *rows])
    return path
