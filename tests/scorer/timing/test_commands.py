import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pairscore.cli import main
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from tests.contenders import ContenderInThisProcess

RELEASED = Path(__file__).parents[2] / "release" / "samples" / "bench.json"


def test_bench_reports_on_the_users_own_file(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("pairscore.timing.machine.peak_gflops", lambda *_: 100.0)
    (source := tmp_path / "pairs.csv").write_text(
        "sentence_good,sentence_bad\nxyz,xyq\n,q\nleft,out\n"
    )
    arguments = [
        "bench",
        str(source),
        "-m",
        tiny_model,
        "--items",
        "2",
        "-o",
        str(tmp_path / "out.json"),
    ]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "out.json").read_text())
    # The nodes are <s>, x and y, which see 1, 2 and 3 keys, in 2 layers of width 32.
    operations = 3 * 2 * (2 * 12 * 32 * 32 + 304 * 32) + 2 * 6 * 4 * 32
    assert report["work"] == {"sentences": 3, "tokens": 10, "forward": 3, "operations": operations}
    ours = report["results"][0]
    assert ours["least"] <= ours["seconds"] <= ours["most"]
    assert ours["tokens_per_s"] == pytest.approx(10 / ours["seconds"])
    assert ours["largest_difference"] < 1e-3
    assert CliRunner().invoke(main, arguments).exit_code == 2

    released = json.loads(RELEASED.read_text())
    assert released["format_version"] == report["format_version"]
    assert released.keys() <= report.keys()
    assert released["work"].keys() <= report["work"].keys()
    for then, now in zip(released["results"], report["results"], strict=True):
        assert then.keys() <= now.keys()


@pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")
def test_bench_gives_fast_a_row_of_its_own(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("pairscore.timing.machine.peak_gflops", lambda *_: 100.0)
    monkeypatch.setattr("pairscore.timing.own_data.ContenderProcess", ContenderInThisProcess)
    lines = [f"the cat {number};{number} owls hunt" for number in range(140)]
    (source := tmp_path / "pairs.dat").write_text("\n".join(["first;second", *lines]))
    options = ["--fast", "--format", "csv", "--delimiter", ";", "--repeats", "1", "--device", "cpu"]
    options += ["--condition", "good=first", "--condition", "bad=second"]
    arguments = ["bench", str(source), "-m", tiny_model, *options]
    result = CliRunner().invoke(main, [*arguments, "-o", str(tmp_path / "out.json")])
    assert result.exit_code == 0, result.output
    fast = json.loads((tmp_path / "out.json").read_text())["results"][1]
    assert fast["contender"] in result.output
    assert (fast["fast"]["arithmetic"], fast["flipped"]) == ("int16", 0)
    assert 1e-5 < fast["largest_difference"] < 0.05
    assert CliRunner().invoke(main, [*arguments, "--dtype", "float16"]).exit_code == 2


def test_demo_shows_every_pair(tiny_model):
    result = CliRunner().invoke(main, ["demo", "-m", tiny_model])
    assert result.exit_code == 0, result.output
    assert f"in {result.output.count('[prefers')} of 10 pairs" in result.output


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from pairscore.cli import main; main(['--help'], standalone_mode=False); "
        "assert not {'torch', 'polars', 'numba'} & set(sys.modules)"
    )
    assert (
        "reproduce"
        in subprocess.run(
            [sys.executable, "-c", code], check=True, capture_output=True, text=True
        ).stdout
    )
