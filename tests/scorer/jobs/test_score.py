import gzip
import io
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import pairscore
from pairscore import progress
from pairscore.engine import chunks
from pairscore.engine.engine import Engine
from pairscore.engine.loop import Loop
from pairscore.io import read_results, text
from pairscore.io.write import OUTPUT_FORMATS
from pairscore.jobs import restore, run


@pytest.mark.parametrize("kind", OUTPUT_FORMATS)
def test_a_job_gives_what_the_scorer_gives(score, small_chunks, same, expected, scorer, kind):
    result = score("in.csv", "-o", f"out.{kind}")
    frame, provenance = read_results(f"out.{kind}")
    assert result.exit_code == 0
    same(frame, expected)
    assert provenance.items() >= (scorer.provenance | {"level": "sentence"}).items()
    assert set(os.listdir()) <= {"in.csv", f"out.{kind}", f"out.{kind}.provenance.json"}


@pytest.mark.parametrize("level", ["word", "region", "token"])
def test_finer_levels_keep_their_order(
    score, small_chunks, monkeypatch, same, scorer, table, level
):
    monkeypatch.setattr(restore, "_GROUP_BYTES", 9_000)
    monkeypatch.setattr(text, "BLOCK", 4_000)
    assert not score("in.csv", "-o", "o.arrow", "--level", level, "--region-marker", "寝").exit_code
    same(pl.read_ipc("o.arrow"), scorer.score(table, level=level, region_marker="寝"))


def test_sharing_survives_rows_that_lie_far_apart(cli, tiny_model, table, monkeypatch):
    whole = pairscore.score_files("in.csv", "whole.parquet", tiny_model)
    monkeypatch.setattr(chunks, "MAX_ROWS", 20)
    monkeypatch.setattr(text, "BLOCK", 2_000)
    chunked = pairscore.score_files(["in.csv"], "chunked.parquet", tiny_model)
    assert chunked.sentences == table.height
    assert 0.7 < whole.reuse - 0.05 < chunked.reuse < whole.reuse


def test_standard_input_to_standard_output(score, same, expected):
    result = score("-", input=gzip.compress(Path("in.csv").read_bytes()))
    same(pl.read_csv(io.StringIO(result.stdout), separator="\t", schema=expected.schema), expected)
    assert re.search(r"240 of 240 sentences.*\n.*reuse saved \d\d\.\d%\n.*revision", result.stderr)


def test_several_inputs_may_differ_in_columns(score, scorer):
    Path("a.jsonl").write_text('{"sentence_good":"Owls hunt.","sentence_bad":"Owls hunts.","n":1}')
    Path("b.txt").write_text("Cats sleep.\n")
    Path("c.tsv").write_text("Sentence\titem\tstatus\tsource_file\nNo\t007\tdraft\tmine\n")
    result = score("a.jsonl", "b.txt", "c.tsv", "-o", "out.parquet")
    frame = pl.read_parquet("out.parquet")
    assert frame.drop("item_named")[:, :7].rows() == [
        (1, None, None, "a.jsonl", "0", "good", "Owls hunt."),
        (1, None, None, "a.jsonl", "0", "bad", "Owls hunts."),
        (None, None, None, "b.txt", "1", None, "Cats sleep."),
        (None, "draft", "mine", "c.tsv", "007", None, "No"),
    ]
    assert list(frame["logprob"]) == pytest.approx(list(scorer.score(frame["text"])["logprob"]))
    assert "'status' is kept as 'input_status'" in result.stderr


def test_bad_rows_deep_in_a_file_get_their_line_and_the_run_goes_on(score, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 200)
    lines = [json.dumps({"text": f"Owl {n}.", "n": n}) for n in range(1, 61)]
    lines[39], lines[44], lines[49] = '{"text": "cut', '{"text": null}', '{"text": "a ", "n": "x"}'
    Path("in.jsonl").write_text("\n".join(lines))
    result = score("in.jsonl", "-o", "out.parquet")
    frame = pl.read_parquet("out.parquet")
    assert result.exit_code == 3
    assert frame["logprob"].is_null().arg_true().to_list() == [39, 44]
    assert frame["status"][39] == "malformed JSON: line 40"
    assert frame["status"][44].endswith(": line 45")
    assert frame["n"][48:51].to_list() == ["49", "x", "51"]
    assert "1 × malformed JSON\n" in result.stderr


def test_a_table_without_rows_gives_a_result_without_rows(score, expected):
    Path("none.csv").write_text("item,condition,text,context\n")
    assert score("none.csv", "-o", "out.parquet").exit_code == 0
    assert pl.read_parquet("out.parquet").equals(expected.clear())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv"], "absent.csv: no such file"),
        (["in.csv", "--variants", "a,b"], "no column 'a'"),
        (["in.csv", "--level", "region"], "no regions"),
        (["in.csv", "-o", "absent/out.csv"], "does not exist"),
        (["in.csv", "-o", "in.csv", "--overwrite"], "is an input"),
        (["in.csv", "--shard", "3/3"], "count from 0"),
        (["in.csv", "--workers", "2"], "needs --ray"),
    ],
)
def test_a_typo_fails_before_the_model_loads(score, monkeypatch, words, message):
    monkeypatch.delattr(run, "Backends")
    result = score("-o", "out.csv", *words)
    assert (result.exit_code, os.listdir()) == (2, ["in.csv"])
    assert message in result.stderr


def test_a_typo_and_help_import_no_torch(cli):
    code = (
        "import sys; from pairscore.cli import main\n"
        "main(['score', '--help'], standalone_mode=False); assert 'polars' not in sys.modules\n"
        "assert main('score in.csv -m x --variants a,b'.split(), standalone_mode=False) == 2\n"
        "assert not {'torch', 'openpyxl', 'ray', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_fault_found_late_in_the_input_leaves_nothing(score, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 100)
    lines = "".join(f"Sentence {n}.\n" for n in range(30_000))
    Path("cut.txt.gz").write_bytes(gzip.compress(lines.encode())[:-9])
    monkeypatch.setattr(text, "BLOCK", 50_000)
    result = score("cut.txt.gz", "-o", "out.csv", "--encoding", "utf-8")
    assert (result.exit_code, sorted(os.listdir())) == (2, ["cut.txt.gz", "in.csv"])
    assert "cut short" in result.stderr


def test_a_finished_output_is_replaced_only_on_request(score):
    Path("out.csv").write_text("old")
    assert score("in.csv", "-o", "out.csv").exit_code == 2
    assert Path("out.csv").read_text() == "old"
    assert score("in.csv", "-o", "out.csv", "--overwrite").exit_code == 0
    assert pl.read_csv("out.csv").height == 240


def test_a_dry_run_counts_what_the_run_does_and_writes_nothing(score):
    dry = score("in.csv", "-o", "out.csv", "--dry-run").stdout.splitlines()
    assert os.listdir() == ["in.csv"]
    assert dry[0].startswith("240 sentences")
    assert dry[1] in score("in.csv", "-o", "out.csv").stderr
    assert re.fullmatch(r"Estimated time: \d+\.\d s on cpu.*", dry[2])


def test_progress_is_a_line_now_and_then_without_a_terminal(monkeypatch, caplog):
    clock = iter([0, 10, 40, 50])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level(logging.INFO, "pairscore"), progress.Meter("scored", 900, True, 100) as m:
        for _ in range(3):
            m.advance(40)
    assert caplog.messages == ["scored 180 of 900 sentences, 2.0 a second, 6 min left"]


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    with progress.Meter("scored", 10, True) as meter:
        meter._bar.delay = meter._bar.mininterval = 0
        meter.advance(4.2)
    assert re.search(r"4/10 \[\S+<\S+, +[\d.]+ sentences/s", terminal.getvalue())


def test_a_dry_run_shows_the_first_item_as_it_will_be_scored(score):
    rows = ["item,condition,context,text", "1,good,Zzz.,A / b", "2,good,,Z", "1,bad,Zzz.,A / c"]
    Path("few.csv").write_text("\n".join(rows))
    shown = score("few.csv", "--dry-run", "--region-marker", "/").stdout
    good, bad = (block.splitlines() for block in shown.strip().split("\n\n")[2:])
    assert [line.split(None, 1)[1] for line in good[:4]] == ["good", "'Zzz.'", "'A b'", "'A' | 'b'"]
    assert good[4].endswith("Z z z .")
    assert (good[5].split(), bad[5].split()[-1]) == (["scored", "Ġ", "A", "Ġ", "b"], "c")


def test_the_summary_says_how_long_the_device_waited_and_for_what(cli, tiny_model, monkeypatch):
    real, clock = Engine.prepare, SimpleNamespace(now=0.0)
    waiting = threading.Event()

    def read_clock():
        if threading.current_thread() is threading.main_thread() and clock.armed:
            waiting.set()
        return clock.now

    def score_and_arm(loop, scheduler, score=Loop.score):
        clock.armed = True
        score(loop, scheduler)

    def slow_prepare(*given):
        waiting.wait()
        clock.now += 7
        return real(*given)

    clock.armed = False
    monkeypatch.setattr(Loop, "score", score_and_arm)
    monkeypatch.setattr(Engine, "prepare", slow_prepare)
    fake = SimpleNamespace(perf_counter=read_clock, monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", fake)
    said = cli("score", "in.csv", "-m", tiny_model, "-o", "out.csv").stderr
    assert "The device waited 7.0 s: 7.0 s for tokenizing and planning, 0.0 s for" in said


def test_the_input_is_staged_while_the_model_loads(score, monkeypatch):
    real = Engine.__init__

    def load_once_staged(*given):
        for _ in range(3000):
            if Path("out.csv.unfinished/staged.json").exists():
                return real(*given)
            time.sleep(0.01)
        pytest.fail("staging waited for the model")

    monkeypatch.setattr(Engine, "__init__", load_once_staged)
    assert score("in.csv", "-o", "out.csv").exit_code == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_standard_output_on_a_full_disk_ends_with_one_line(cli, score):
    score("in.csv", "-o", "0.parquet", "--shard", "0/1")
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "pairscore", "merge", "0.parquet"]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "No space left" in ended.stderr


def test_help_shows_the_few_options_that_matter_first(cli):
    first = cli("score", "--help").stdout.split("Options:")[1].split("\n\n")[0]
    assert re.findall(r"^  (?:-\w, )?(--[\w-]+)", first, re.MULTILINE) == [
        *("--model", "--output", "--limit", "--level", "--fast"),
        *("--overwrite", "--dry-run", "--quiet", "--help"),
    ]


def test_a_run_shows_its_first_item_unless_it_is_quiet(score):
    Path("few.csv").write_text(
        "item,condition,context,text\n7,a,Rain.,Owls hunt.\n8,a,,No.\n7,b,,Ow\n"
    )
    said = score("few.csv").stderr
    shown = re.findall(r"^  (\w+) +(.*)$", said, re.MULTILINE)
    assert shown == [
        *(("condition", "a"), ("context", "'Rain.'"), ("text", "'Owls hunt.'")),
        *(("condition", "b"), ("context", "none"), ("text", "'Ow'")),
    ]
    assert "first item" not in score("few.csv", "-q").stderr


def test_a_users_numbers_keep_their_type_and_words_are_called_words(score):
    Path("words.csv").write_text("item,word,rt,code,n\n1,Owls,310.5,007,1\n1,2,,12,2\n")
    assert "2 of 2 words" in score("words.csv", "--word-rows", "word", "-o", "o.arrow").stderr
    found = pl.read_ipc("o.arrow").select("word", "rt", "code", "n")
    assert found.rows() == [("Owls", 310.5, "007", 1), ("2", None, "12", 2)]


def test_formulas_are_written_bare_only_on_request(score, cli):
    Path("f.csv").write_text("text\n=1+1\n")
    score("f.csv", "-o", "safe.csv", "--shard", "0/1")
    score("f.csv", "-o", "plain.csv", "--plain-csv")
    cli("merge", "safe.csv", "-o", "merged.csv", "--plain-csv")
    written = [pl.read_csv(f"{name}.csv")["text"][0] for name in ("safe", "plain", "merged")]
    assert written == ["'=1+1", "=1+1", "=1+1"]


def test_conditions_that_were_read_by_different_rules_are_not_compared(score, cli):
    for name, options in (("good", ["--verbatim"]), ("bad", [])):
        Path("one.csv").write_text(f"item,condition,text\na,{name},So {name}. <eos>\n")
        score("one.csv", "-o", f"{name}.csv", *options)
    refused = cli("compare", "good.csv", "bad.csv")
    assert refused.exit_code == 2 and "verbatim" in refused.stderr
