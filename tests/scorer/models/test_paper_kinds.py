"""Each kind of model that the papers use, at every level and through the command."""

import math

import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pairscore
from pairscore import Scorer
from pairscore.cli import main
from tests.tiny_fairseq import distributions, ids_of, save_folder
from tests.tiny_japanese import COLORFULSCOOP, RINNA, awkward_text, save_gpt2, sentences


def trained(folder, preset, **sizes):
    corpus = folder.with_suffix(".txt")
    corpus.write_text("\n".join(sentences(100)), "utf-8")
    pairscore.train(corpus, folder, preset=preset, updates=2, vocab_size=80, width=12, **sizes)


KINDS = {
    "trained transformer": lambda folder: trained(folder, "trans-s-small", ffn=16),
    "trained lstm": lambda folder: trained(
        folder, "lstm-small", hidden=16, segmenter="unidic-lite"
    ),
    "fairseq lstm": lambda folder: save_folder(folder, cutoffs=(12, 30)),
    "fairseq transformer": lambda f: save_folder(
        f, "transformer_lm_gpt", {"tokens_per_sample": 512}
    ),
    "colorfulscoop": lambda folder: save_gpt2(folder, "BertGenerationTokenizer", COLORFULSCOOP),
    "rinna, with bytes": lambda f: save_gpt2(f, "T5Tokenizer", RINNA | {"byte_fallback": True}),
}
ROWS = {
    "context": [None, "雨が降った。", "ｶﾞｽ㍿"],
    "regions": [["花子は", "猫を", "見た。"], ["𩸽を", "焼く"], ["の", "DVDが😀", "見た"]],
}


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("kinds") / "model"
    KINDS[request.param](path)
    return str(path)


@pytest.fixture(scope="module")
def scorer(folder):
    return Scorer(folder, device="cpu")


def test_tokens_words_and_regions_each_sum_to_the_sentence(scorer):
    regions = st.lists(awkward_text.map(lambda text: text[:8]), min_size=1, max_size=3)

    @settings(max_examples=8)
    @example([(None, ["㍿"])])
    @given(st.lists(st.tuples(st.none() | awkward_text, regions), min_size=4, max_size=10))
    def check(rows):
        table = {
            "context": ROWS["context"] + [context for context, _ in rows],
            "regions": ROWS["regions"] + [parts for _, parts in rows],
        }
        table["row"] = list(range(len(table["context"])))
        whole = scorer.score(table).filter(status="ok")
        assert whole["row"].to_list()[:3] == [0, 1, 2]
        for level in ("token", "word", "region"):
            units = scorer.score(table, level=level, words="unidic-lite").filter(status="ok")
            sums = units.group_by("row").agg(pl.sum("logprob", "n_tokens")).sort("row")
            assert sums.select("row", "n_tokens").equals(whole.select("row", "n_tokens"))
            # With no start token, a first word is null even if its later tokens are scored.
            partial = units.filter(pl.col("logprob").is_null(), pl.col("n_tokens") > 0)
            assert partial.is_empty() or (level == "word" and partial["index"].max() == 0)
            complete = ~whole["row"].is_in(partial["row"].to_list())
            found, right = (frame["logprob"].filter(complete).to_list() for frame in (sums, whole))
            assert found == pytest.approx(right, abs=1e-4)
            for text, start, end, unit in units.select("text", "start", "end", level).iter_rows():
                assert unit == text[start:end]

    check()


def test_the_command_gives_the_same_scores(folder, scorer, tmp_path):
    pl.DataFrame(ROWS).write_ndjson(tmp_path / "in.jsonl")
    command = [
        "score",
        str(tmp_path / "in.jsonl"),
        "-m",
        folder,
        "-o",
        str(tmp_path / "out.parquet"),
    ]
    result = CliRunner().invoke(main, [*command, "--level", "region", "--batch-tokens", "3"])
    assert result.exit_code == 0, result.output
    found, expected = pl.read_parquet(tmp_path / "out.parquet"), scorer.score(ROWS, level="region")
    assert found["logprob"].to_list() == pytest.approx(expected["logprob"].to_list(), abs=1e-4)


def test_bfloat16_stays_close(folder, scorer):
    found, expected = Scorer(folder, dtype="bfloat16").score(ROWS), scorer.score(ROWS)
    assert found["logprob"].to_list() == pytest.approx(expected["logprob"].to_list(), rel=0.02)


def test_the_word_correction_with_an_adaptive_softmax(tmp_path):
    checkpoint = save_folder(tmp_path, cutoffs=(12, 30))
    symbols = [line.split()[0] for line in (tmp_path / "dict.txt").read_text("utf-8").splitlines()]
    boundary = [2, *(i + 4 for i, symbol in enumerate(symbols) if symbol.startswith("▁"))]
    before, ids = [2, *ids_of(tmp_path, "dvd")], [2, *ids_of(tmp_path, "dvd vd")]
    table = distributions(checkpoint, ids)
    mass = table[:, boundary].exp().sum(1)
    expected = sum(table[t - 1, ids[t]] for t in range(len(before), len(ids)))
    expected += math.log(mass[-1] / mass[len(before) - 1])
    words = Scorer(str(tmp_path)).score(["dvd vd"], level="word", word_correction=True)
    assert words["logprob"][1] == pytest.approx(float(expected), abs=1e-4)
