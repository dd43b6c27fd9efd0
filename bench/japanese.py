"""Times the host on Japanese text, beside the bare rates of SentencePiece and MeCab.

A job runs from Parquet to Parquet with the model left out. An item is a は/が pair with up to two
sentences of context, from KWDLC and the Wikipedia Annotated Corpus (Kyoto University).
"""

import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from bench.host import StandIn, run_without_model
from bench.scale import record
from pairscore.experiments.sources import fetch
from pairscore.experiments.topic.knp import plain_sentences
from pairscore.tokens.mecab import tagger
from pairscore.tokens.pieces import PieceTokenizer

CORPORA = ("KWDLC", "WikipediaAnnotatedCorpus")
DICTIONARY = "unidic-lite"


def read_sentences() -> list[str]:
    paths = [path for name in CORPORA for path in sorted(fetch(name).glob("knp/*/*.knp"))]
    return list(dict.fromkeys(sentence for path in paths for sentence in plain_sentences(path)))


def pairs_of(sentences: list[str], count: int) -> pl.DataFrame:
    """Make pairs, with no sentence twice until all are used: a repeat is segmented only once."""
    random, rounds = np.random.default_rng(0), -(-3 * count // len(sentences))
    order = np.concatenate([random.permutation(len(sentences)) for _ in range(rounds)])
    first, second, text = (pl.Series(sentences)[order[at::3][:count]] for at in range(3))
    with_particle = text.str.replace(r"^([^はが]*$)", "それは${1}")
    return pl.DataFrame(
        {
            "context": first + second,
            "s_ha": with_particle.str.replace("[はが]", "は"),
            "s_ga": with_particle.str.replace("[はが]", "が"),
        }
    )


def train(lines: list[str]) -> SentencePieceProcessor:
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=8000,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def bare_seconds(table: pl.DataFrame, tokenize: Callable[[list[str]], Any]) -> float:
    """Time the libraries' own calls on strings in memory, with no offsets and results unread."""
    joined = table.select(pl.concat_list(pl.col("context") + pl.col(c) for c in ("s_ha", "s_ga")))
    strings = joined.to_series().explode().to_list()
    began = time.perf_counter()
    for start in range(0, len(strings), 4096):
        tokenize(strings[start : start + 4096])
    return time.perf_counter() - began


def measure(sentences: list[str], count: int, segmenter: str, runs: int) -> dict[str, Any]:
    def segment(strings: list[str]) -> list[str]:
        return strings if segmenter == "none" else list(map(tagger(segmenter).parse, strings))

    processor = train(segment(sentences[::3]))
    model = StandIn(PieceTokenizer(processor, "SentencePiece", segmenter=segmenter), 0)
    table, bare, ours = pairs_of(sentences, count), [], []
    with tempfile.TemporaryDirectory(prefix="pairscore-bench-") as folder:
        source = Path(folder, "in.parquet")
        table.head(200).write_parquet(source)
        run_without_model(source, model)  # loads the kernels
        table.write_parquet(source)
        for _ in range(runs):
            bare.append(bare_seconds(table, lambda strings: processor.encode(segment(strings))))
            summary = run_without_model(source, model)
            ours.append(summary.seconds)
    bare_rate, rate = (count / statistics.median(seconds) for seconds in (bare, ours))
    return {
        "segmenter": segmenter,
        "pairs": count,
        "bare_pairs_per_s": round(bare_rate),
        "pairs_per_s": round(rate),
        "share": round(rate / bare_rate, 2),
        "phases_of_last_run": {name: round(spent, 2) for name, spent in summary.phases.items()},
    }


@click.command(help=__doc__)
@click.option(
    "--pairs", default=100_000, help="Without MeCab. With it, each sentence is used once."
)
@click.option("--runs", default=3, help="Interleaved runs, of which the median is taken.")
def main(pairs: int, runs: int) -> None:
    sentences = read_sentences()
    counts = {"none": pairs, DICTIONARY: min(pairs, len(sentences) // 3)}
    record("japanese", [measure(sentences, count, name, runs) for name, count in counts.items()])


if __name__ == "__main__":
    main()
