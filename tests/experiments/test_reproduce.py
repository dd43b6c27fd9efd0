"""The whole command, on made-up NTC files and a tiny model, against plain computations."""

import dataclasses
import json
import math
import os
import shutil
import statistics
from fractions import Fraction

import pytest
import torch
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

import pairscore
from pairscore.experiments import profiles
from pairscore.experiments.islands import items
from pairscore.experiments.topic import argument, corpora
from pairscore.io import read_results
from pairscore.stats import compare
from pairscore.training.recipe import PRESETS
from tests.data import public_data
from tests.experiments import made_up
from tests.experiments.made_up import INSTANCES, read_csv, reproduce
from tests.tex import tex_complaints
from tests.tiny import save_model

# By hand: Δ is above its upper quartile for instances 0 to 3, and below the lower for 4 to 7.
# In 3 and 7, people chose against the original text.
CHALLENGING = [0, 1, 2, 4, 5, 6]


@pytest.fixture(scope="module")
def plain(tiny_model):
    """Log probabilities of a text's tokens, from one pass of the model's own forward."""
    model = AutoModelForCausalLM.from_pretrained(tiny_model).eval()
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)

    @torch.no_grad()
    def logprobs(context, text, start=True, end=False):
        before, whole = (
            tokenizer.encode(t, add_special_tokens=False) for t in (context, context + text)
        )
        assert whole[: len(before)] == before
        ids = torch.tensor(
            [tokenizer.bos_token_id] * start + whole + [tokenizer.eos_token_id] * end
        )
        scores = model(ids[None]).logits[0, :-1].double().log_softmax(-1)
        return scores.gather(1, ids[1:, None])[len(before) :, 0].tolist()

    return logprobs


@pytest.fixture(scope="module")
def model_ratios(plain):
    def ratio(context, text):
        top, nom = (math.exp(statistics.mean(plain(context, text.format(p)))) for p in "はが")
        return top / (top + nom)

    return {
        "C+S+A": [
            ratio(made_up.context_of(n, m), f"今朝、{n}{{}}届いた。") for n, _, m, *_ in INSTANCES
        ],
        "S+A": [ratio("", f"今朝、{noun}{{}}届いた。") for noun, *_ in INSTANCES],
        "A": [ratio("", noun + "{}") for noun, *_ in INSTANCES],
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model):
    """NTC and votes, and also judgments of our own: instance i gets i % 5 は of 4 votes, in A."""
    root = tmp_path_factory.mktemp("reproduce")
    made_up.write_votes(root / "data")
    ntc = made_up.write_corpus(root / "ntc", "knp")
    reproduce("instances", ntc, "-o", root / "instances.tsv")
    reproduce("export", root / "instances.tsv", "-o", root / "task", "--setting", "A")
    questions = json.loads((root / "task/key.json").read_text("utf-8"))["questions"]
    rows = [
        (worker, q["question"], q["expected"] or "がは"[worker < int(q["item"][7:11]) % 5])
        for worker in range(4)
        for q in questions
    ]
    answers = made_up.write_answers(root / "answers.csv", rows)
    reproduce("import", root / "task", answers, "--drop", 0, "-o", root / "mine.csv")
    arguments = ("-o", root / "out", "--models", tiny_model, "--ntc-dir", ntc)
    reproduce(*arguments, "--judgments", root / "mine.csv", data=root / "data")
    return root, arguments


def ours(out, name, **wanted):
    rows = read_csv(out / "tables" / f"{name}.csv")
    return [
        row
        for row in rows
        if row.get("source", "ours") == "ours" and all(row[k] == v for k, v in wanted.items())
    ]


def numbers(row, *names):
    return [float(row[name]) for name in names]


def f1_scores(row):
    return pytest.approx(numbers(row, "macro F1", "TOP F1", "NOM F1"))


def plain_f1(ratios, chosen):
    pairs = [(INSTANCES[i][1], "は" if ratios[i] > 0.5 else "が") for i in chosen]
    top, nom = (200 * pairs.count((p, p)) / sum(pair.count(p) for pair in pairs) for p in "はが")
    return [(top + nom) / 2, top, nom]


def rho(first, second, chosen):
    sides = ([float(side[i]) for i in chosen] for side in (first, second))
    return pytest.approx(stats.spearmanr(*sides).statistic)


@pytest.mark.parametrize(("number", "chosen"), [(5, CHALLENGING), (6, range(16))])
def test_tables_5_and_6_for_the_model(run, tiny_model, model_ratios, number, chosen):
    people = {
        setting: [(v[0] + Fraction(v[1], 2)) / sum(v) for v in (row[column] for row in INSTANCES)]
        for setting, column in (("C+S+A", 3), ("S+A", 4))
    }
    rows = ours(run[0] / "out", f"topic-table{number}-ntc", model=tiny_model)
    for row, setting in zip(rows, people, strict=True):
        assert (row["setting"], int(row["n"])) == (setting, len(chosen))
        assert f1_scores(row) == plain_f1(model_ratios[setting], chosen)
        assert float(row["ρ_r"]) == rho(people[setting], model_ratios[setting], chosen)
        assert float(row["ρ_r_low"]) < float(row["ρ_r"]) < float(row["ρ_r_high"])
    deltas = (
        [a - b for a, b in zip(r["C+S+A"], r["S+A"], strict=True)] for r in (people, model_ratios)
    )
    assert float(rows[0]["ρ_Δ"]) == rho(*deltas, chosen)


def test_tables_5_and_6_for_people_and_the_majority_class(run):
    with_context, without = ours(run[0] / "out", "topic-table5-ntc", model="people")
    assert f1_scores(with_context) == [100, 100, 100]
    assert f1_scores(without) == [100 / 7, 0, 200 / 7]  # a tie counts as が
    with_context, without = ours(run[0] / "out", "topic-table6-ntc", model="people")
    assert f1_scores(with_context) == [75, 75, 75]
    assert f1_scores(without) == [(800 / 15 + 1000 / 17) / 2, 800 / 15, 1000 / 17]
    (majority,) = ours(run[0] / "out", "topic-table6-ntc", model="majority class")
    assert f1_scores(majority) == [100 / 3, 0, 200 / 3]


def test_table_7(run, tiny_model, model_ratios):
    model, people, _ = ours(run[0] / "out", "topic-table7-ntc")
    assert f1_scores(model) == plain_f1(model_ratios["A"], range(16))
    assert (model["ρ_r"], model["ρ_r_missing"]) == ("", "needs votes")
    assert people["macro F1_missing"] == "needs votes"

    model, people, _ = ours(run[0] / "out", "topic-table7-judgments")
    votes = [i % 5 / 4 for i in range(16)]
    assert float(model["ρ_r"]) == rho(votes, model_ratios["A"], range(16))
    assert f1_scores(people) == plain_f1(votes, range(16))


def test_tables_4_and_8(run):
    rows = ours(run[0] / "out", "topic-table4-ntc")
    assert [
        value for row in rows for value in numbers(row, "instances", "mean r")
    ] == pytest.approx([10, 3.75 / 10, 4, (2 + 11 / 12) / 4, 2, 1])
    shown, hidden, _ = ours(run[0] / "out", "topic-table8-ntc")
    for row, counts in ((shown, (12, 2, 10)), (hidden, (11, 2, 11))):
        expected = [24, *(100 * n / 24 for n in counts)]
        assert numbers(row, "labels", "TOP %", "both okay %", "NOM %") == pytest.approx(expected)


def test_ratios_by_mentions_and_examples(run, tiny_model, model_ratios):
    (row,) = ours(run[0] / "out", "topic-mentions-ntc", model=tiny_model, mentions="2+")
    shown, hidden = ((model_ratios[s][1] + model_ratios[s][8]) / 2 for s in ("C+S+A", "S+A"))
    expected = pytest.approx([shown, hidden, shown - hidden], abs=1e-6)
    assert numbers(row, "r C+S+A", "r S+A", "Δ") == expected
    example = ours(run[0] / "out", "topic-table1-ntc")[-1]
    assert example["sentence"] == "今朝、花瓶｛は／が｝届いた。"
    found = numbers(example, "people C+S+A", "people S+A", "model C+S+A")
    assert found == pytest.approx([1, 0, model_ratios["C+S+A"][0]], abs=1e-6)


def test_island_table_1_and_its_t_tests(run, plain):
    means = {condition: [] for condition in items.CONDITIONS}
    for _, condition, embedded, predicate, head, main in items.bundled().frame.iter_rows():
        bits = -statistics.mean(plain(embedded + predicate, head + main)) / math.log(2)
        means[condition].append(bits)
    (row,) = ours(run[0] / "out", "islands-table1-items")
    expected = [statistics.mean(values) for values in means.values()]
    assert numbers(row, *means) == pytest.approx(expected, abs=1e-5)
    tests = ours(run[0] / "out", "islands-tests-items")
    assert len(tests) == 3
    for row in tests:
        test = stats.ttest_rel(*(means[name] for name in row["contrast"].split(" − ")))
        assert numbers(row, "t", "p") == pytest.approx([test.statistic, test.pvalue], abs=2e-3)


def test_the_report_opens_with_the_claims(run, model_ratios):
    out = run[0] / "out"
    assert "claims" in (out / "report.md").read_text("utf-8").split("\n## ")[1].splitlines()[0]
    claims = read_csv(out / "tables/claims.csv")

    def claim(measure):
        (row,) = (row for row in claims if row["holds if"].startswith(measure))
        return row

    shown, hidden, alone = (plain_f1(ratios, range(16))[0] for ratios in model_ratios.values())
    for measure, expected in (
        ("macro F1 in A", alone),
        ("macro F1 in C+S+A less", shown - hidden),
        ("the percentage with Δ", 50),
        ("models' macro F1 less people's", plain_f1(model_ratios["S+A"], CHALLENGING)[0] - 100 / 7),
    ):
        figure = float(claim(measure)["ours"].split()[0].replace("−", "-"))
        assert figure == pytest.approx(expected, abs=0.051)
    undecided = claim("the percentage of “both okay”")  # none of our made-up workers chose that
    assert (undecided["ours"], undecided["verdict"]) == ("0.0 [0.0, 0.0]", "fails")
    assert "mine.csv" in undecided["data and models"]
    assert claim("(3c) − (3a) is above")["verdict"] == "can't be tested here: needs lign167_project"


def test_variants_of_the_argument_alone(run, plain):
    nouns, is_top = [row[0] for row in INSTANCES], [row[1] == "は" for row in INSTANCES]
    inputs = {
        argument.AS_PUBLISHED: lambda text: plain("", text),
        argument.NO_START: lambda text: plain("", text, start=False),
        argument.END_TOKEN: lambda text: plain("", text, end=True),
        argument.LATER_SENTENCE: lambda text: plain("そう思った。", text),
        argument.WHOLE_SPAN: lambda text: plain("", "今朝、" + text),
        argument.SUMMED: lambda text: [sum(plain("", text))],
    }
    for variant, logprobs in inputs.items():
        leads = [
            statistics.mean(logprobs(noun + "は")) - statistics.mean(logprobs(noun + "が"))
            for noun in nouns
        ]
        top, nom = ([x for x, t in zip(leads, is_top, strict=True) if t == side] for side in (1, 0))
        (row,) = ours(run[0] / "out", "topic-argument-ntc", input=variant)
        assert numbers(row, "は chosen %", "AUC") == pytest.approx(
            [100 * sum(x > 0 for x in leads) / 16, stats.mannwhitneyu(top, nom).statistic / 64]
        )


def test_every_table_fits_the_page(run, tmp_path):
    assert tex_complaints(sorted((run[0] / "out/tables").glob("*.tex")), tmp_path) == []


def test_a_scaled_down_model_is_the_mean_of_its_seeds(run, tmp_path, monkeypatch):
    tiny = {"width": 8, "hidden": 8, "block": 16, "batch_tokens": 32, "updates": 2}
    monkeypatch.setitem(profiles.PROFILES, "default", profiles.Profile("", (), overrides=tiny))
    (tmp_path / "news.txt").write_text(
        "\n".join(f"{row[0]}{row[1]}ある。" for row in INSTANCES), "utf-8"
    )
    arguments = ("--models", "lstm-small", "--corpus", tmp_path / "news.txt")
    reproduce("-o", tmp_path, *arguments, "--ntc-dir", run[0] / "ntc", data=run[0] / "data")
    *seeds, spread = ours(tmp_path, "seeds")
    assert [row["seed"] for row in seeds] == ["0", "1", "2"]
    effects = [float(row["(3b) − (3a)"]) for row in seeds]
    assert len(set(effects)) == 3
    assert float(spread["(3b) − (3a)"]) == pytest.approx(statistics.stdev(effects))
    (means,) = ours(tmp_path, "islands-table1-items")
    extraction, baseline = numbers(means, "ext_noisl", "no_ext")
    assert extraction - baseline == pytest.approx(statistics.mean(effects))
    assert len(list(tmp_path.glob("scores/topic-ntc-*"))) == 3

    scorer = pairscore.Scorer(min((tmp_path / "models").iterdir()), separator="")  # seed 0

    def f1_after(contexts):
        texts = [f"今朝、{noun}{particle}届いた。" for noun, *_ in INSTANCES for particle in "はが"]
        table = {"context": [c for c in contexts for _ in "はが"], "text": texts}
        top, nom = scorer.score(table)["mean_logprob"].to_numpy().reshape(-1, 2).T
        return plain_f1(0.5 + top - nom, range(16))[0]

    own = [made_up.context_of(noun, mentions) for noun, _, mentions, *_ in INSTANCES]
    gains = [f1_after(contexts) - f1_after([""] * 16) for contexts in (own, own[8:] + own[:8])]
    assert numbers(seeds[0], "gain from context", "from unrelated context") == pytest.approx(gains)


def test_a_second_run_loads_no_model_and_leaves_nothing_stale(run, tmp_path, monkeypatch):
    root, arguments = run
    out = shutil.copytree(root / "out", tmp_path / "out")
    (out / "tables/mine.txt").write_text("the user's own")
    monkeypatch.setattr(pairscore, "Scorer", None, raising=False)
    ipa = made_up.write_corpus(tmp_path / "ipa", "ipa")
    reproduce(*arguments, "-o", out, "--ntc-dir", ipa, data=root / "data")
    for number in (5, 6, 7, 8):
        for form in ("csv", "md", "tex"):
            name = f"tables/topic-table{number}-ntc.{form}"
            assert (out / name).read_bytes() == (root / "out" / name).read_bytes()
    assert list(out.glob("*/*judgments*")) == []
    assert (out / "tables/mine.txt").exists()


def test_without_data_the_bundled_items_run_and_the_rest_is_listed(tmp_path):
    masked = save_model("bert", tmp_path / "bert")
    names = f"{masked}, {tmp_path / 'absent'} lstm-small"
    result = reproduce("-o", tmp_path / "out", "--models", names, status=3)
    scored, absent, untrained = ours(tmp_path / "out", "islands-table1-items")
    assert int(scored["items"]) == 24
    assert float(scored["no_ext"]) > 0
    assert (absent["no_ext"], absent["no_ext_missing"]) == ("", "needs the model")
    assert untrained["no_ext_missing"] == "needs training text"
    for name in ("topic-table3-ntc", "topic-table6-ntc", "topic-table6-open"):
        for row in ours(tmp_path / "out", name):
            assert {row.get("labels"), row.get("macro F1")} == {None, ""}
    page = (tmp_path / "out/report.html").read_text("utf-8")
    for needed in ("ntc_topicalization", "KWDLC", "lign167_project", "NTC_DIR", "CORPUS"):
        assert needed in page
        assert needed in result.stderr


def test_a_masked_model_fills_in_the_particle(run, tmp_path):
    root, masked = run[0], save_model("bert", tmp_path / "bert")
    reproduce("-o", tmp_path, "--models", masked, "--ntc-dir", root / "ntc", data=root / "data")
    scores, provenance = read_results(tmp_path / "scores/topic-ntc-1-bert.parquet")
    assert provenance["method"] == "cloze"
    assert scores["n_tokens"].max() <= len("は".encode())
    assert compare(scores, delta="C+S+A,S+A", gold="original")["delta"]["n"].item() >= 16
    assert [row["n"] for row in ours(tmp_path, "topic-table6-ntc", model=str(masked))] == ["16"] * 2


def test_token_surprisals_are_compared_with_a_release(tiny_model, plain, tmp_path):
    """A stand-in for the author's GPT-2, and a release of its surprisals, one of them off by 1."""
    stand_in = shutil.copytree(tiny_model, tmp_path / "gpt2-small-ja")
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    sentences = [(0, 1, "x,y!"), (0, 2, "q;z!"), (1, 1, "xy!"), (1, 2, "q-z!")]
    stimuli, lines = ["island,sentence"], ["island,sent_number,token,critical,surprisal"]
    for island, number, text in sentences:
        stimuli.append(f'{island},"{text}"')
        tokens = tokenizer.tokenize(text)
        bits = [0, *(-x / math.log(2) for x in plain("", text, start=False))]
        lines += [f'{island},{number},"{t}",1,{b}' for t, b in zip(tokens, bits, strict=True)]
    lines[-1] = f'1,2,"{tokens[-1]}",1,{bits[-1] + 1}'
    data = tmp_path / "data/lign167_project/data"
    for name, content in (
        ("test_prompt/test_stimuli_new.csv", stimuli),
        ("result/result_GPT2_pretrained.csv", lines),
        ("result/result_LSTM_pretrained.csv", lines),
    ):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text("\n".join(content))
    reproduce("-o", tmp_path / "out", "--models", stand_in, data=tmp_path / "data")
    (row,) = ours(tmp_path / "out", "islands-token-agreement")
    n = len(lines) - 1 - len(sentences)
    found = numbers(row, "author's tokens", "same span", "mean difference", "largest difference")
    assert found == pytest.approx([n, n, 1 / n, 1], abs=1e-4)


def test_a_preset_trains_on_no_evaluated_document(tmp_path, monkeypatch):
    public_data("KWDLC")
    tiny = {"updates": 2, "vocab_size": 2500}
    monkeypatch.setitem(
        profiles.PROFILES, "quick", profiles.Profile("", ("lstm-small",), 1, tiny, 1)
    )
    monkeypatch.setattr(corpora, "TRAINING", range(5))  # with the evaluated bucket, on purpose
    reproduce("-o", tmp_path, "--profile", "quick", data=os.environ["PAIRSCORE_DATA"])
    with_context, _ = ours(tmp_path, "topic-table6-open", model="LSTM (scaled down)")
    (path,) = tmp_path.glob("scores/topic-open-*")
    scores = read_results(path)[0].filter(setting="S+A")
    assert int(with_context["n"]) == scores.height / 2 > 20
    text = "".join(path.read_text("utf-8") for path in tmp_path.glob("cache/text-*.txt"))
    assert len(text) > 30_000
    assert [
        sentence for sentence in scores["text"] if len(sentence) > 10 and sentence in text
    ] == []


def test_the_paper_profile_trains_on_the_given_corpus(run, tmp_path, monkeypatch):
    """With the LSTM's preset shrunk to a size that trains at once."""
    sizes = {"width": 8, "hidden": 8, "block": 16, "batch_tokens": 32, "updates": 2}
    monkeypatch.setitem(PRESETS, "lstm", dataclasses.replace(PRESETS["lstm"], **sizes))
    lines = [f"{noun}が{place}にある。" for noun, *_ in INSTANCES for place in ("家", "店")]
    (tmp_path / "news.txt").write_text("\n".join([*lines, "今朝、自転車が届いた。"]), "utf-8")
    arguments = ("--profile", "paper", "--models", "lstm", "--corpus", tmp_path / "news.txt")
    arguments += ("-o", tmp_path, "--ntc-dir", run[0] / "ntc")
    log = reproduce(*arguments, data=run[0] / "data").stderr
    assert 0 <= log.find("Estimated training time") < log.find("Training a SentencePiece model")
    assert [row["n"] for row in ours(tmp_path, "topic-table5-ntc", model="LSTM")] == ["6", "6"]
    note = (tmp_path / "tables/topic-table9.md").read_text("utf-8")
    assert "32 documents or paragraphs of news.txt; 1 more" in note


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--profile", "paper"], "needs a large corpus"),
        (["--ntc-dir", "absent"], "the NTC folder absent does not exist"),
        (["--profile", "quick", "export"], "cannot come before export"),
    ],
)
def test_a_bad_call_fails_before_any_work(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in reproduce(*arguments, status=2).stderr
    assert list(tmp_path.iterdir()) == []
