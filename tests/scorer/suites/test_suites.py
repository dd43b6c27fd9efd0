"""Reading and running suites, against a plain pass of the model and published results."""

import json
import math
import statistics

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pairscore import PairscoreError, Scorer
from pairscore.io import read_results
from pairscore.settings import Layout, Request
from pairscore.stats import compare
from pairscore.stimuli.reader import StimulusReader
from pairscore.suites import run_suites
from pairscore.suites.running import read_suites, stimuli
from tests.data import public_data
from tests.scores import run

ENGLISH = {
    "a": ["While Mia ate", " , ", "the soup cooled"],
    "b": ["While Mia ate", "", "it cooled"],
}
JAPANESE = {"a": ["花子が", "DVD", "を", "借りた。"], "b": ["花子は", "", "本を", "借りた。"]}


def make_suite(*items, formulas=("(3;%a%) > (3;%b%)",), name="s", metric="sum"):
    def regions(contents):
        return [{"region_number": n, "content": text} for n, text in enumerate(contents, 1)]

    def conditions(item):
        return [{"condition_name": c, "regions": regions(texts)} for c, texts in item.items()]

    return {
        "meta": {"name": name, "metric": metric},
        "region_meta": {"1": "part", "2": "part", "3": "main"},
        "predictions": [{"type": "formula", "formula": formula} for formula in formulas],
        "items": [
            {"item_number": 10 + place, "conditions": conditions(item)}
            for place, item in enumerate(items)
        ],
    }


def texts(sources, separator=None):
    table = stimuli(read_suites(sources, "all"), separator)
    return StimulusReader(Layout(), Request(), separator).read_table(table).rows["text"].to_list()


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model, device="cpu", bos="none")


def test_joining():
    assert texts(make_suite(ENGLISH)) == [
        "While Mia ate , the soup cooled",
        "While Mia ate it cooled",
    ]
    assert texts(make_suite(JAPANESE)) == ["花子がDVDを借りた。", "花子は本を借りた。"]
    assert texts(make_suite(JAPANESE), " ")[1] == "花子は 本を 借りた。"
    assert texts(make_suite(ENGLISH), "_")[0] == "While Mia ate_,_the soup cooled"
    quoted = {"a": ["She wrote", "猫", "on the board"], "b": ["", "x", "y"]}
    assert texts(make_suite(quoted)) == ["She wrote 猫 on the board", "x y"]


METRICS = {"sum": sum, "mean": statistics.mean, "median": statistics.median, "max": max, "min": min}
METRICS["range"] = lambda values: max(values) - min(values)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "pieces", [["While Mia ate", " ,", " the soup cooled"], ["猫が", "𩸽を", "食べた。"]]
)
def test_region_values_match_a_plain_pass(tiny_model, scorer, metric, pieces):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    parts = [tokenizer.encode(piece, add_special_tokens=False) for piece in pieces]
    ids = torch.tensor(tokenizer.encode("".join(pieces), add_special_tokens=False))
    assert ids.tolist() == [token for part in parts for token in part]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(tiny_model)(ids[None]).logits[0]
    bits = (-logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]] / math.log(2)).tolist()
    one, two = len(parts[0]) - 1, len(parts[0]) + len(parts[1]) - 1
    values = [METRICS[metric](part) for part in (bits[:one], bits[one:two], bits[two:])]
    true = [f"({n};%a%) = {value}" for n, value in enumerate(values, 1)]
    true.append(f"(*;%a%) - {sum(values)} < 0.003 & {sum(values)} - (*;%a%) < 0.003")
    suites = [
        make_suite({"a": pieces}, formulas=formulas, name=name, metric=metric)
        for name, formulas in {"true": true, "false": [f"(3;%a%) = {values[2] + 0.01}"]}.items()
    ]
    assert run_suites(suites, scorer)["correct"].to_list() == [True, False]


def test_all_predictions_or_the_first(scorer):
    suite = make_suite(ENGLISH, formulas=["(2;%b%) = 0", "(2;%a%) < 0"])
    assert run_suites(suite, scorer)["correct"].to_list() == [False]
    assert run_suites(suite, scorer, predictions="first")["correct"].to_list() == [True]


def test_command_keeps_the_items_it_cannot_judge(tiny_model, tmp_path):
    long = {**ENGLISH, "a": ["x y " * 600, "", "z"]}
    items = [
        ENGLISH,
        {"a": ENGLISH["a"]},
        long,
        {**ENGLISH, "b": ["short"]},
        {**ENGLISH, "b": ["", "", ""]},
    ]
    path, out, scores = tmp_path / "s.json", tmp_path / "out.csv", tmp_path / "regions.parquet"
    path.write_text(json.dumps(make_suite(*items)), "utf-16")
    result = run("suite", path, "-m", tiny_model, "-o", out, "--scores", scores)
    assert result.exit_code == 3 and "4 items could not be judged" in result.stderr
    verdicts, provenance = read_results(out)
    assert (
        verdicts.columns[:3] == ["suite", "item", "correct"] and provenance["predictions"] == "all"
    )
    assert verdicts["item"].to_list() == [10, 11, 12, 13, 14]
    assert verdicts["status"].gather([0, 1, 3]).to_list() == [
        "ok",
        "missing condition: 'b'",
        "missing region: 3 of b",
    ]
    found = compare([out, scores])
    assert found["suites"].select("n", "unscored").row(0) == (1, 4)
    assert found["contrasts"]["region"].to_list() == ["part 1", "part 2", "main"]
    assert run("report", out, scores, "-o", tmp_path / "r.html").exit_code == 0


def first_condition(suite):
    return suite["items"][0]["conditions"][0]


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda s: s.pop("meta"), "has no 'meta'"),
        (lambda s: s["meta"].update(metric="mode"), "not 'mode'"),
        (lambda s: s.update(predictions=[]), "'predictions' is empty"),
        (lambda s: s.update(predictions=["(3;%c%) > 0"]), "no item has the condition 'c'"),
        (lambda s: s.update(predictions=["(4;%a%) > 0"]), "'a' has no region 4"),
        (lambda s: s.update(predictions=["1 >> 0"]), "prediction 1, '1 >> 0': unexpected"),
        (lambda s: s["items"].append(s["items"][0]), "two items have the number 10"),
        (lambda s: s["items"][0].update(item_number="ten"), "'ten' is not a whole number"),
        (lambda s: first_condition(s).update(condition_name="b"), "condition 'b' twice"),
        (
            lambda s: first_condition(s)["regions"][0].pop("content"),
            "'a', region 1 has no 'content'",
        ),
        (lambda s: first_condition(s)["regions"][0].update(region_number=2), "region 2 twice"),
        (lambda s: first_condition(s)["regions"][0].update(content="\ud800"), "surrogate"),
    ],
)
def test_bad_suites_are_refused_before_the_model_loads(tmp_path, damage, message):
    suite = make_suite(ENGLISH)
    damage(suite)
    (tmp_path / "s.json").write_text(json.dumps(suite))
    result = run(
        "suite", tmp_path / "s.json", "-m", tmp_path / "no-model", "-o", tmp_path / "o.csv"
    )
    assert result.exit_code == 2 and "s.json" in result.stderr and message in result.stderr
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize(
    "content, message",
    [
        (b'{\n"meta": ,}', "line 2, column 9"),
        (b"[]", "JSON object"),
        ('\n"猫"'.encode("cp932"), "line 2: not UTF-8"),
    ],
)
def test_files_that_are_no_suite(tmp_path, content, message):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(PairscoreError, match=message):
        read_suites(tmp_path / "s.json", "all")


def test_two_suites_of_one_name_are_refused():
    with pytest.raises(PairscoreError, match="2 suites are named 's'"):
        read_suites([make_suite(ENGLISH), make_suite(JAPANESE)], "all")


def test_every_public_suite_parses():
    suites = read_suites(
        (public_data("syntactic-generalization") / "test_suites/json").iterdir(), "all"
    )
    assert (len(suites), sum(len(suite.items) for suite in suites)) == (34, 842)


def test_gpt2_agrees_with_the_published_results():
    root = public_data("syntactic-generalization")
    try:
        gpt2 = Scorer("openai-community/gpt2", device="cpu", bos="none")
    except PairscoreError as error:
        pytest.skip(str(error))
    names = ("fgd_hierarchy", "number_orc")
    ours = run_suites(
        [root / f"test_suites/json/{n}.json" for n in names], gpt2, predictions="first"
    )
    published = pl.read_csv(root / "data/raw/sg_results/syntaxgym_results_gpt-2-pretrained_.csv")
    both = ours.join(published.with_columns(pl.col("item") + 1), on=["suite", "item"])
    assert len(both) == 43 and not both["correct_right"].all()
    assert (both["correct"] == both["correct_right"]).all()
