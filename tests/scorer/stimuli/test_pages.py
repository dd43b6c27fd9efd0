"""Each layout of inputs.md reads its own example."""

import re
import shlex

import pytest

from pairscore.cli.score import score
from tests.scorer.reports.test_tutorial import DOCS
from tests.scorer.stimuli.reading import stimuli_of_files


def layouts():
    section = (DOCS / "inputs.md").read_text("utf-8").split("## Layouts")[1].split("\n## ")[0]
    rows = [re.split(r"(?<!\\)\|", line)[1:4] for line in section.splitlines() if "<br>" in line]
    return [pytest.param(cells, options, id=shape.strip()) for shape, cells, options in rows]


@pytest.mark.parametrize(("rows", "options"), layouts())
def test_each_layout_reads_its_rows(tmp_path, caplog, rows, options):
    lines = re.findall(r"`(.*?)`", rows)
    path = tmp_path / ("a.csv" if "," in lines[0] else "a.txt")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    words = shlex.split(options.strip(" `").replace(r"\|", "|"))
    parsed = score.make_context("score", [str(path), "-m", "model", *words]).params
    given = {word[2:].replace("-", "_") for word in words if word.startswith("--")}
    result = stimuli_of_files(path, **{name: parsed[name] for name in given})
    assert result.height in (2, 3, 6) and result["item"].n_unique() == 1
    assert result["_text"].n_unique() > 1 or result["_context"].n_unique() > 1
    assert result["_status"].is_null().all() and not caplog.text
