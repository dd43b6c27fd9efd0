import polars as pl
import pytest
import torch

from pairscore import PairscoreError, Scorer, score_files
from pairscore.jobs.pages import read_pages


def test_score_files_takes_what_a_scorer_takes(cli, tiny_model, table, same):
    score_files("in.csv", "out.parquet", tiny_model, bos=None, dtype=torch.float32, variants=None)
    same(pl.read_parquet("out.parquet"), Scorer(tiny_model, bos="None").score(table))


@pytest.mark.parametrize(
    "option", [{"quiet": True}, {"shard": "2/2"}, {"tokenizer": object()}, {"revision": 1000}]
)
def test_a_bad_option_is_named(cli, tiny_model, option):
    with pytest.raises(PairscoreError, match=next(iter(option))):
        score_files("in.csv", "out.parquet", tiny_model, **option)


def test_a_job_takes_no_model_in_memory(cli):
    with pytest.raises(PairscoreError, match="model must be a name or a path"):
        score_files("in.csv", "out.parquet", torch.nn.Linear(1, 1))


def test_a_file_that_vanishes_during_a_job_calls_for_another_run(tmp_path):
    with pytest.raises(PairscoreError, match=r"missing\. Run the same command again"):
        next(read_pages(tmp_path / "work"))
