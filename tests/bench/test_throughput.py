import json
import math

import pytest
from click.testing import CliRunner

from bench import throughput, workloads
from bench.__main__ import main
from bench.peers import Padded
from bench.throughput import best_batch
from bench.verdicts import check_verdicts
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.timing.figures import flipped_verdicts
from pairscore.timing.race import interleave
from tests.contenders import ContenderInThisProcess


@pytest.mark.parametrize("fastest", [1, 2, 8, 16, 256])
def test_a_peer_gets_its_fastest_batch_size(fastest):
    tried = []

    def seconds(batch):
        tried.append(batch)
        return abs(math.log2(batch / fastest))

    assert best_batch(seconds, 8) == fastest
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize(
    ("found", "flipped"),
    [
        ([-1, -2, -5, -6, -7, -7], 0),
        ([-2, -1, -5, -6, -7, -7], 1),
        ([-1, -1, -6, -5, -7, -7], 2),  # a tie is not the verdict either
        ([-1, -2, -5, -6, -8, -7], 0),  # float32 itself cannot order the last pair
    ],
)
def test_flipped_verdicts_are_counted_by_item(found, flipped):
    assert flipped_verdicts("aabbcc", found, [-1, -2, -5, -5.01, -7, -7.0005]) == flipped


def test_options_choose_a_part_of_a_race(tmp_path, monkeypatch):
    races = []
    monkeypatch.setattr("bench.__main__.run_race", lambda race: races.append(race) or {})
    monkeypatch.setattr("bench.plot.draw", lambda *_: None)
    words = "pythia --workload long --rival lm-eval --batch lm-eval=16 --batch long:lm-eval=2"
    result = CliRunner().invoke(main, [*words.split(), "--share", "0.5", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    (race,) = races
    assert (race.workloads, race.rivals, race.share) == (("long",), ("lm-eval",), 0.5)
    assert (race.batches["topic", "lm-eval"], race.batches["long", "lm-eval"]) == (16, 2)
    assert json.loads((tmp_path / "pythia.json").read_text())["format_version"] == 1
    assert CliRunner().invoke(main, ["gpt2", "--batch", "nobody=3"]).exit_code == 2


def test_a_run_that_has_taken_long_enough_is_not_repeated():
    timings = interleave({"slow": lambda: (12, "a"), "quick": lambda: (1, "b")}, 3, enough=20)
    assert [(timing["runs"], result) for timing, result in timings.values()] == [(2, "a"), (3, "b")]


class _Contrary(Padded):
    def run(self, pairs, batch):
        return [-score for score in super().run(pairs, batch)]


@pytest.fixture
def made_up_blimp(monkeypatch):
    texts = [text for n in range(130) for text in (f"the cats sleep on the mat {n}", f"{n}")]
    monkeypatch.setattr(workloads, "blimp", lambda *_, **__: [("", text) for text in texts])


@pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")
def test_a_race_compares_the_same_rows(tiny_model, made_up_blimp, monkeypatch):
    monkeypatch.setattr(throughput, "ContenderProcess", ContenderInThisProcess)
    monkeypatch.setattr(throughput, "PEERS", {"right": Padded, "wrong": _Contrary})
    monkeypatch.setattr(throughput.machine, "peak_gflops", lambda *_: 1.0)
    rivals, batches = (
        (throughput.FAST, "right", "wrong"),
        {("blimp", "right"): 64, ("blimp", "wrong"): 64},
    )
    report = throughput.run_race(throughput.Race(tiny_model, 1, 1.0, ("blimp",), rivals, batches))
    ours, fast, right, wrong = report["results"]
    assert [row["flipped"] for row in (ours, fast, right, wrong)] == [0, 0, 0, 130]
    assert max(ours["largest_difference"], right["largest_difference"]) < 1e-3
    assert fast["fast"]["arithmetic"] == "int16"
    assert right["times_ours"] == pytest.approx(right["seconds"] / ours["seconds"])


@pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")
def test_the_check_of_verdicts_compares_two_arithmetics(tiny_model, made_up_blimp):
    report = check_verdicts(tiny_model, 130)
    assert (report["pairs"], report["flipped"]) == (130, {"sum": 0, "mean": 0})
    assert 1e-5 < report["largest_error"] < 0.05
