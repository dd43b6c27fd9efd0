"""The workers here are simulated, to test the tools. No result comes from them."""

import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from scipy.special import digamma

from pairscore.experiments.crowd import mace
from tests.experiments import made_up
from tests.experiments.made_up import BOTH, read_csv, reproduce, write_answers

PARTICLE = {"TOP": "は", "NOM": "が"}


def plain_mace(answers, sigma, theta, xi):
    """The variational updates, an answer at a time."""
    labels = range(len(xi[0]))

    def g(x):
        return math.exp(digamma(x))

    for _ in range(mace.ITERATIONS):
        knew, guessed = [0.0] * len(xi), [[0.0 for _ in labels] for _ in xi]
        for item in {i for i, _, _ in answers}:
            given = [(j, a) for i, j, a in answers if i == item]
            m = [
                math.prod(sigma[j] * xi[j][a] + theta[j] * (a == t) for j, a in given)
                for t in labels
            ]
            for j, a in given:
                k = m[a] / sum(m) * theta[j] / (sigma[j] * xi[j][a] + theta[j])
                knew[j] += k
                guessed[j][a] += 1 - k
        pairs = [(k, sum(c)) for k, c in zip(knew, guessed, strict=True)]
        theta = [g(k + 0.5) / g(k + s + 1) for k, s in pairs]
        sigma = [g(s + 0.5) / g(k + s + 1) for k, s in pairs]
        xi = [[g(x + 10) / g(sum(c) + 10 * len(c)) for x in c] for c in guessed]
    return theta


def crowd(competences, n_items, seed):
    """Eight answers an item. Of those who guess, every second worker always says the same."""
    chance = random.Random(seed)
    truth = [chance.choice([0, 2]) for _ in range(n_items)]
    answers = [
        (i, j, truth[i] if chance.random() < competences[j] else j % 2 * chance.randrange(3))
        for i in range(n_items)
        for j in chance.sample(range(len(competences)), 8)
    ]
    return truth, answers


def test_mace_matches_a_plain_loop():
    _, answers = crowd([0.9] * 7 + [0.1] * 3, 15, seed=1)
    start = np.random.default_rng(0)
    mix, habit = start.dirichlet([9, 9], 10), start.dirichlet([9, 9, 9], 10)
    fitted = mace.refine(*np.array(answers).T, mix, habit)
    assert fitted.competence == pytest.approx(plain_mace(answers, *mix.T, habit), abs=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_mace_finds_planted_spammers(seed):
    truth, answers = crowd([0.0] * 9 + [0.8] * 21, 300, seed)
    fitted = mace.fit(*np.array(answers).T, n_labels=3)
    assert set(np.argsort(fitted.competence)[:9]) == set(range(9))
    assert fitted.competence[9:].mean() == pytest.approx(0.8, abs=0.05)
    assert (fitted.posterior.argmax(axis=1) == truth).mean() > 0.97


@pytest.fixture(scope="module")
def instance_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instances")
    for layout in ("knp", "ipa"):
        made_up.write_corpus(folder / layout, layout)
    reproduce("instances", folder, "-o", folder / "instances.csv")
    return folder / "instances.csv"


@pytest.fixture
def task(instance_file, tmp_path):
    """An export in one setting, and its questions with the particle that is right for each."""
    reproduce("export", instance_file, "-o", tmp_path / "task", "--setting", "S+A")
    key = json.loads((tmp_path / "task/key.json").read_text("utf-8"))
    originals = {row["item"]: row["original"] for row in key["instances"]}
    return tmp_path / "task", [
        row | {"right": PARTICLE[row["expected"] or originals[row["item"]]]}
        for row in key["questions"]
    ]


def honest(questions, n):
    return [(f"{w:03}", q["question"], q["right"]) for w in range(n) for q in questions]


def test_export(instance_file, tmp_path):
    reproduce("export", instance_file, "-o", tmp_path / "task")
    sheet = read_csv(tmp_path / "task/questions.csv")
    key = json.loads((tmp_path / "task/key.json").read_text("utf-8"))["questions"]
    assert [row["question"] for row in sheet] == [row["question"] for row in key]
    assert len({row["question"] for row in sheet}) == 3 * (16 + 2)
    assert not {"item", "expected", "original"} & set(sheet[0])
    rows = [public | private for public, private in zip(sheet, key, strict=True)]
    assert Counter(row["page"] for row in rows if row["expected"]) == dict.fromkeys("123456", 1)
    assert [(r["context"], r["text"]) for r in rows if r["item"] == "950101-0000:2:5"] == [
        ("花瓶を見た。", "今朝、花瓶＿＿届いた。"),
        ("", "今朝、花瓶＿＿届いた。"),
        ("", "花瓶＿＿"),
    ]
    again = reproduce("export", instance_file, "-o", tmp_path / "task", "--seed", 1, status=2)
    assert "already holds an export" in again.stderr


def spammers(questions):
    """Three who pass validation and otherwise do not read, and one who fails it."""
    habits = {
        "always-wa": lambda i: "は",
        "shrugs": lambda i: BOTH,
        "turns": lambda i: "はが"[i % 2],
    }
    return [
        (name, q["question"], q["right"] if q["expected"] else habit(i))
        for name, habit in habits.items()
        for i, q in enumerate(questions)
    ] + [("careless", q["question"], BOTH) for q in questions]


def test_screen_keeps_the_best_four_fifths(task, tmp_path):
    folder, questions = task
    answers = write_answers(tmp_path / "a.csv", honest(questions, 12) + spammers(questions))
    reproduce("screen", folder, answers, "-o", tmp_path / "workers.csv")
    workers = read_csv(tmp_path / "workers.csv")
    assert {row["worker"]: row["reason"] for row in workers if row["kept"] == "FALSE"} == {
        **dict.fromkeys(("always-wa", "shrugs", "turns"), "low competence"),
        "careless": "failed validation",
    }
    assert "007" in {row["worker"] for row in workers}


def test_import_drops_spammers_and_then_thin_items(task, tmp_path):
    folder, questions = task
    thin = next(q for q in questions if q["item"])
    # Three good votes and four from spammers: enough before the workers are dropped, not after.
    good = [row for row in honest(questions, 7) if row[1] != thin["question"] or row[0] < "003"]
    answers = write_answers(tmp_path / "a.csv", good + spammers(questions))
    result = reproduce("import", folder, answers, "-o", tmp_path / "votes.csv")
    assert "kept 7 of 11 workers" in result.stderr
    votes = read_csv(tmp_path / "votes.csv")
    assert len(votes) == 15
    assert thin["item"] not in {row["item"] for row in votes}
    for row in votes:
        expected = ("7", "0", "0") if row["original"] == "TOP" else ("0", "0", "7")
        assert (row["n_top"], row["n_both"], row["n_nom"]) == expected


def test_a_worker_counts_once_for_an_instance(instance_file, tmp_path):
    reproduce("export", instance_file, "-o", tmp_path / "task", "--sample", 1)
    key = json.loads((tmp_path / "task/key.json").read_text("utf-8"))["questions"]
    a, b, _ = (q["question"] for q in key if q["item"])
    rows = [("x", a, "は"), ("x", a, "が"), ("x", b, "が"), ("y", a, ""), ("y", b, BOTH)]
    lenient = ("--min-votes", 1, "--min-validation", 0)
    result = reproduce(
        "import", tmp_path / "task", write_answers(tmp_path / "a.csv", rows), *lenient
    )
    votes = {row[-4]: row[-3:] for row in map(str.split, result.stdout.splitlines()[1:])}
    assert votes == {"C+S+A": ["1", "0", "0"], "S+A": ["0", "1", "0"]}
    assert result.stderr.count("left out 1 ") == 3


@pytest.mark.parametrize(
    ("encoding", "edit"),
    [
        ("cp932", lambda text: text.replace("\n", "\r\n")),
        ("utf-16", lambda text: text.replace(",", "\t")),
        ("utf-8-sig", lambda text: "結果一覧\n\n" + text.replace(",", " ; ") + "\n\n"),
        ("utf-8", lambda text: text.upper().replace("は", "Top").replace("が", "「が」")),
    ],
)
def test_answers_as_people_save_them(task, tmp_path, encoding, edit):
    folder, questions = task
    clean = write_answers(tmp_path / "clean.csv", honest(questions, 6))
    (tmp_path / "edited.csv").write_bytes(edit(clean.read_text("utf-8")).encode(encoding))
    edited = reproduce("import", folder, tmp_path / "edited.csv", "--encoding", encoding)
    assert edited.stdout == reproduce("import", folder, clean).stdout
    assert len(edited.stdout.splitlines()) == 17


@pytest.mark.parametrize("command", ["screen", "import"])
def test_answers_take_the_dialect_flags(task, tmp_path, command):
    folder, questions = task
    clean = write_answers(tmp_path / "clean.csv", honest(questions, 6))
    (tmp_path / "a.dat").write_text(clean.read_text("utf-8").replace(",", "^"), "euc_jp")
    flags = ("--input-format", "csv", "--delimiter", "^", "--encoding", "euc_jp")
    edited = reproduce(command, folder, tmp_path / "a.dat", *flags)
    assert edited.stdout == reproduce(command, folder, clean).stdout


def test_the_flags_of_export_leave_the_bundled_questions_alone(instance_file, tmp_path):
    (tmp_path / "a.csv").write_text(instance_file.read_text("utf-8").replace(",", "^"), "cp932")
    flags = ("--delimiter", "^", "--encoding", "cp932")
    reproduce("export", tmp_path / "a.csv", "-o", tmp_path / "task", *flags)
    assert "手紙" in (tmp_path / "task/questions.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("w", "q0", "は"), "line 3: the question 'q0' is not of this export"),
        (("w", None, "1"), "line 3: the answer '1' is none of"),
        (("", None, "は"), "line 3: worker is blank"),
        (("w", None, "は"), "no instance has 4 votes"),
    ],
)
def test_bad_answers_are_refused(task, tmp_path, row, message):
    folder, questions = task
    question = next(q["question"] for q in questions if q["item"])
    rows = [("v", question, "は"), (row[0], row[1] or question, row[2])]
    out = tmp_path / "votes.csv"
    result = reproduce(
        "import", folder, write_answers(tmp_path / "a.csv", rows), "-o", out, status=2
    )
    assert message in result.stderr
    assert not out.exists()


def test_a_newer_key_is_refused(task, tmp_path):
    (task[0] / "key.json").write_text('{"format": 2}')
    result = reproduce("import", task[0], write_answers(tmp_path / "a.csv", []), status=2)
    assert "has format 2" in result.stderr


def test_instances_must_be_minimal_pairs(instance_file, tmp_path):
    edited = instance_file.read_text("utf-8").replace("手紙が届いた", "手紙が来た")
    (tmp_path / "bad.csv").write_text(edited, "utf-8")
    result = reproduce("export", tmp_path / "bad.csv", "-o", tmp_path / "task", status=2)
    assert "line 3: s_ha and s_ga must differ only" in result.stderr
