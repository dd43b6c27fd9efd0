"""The R code of docs/r.md, run by R."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.scorer.reports.test_tutorial import DOCS, WORDS, blocks, commands, printed

_PACKAGES = 'quit(status = length(find.package(c("reticulate", "lme4"), quiet = TRUE)) != 2)'
# What to keep after each of the page's blocks.
_KEPT = (
    "kept <- list(by_file = fixef(fit)[[4]], flag = class(regions$crosses_boundary))",
    """kept$in_memory <- fixef(fit)[[4]]
    kept$effect <- effects$difference[effects$effect == "verb_type:comma"]
    kept$top <- lengths(tokens$top_pieces)
    kept$statuses <- as.data.frame(scorer$score(data.frame(text = c("猫が", NA))))$status""",
    """kept$slope <- fixef(fit)[["surprisal"]]
    kept$rows <- c(nobs(baseline), nobs(fit))
    cat(jsonlite::toJSON(kept, auto_unbox = TRUE, digits = NA), file = "kept.json")""",
)


def require_r():
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", _PACKAGES]).returncode:
        pytest.skip("needs R, with the packages reticulate and lme4")
    if not sysconfig.get_config_var("Py_ENABLE_SHARED") and not list(
        Path(sysconfig.get_config_var("LIBDIR")).glob("libpython3*")
    ):
        pytest.skip("reticulate needs a Python with a shared library")


def test_the_page_leads_from_stimuli_to_lmer(tiny_model, tmp_path, monkeypatch):
    require_r()
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DOCS, "docs")
    score_regions, score_readers, write_table, *_ = commands("r.md", tiny_model)
    printed(*score_regions)

    # Six readers, whose rows are shuffled. Their times rise by 4 for each bit.
    rng = np.random.default_rng(0)
    texts = (
        {"item": n, "position": range(1, 17), "word": rng.permutation(WORDS)} for n in range(3)
    )
    readers = pl.DataFrame({"subject": range(6)}).join(
        pl.concat(map(pl.DataFrame, texts)), how="cross"
    )
    readers.sample(fraction=1, shuffle=True, seed=0).write_csv("readers.csv")
    printed(*score_readers)
    time = 300 + 10 * pl.col("subject") + 4 * pl.col("surprisal") + rng.normal(0, 1, len(readers))
    pl.read_parquet("words.parquet").with_columns(rt=time).write_parquet("words.parquet")
    printed(*write_table)

    code = "\n".join(map("\n".join, zip(blocks("r.md", "r"), _KEPT, strict=True)))
    Path("page.R").write_text(code.replace("openai-community/gpt2", str(tiny_model)), "utf-8")
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable, "LC_ALL": "C.UTF-8"}
    done = subprocess.run(["Rscript", "page.R"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]

    kept = json.loads(Path("kept.json").read_text("utf-8"))
    # R sorts the levels of verb_type the other way round, which turns the interaction's sign.
    assert [kept["by_file"], kept["in_memory"]] == approx([-kept["effect"]] * 2, abs=1e-3)
    assert kept["flag"] == "logical" and set(kept["top"]) == {3}
    assert kept["statuses"][0] == "ok" != kept["statuses"][1]
    assert kept["slope"] == approx(4, abs=0.1) and kept["rows"] == [6 * 3 * 15] * 2
