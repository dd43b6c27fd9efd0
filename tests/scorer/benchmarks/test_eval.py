"""Each benchmark's statistic, against a plain computation with transformers."""

import json
import math
import shutil

import polars as pl
import pytest
import torch
from click.testing import CliRunner
from scipy.stats import binomtest
from transformers import AutoModelForCausalLM, AutoTokenizer

from pairscore import PairscoreError, evaluate
from pairscore.benchmarks import run
from pairscore.benchmarks.definition import bundled, find_benchmark
from pairscore.benchmarks.inputs import Inputs
from pairscore.benchmarks.results import Scored, measure
from pairscore.cli import main
from pairscore.engine import engine
from tests.data import public_data

NOUNS = ["owl", "cat", "miller", "fox", "heron", "baker", "wren", "elk"]
VERBS = ["hunt", "sleep", "sing", "wait", "run", "wade", "call", "dig"]
PAIRS = [(f"The {n}s {v}.", f"The {n} {v}s so.") for n, v in zip(NOUNS, VERBS, strict=True)]
PAIRS = [pair[:: 1 if place % 3 else -1] for place, pair in enumerate(PAIRS)]


@pytest.fixture(scope="module")
def loaded(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model).eval()
    return model, AutoTokenizer.from_pretrained(tiny_model)


@pytest.fixture(scope="module")
def logprobs(loaded):
    model, tokenizer = loaded

    def logprobs(text, context=""):
        before = tokenizer.encode(context, add_special_tokens=False)
        ids = [tokenizer.bos_token_id, *tokenizer.encode(context + text, add_special_tokens=False)]
        with torch.no_grad():
            rows = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
        return rows[range(len(ids) - 1), ids[1:]][len(before) :]

    return logprobs


@pytest.fixture(scope="module")
def training_run(tiny_model, loaded, tmp_path_factory):
    """Two checkpoints with different weights."""
    folder = tmp_path_factory.mktemp("run")
    for step in (20, 100):
        shutil.copytree(tiny_model, folder / f"checkpoint-{step}")
        torch.manual_seed(step)
        type(loaded[0])(loaded[0].config).save_pretrained(folder / f"checkpoint-{step}")
    return folder


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def pairs_file(path, pairs=PAIRS):
    return write(path, [{"sentence_good": good, "sentence_bad": bad} for good, bad in pairs])


def share(verdicts):
    return sum(map(bool, verdicts)) / len(verdicts)


def command(*arguments):
    return CliRunner().invoke(main, ["eval", *map(str, arguments)], catch_exceptions=False)


def test_each_benchmark_has_its_own_measure_and_average(tmp_path, tiny_model, logprobs):
    pairs_file(tmp_path / "set/short.jsonl", PAIRS[:2])
    pairs_file(tmp_path / "set/long.jsonl", PAIRS[2:])
    names = [f"{name}={tmp_path / 'set'}" for name in ("blimp", "blimp-supplement", "sling")]
    tables = evaluate(names, tiny_model)
    summed = [logprobs(good).sum() > logprobs(bad).sum() for good, bad in PAIRS]
    per_token = [logprobs(good).mean() > logprobs(bad).mean() for good, bad in PAIRS]
    expected = [share(summed), (share(summed[:2]) + share(summed[2:])) / 2, share(per_token)]
    assert expected[0] != expected[1] and summed != per_token
    summary = tables["summary"]
    assert summary["value"].to_list() == pytest.approx(expected)
    assert summary["n"].to_list() == [8, 8, 8]
    assert (
        (summary["value_low"] < summary["value"]) & (summary["value"] < summary["value_high"])
    ).all()
    groups = dict(tables["breakdown"].select("group", "value").rows())
    assert groups == pytest.approx({"short": share(summed[:2]), "long": share(summed[2:])})


def test_comps_and_ewok_need_no_flags(tmp_path, tiny_model, logprobs):
    rows = [
        (f"A {a}", f"One {b}", f"can {v}.", f"will {w}.")
        for a, b, v, w in zip(NOUNS, NOUNS[::-1], VERBS, VERBS[::-1], strict=True)
    ]
    columns = ("prefix_acceptable", "prefix_unacceptable", "property_phrase")
    comps = write(tmp_path / "comps.jsonl", [dict(zip(columns, row, strict=False)) for row in rows])
    columns = ("Context1", "Context2", "Target1", "Target2")
    ewok = write(
        tmp_path / "ewok.jsonl",
        [dict(zip(columns, row, strict=True)) | {"Domain": "a"} for row in rows],
    )

    def prefers(context, other, target):
        return logprobs(f" {target}", context).sum() > logprobs(f" {target}", other).sum()

    first = [prefers(one, two, target) for one, two, target, _ in rows]
    second = [prefers(two, one, target) for one, two, _, target in rows]
    summary = evaluate([f"comps={comps}", f"ewok={ewok}"], tiny_model)["summary"]
    assert summary.select("value", "n").rows() == [(share(first), 8), (share(first + second), 16)]


def test_winogrande_compares_the_words_after_the_blank(tmp_path, tiny_model, logprobs):
    rows = [
        {
            "sentence": f"Then the _, we {verb}.",
            "option1": one,
            "option2": two,
            "answer": str(1 + n % 2),
        }
        for n, (one, two, verb) in enumerate(zip(NOUNS, NOUNS[::-1], VERBS, strict=True))
    ]
    verdicts = []
    for row, verb in zip(rows, VERBS, strict=True):
        one, two = (
            logprobs(f" , we {verb}.", f"Then the {row[o]}").sum() for o in ("option1", "option2")
        )
        verdicts.append((one > two) == (row["answer"] == "1"))
    summary = evaluate(f"winogrande={write(tmp_path / 'w.jsonl', rows)}", tiny_model)["summary"]
    assert summary.select("value", "n").row(0) == (share(verdicts), 8)


def test_lambada_gives_the_last_words_accuracy_and_perplexity(
    tmp_path, loaded, training_run, logprobs
):
    model, tokenizer = loaded
    path = write(
        tmp_path / "l.jsonl", [{"text": f"It rained.\nThe {noun} will go"} for noun in NOUNS]
    )
    tables = evaluate(f"lambada={path}", model, tokenizer=tokenizer)
    last = [logprobs(" go", f"It rained.\nThe {noun} will").sum() for noun in NOUNS]
    assert tables["breakdown"]["value"].item() == pytest.approx(math.exp(-sum(last) / 8), rel=1e-4)
    assert tables["summary"].select("statistic", "value", "n").rows() == [("accuracy", 0, 8)]
    versus = evaluate(f"lambada={path}", training_run)["versus"]
    assert versus.select("n", "difference").rows() == [(8, 0)]


def test_a_model_in_memory_is_scored_with_its_present_weights(tmp_path, tiny_model, loaded):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    path = write(tmp_path / "l.jsonl", [{"text": f"The {noun} will aaa"} for noun in NOUNS])
    options = {"out": tmp_path / "out", "tokenizer": loaded[1], "overwrite": True}
    before = evaluate(f"lambada={path}", model, **options)["summary"]["value"].item()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    texts = [loaded[1].encode(f"The {n} will aaa", add_special_tokens=False) for n in NOUNS]
    for batch in texts * 12:
        ids = torch.tensor([[loaded[1].bos_token_id, *batch]])
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    after = evaluate(f"lambada={path}", model, **options)["summary"]["value"].item()
    assert before == 0 and after > 0.5


def test_checkpoints_give_curves_and_models_a_paired_test(
    tmp_path, tiny_model, training_run, monkeypatch
):
    loads, load = [], engine.load_model
    monkeypatch.setattr(engine, "load_model", lambda *given: loads.append(1) or load(*given))
    path, out = pairs_file(tmp_path / "pairs.jsonl"), tmp_path / "out"
    models = ["-m", training_run, "-m", tiny_model, "--name", "run", "--name", "<b>tiny"]
    result = command(f"sling={path}", f"jblimp={path}", *models, "-o", out)
    assert result.exit_code == 0 and len(loads) == 3
    summary = pl.read_csv(out / "summary.csv")
    assert (
        ",".join(summary.columns)
        == "benchmark,model,revision,statistic,value,value_low,value_high,n"
    )
    expected = [("run", "checkpoint-20"), ("run", "checkpoint-100"), ("<b>tiny", None)]
    assert summary.select("model", "revision").rows() == expected * 2

    def verdicts(name):
        scores = pl.read_parquet(out / "sling" / f"{name}.parquet")["mean_logprob"]
        return scores[::2] > scores[1::2]

    test = pl.read_csv(out / "versus.csv").row(0, named=True)
    ours, theirs = verdicts("run@checkpoint-100"), verdicts("--b--tiny")
    ours, theirs = (theirs, ours) if test["model"] == "<b>tiny" else (ours, theirs)
    wins, losses = (ours & ~theirs).sum(), (theirs & ~ours).sum()
    assert (test["wins"], test["losses"]) == (wins, losses)
    assert test["p"] == pytest.approx(binomtest(wins, wins + losses).pvalue)
    page = (out / "report.html").read_text()
    assert "sling: learning curve" in page and "<b>tiny" not in page and "&lt;b&gt;tiny" in page


def test_the_paired_test_is_of_the_benchmarks_own_average(tmp_path):
    """The first model wins the one short file, and the second most of the items."""
    runs, files = [], ["a/short.jsonl"] * 2 + ["a/long.jsonl"] * 8
    for name, gaps in (("one", [1, -1, -1, 1, 1]), ("two", [-1, 1, 1, 1, 1])):
        rows = [
            (item, condition, f"{condition} {item}", -9.0 + gap * (condition == "good"), 3, "ok")
            for item, gap in enumerate(gaps)
            for condition in ("good", "bad")
        ]
        columns = ["item", "condition", "text", "logprob", "n_tokens", "status"]
        scores = pl.DataFrame(rows, columns, orient="row").with_columns(
            source_file=pl.Series(files)
        )
        scores.write_parquet(path := tmp_path / f"{name}.parquet")
        runs.append(Scored(name, None, path))
    for name, expected in (("blimp", 3 / 5 - 4 / 5), ("blimp-supplement", 3 / 4 - 1 / 2)):
        tables, _ = measure(find_benchmark(name), Inputs((), {}), runs)
        test = tables["versus"].row(0, named=True)
        assert (test["model"], test["difference"]) == ("one", pytest.approx(expected))


def test_a_stopped_run_resumes_and_no_score_is_replaced_unasked(tmp_path, tiny_model, monkeypatch):
    path, out = pairs_file(tmp_path / "pairs.jsonl"), tmp_path / "out"
    names, jobs, run_job = [f"blimp={path}", f"sling={path}"], [], run.run_job

    def stop_at_the_second(job, backends):
        jobs.append(job.output.parent.name)
        if len(jobs) == 2:
            raise KeyboardInterrupt
        return run_job(job, backends)

    monkeypatch.setattr(run, "run_job", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        evaluate(names, tiny_model, out)
    resumed = evaluate(names, tiny_model, out)["summary"]
    assert evaluate(names, tiny_model, out)["summary"].equals(resumed)
    assert jobs == ["blimp", "sling", "sling"]
    with pytest.raises(PairscoreError, match=r"other data, options or weights; add --overwrite"):
        evaluate(names, tiny_model, out, limit=3)
    assert evaluate(names, tiny_model, out, limit=3, overwrite=True)["summary"]["n"][0] == 3


def test_a_benchmark_of_ones_own(tmp_path, tiny_model, logprobs):
    rows = [{"yes": good, "no": bad, "kind": f"k{n % 2}"} for n, (good, bad) in enumerate(PAIRS)]
    write(tmp_path / "mine.jsonl", [*rows, {"yes": "Owls.", "no": None, "kind": "k0"}])
    (path := tmp_path / "mine.toml").write_text(
        'inputs = ["*.jsonl"]\nby = "kind"\n[score]\nvariants = "yes,no"\nno-context = true\n'
        '[compare]\nconditions = "yes,no"\n'
    )
    result = command(path, "-m", tiny_model, "-o", tmp_path / "out", "-q")
    assert result.exit_code == 3 and "1 item(s) could not be scored" in result.stderr
    expected = share([logprobs(good).sum() > logprobs(bad).sum() for good, bad in PAIRS])
    summary = pl.read_csv(tmp_path / "out/summary.csv")
    assert summary.select("benchmark", "value", "n").rows() == [("mine", expected, 8)]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("inputs = [", "is not TOML"),
        ('input = ["a.jsonl"]', "no key 'input'"),
        ('inputs = "a.jsonl"', "inputs must be of the type list"),
        ('inputs = ["b.jsonl"]', "has no b.jsonl"),
        ('inputs = ["a.jsonl"]\naverage = "macro"', "needs `by`"),
        ('inputs = ["a.jsonl"]\nby = "kind"', "no column 'kind'"),
        ('inputs = ["a.jsonl"]\n[score]\nvariants = "x,y"', "'x'"),
        ('inputs = ["a.jsonl"]\n[score]\ntrust_remote_code = true', "cannot set trust_remote_code"),
        ('inputs = ["a.jsonl"]\n[score]\noverwrite = true', "cannot set overwrite"),
        ('inputs = ["a.jsonl"]\n[compare]\nmeasure = "most"', "measure must be one of"),
    ],
)
def test_a_faulty_definition_is_refused_before_a_model_loads(tmp_path, definition, message):
    pairs_file(tmp_path / "a.jsonl")
    (path := tmp_path / "mine.toml").write_text(definition)
    with pytest.raises(PairscoreError, match=message):
        evaluate(path, tmp_path / "no-model")


def test_all_missing_data_is_named_before_anything_is_scored(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSCORE_DATA", str(tmp_path))
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (tmp_path / "Zorro/sentences/babyberta").mkdir(parents=True)
    (tmp_path / "Zorro/sentences/babyberta/one.txt").write_text("a b .\nb a .\n")
    names = [f"blimp={pairs_file(tmp_path / 'a.jsonl')}", "jblimp", "lambada", "comps", "zorro"]
    result = command(*names, "--offline", "-m", tmp_path / "no-model", "-o", tmp_path / "out")
    assert result.exit_code == 2 and not (tmp_path / "out").exists()
    _, *lines = result.stderr.splitlines()
    assert [line.partition(":")[0] for line in lines] == names[1:]
    assert "github.com/osekilab/JBLiMP" in lines[0] and "differs from" in lines[3]
    assert all(f"{name}=PATH" in line for name, line in zip(names[1:], lines, strict=True))


def test_a_summary_that_is_not_ours_is_kept(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(PairscoreError, match=r"summary\.csv exists"):
        evaluate(f"blimp={pairs_file(tmp_path / 'a.jsonl')}", tmp_path / "no-model", tmp_path)


def test_the_list_marks_what_was_not_checked():
    entries = command("--list").stdout.strip().split("\n\n")
    marked = {e.split()[0]: "Not checked against" in " ".join(e.split()) for e in entries}
    assert marked == {each.name: not each.checked for each in bundled()}
    assert marked["lambada"] and not marked["blimp"]


def test_syntaxgym_is_the_mean_of_the_papers_31_suites(tiny_model):
    folder = public_data("syntactic-generalization")
    tables = evaluate(f"syntaxgym={folder}", tiny_model, limit=1)
    assert tables["breakdown"].height == tables["summary"]["n"].item() == 31
    assert tables["summary"]["value"].item() == pytest.approx(tables["breakdown"]["value"].mean())
