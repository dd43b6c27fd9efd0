"""Computes perplexity by token and by word, bits a byte, and LAMBADA's accuracy."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from pairscore.stats import cells, estimates
from pairscore.stats.estimates import Estimate
from pairscore.stats.findings import Findings
from pairscore.stats.items import Row, in_conditions, in_region, sentences, tabulate
from pairscore.stats.question import Question
from pairscore.stats.states import DUPLICATED, OK, UNPAIRED, UNSCORED

_SENTENCE = ["_id", "_condition"]
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_NEEDS = {
    "tokens": "tokens need the column n_tokens",
    "words": "words need --level word, or a text with spaces and a start token",
    "bytes": "bytes need the column text, and a start token",
}


def add_perplexity(findings: Findings) -> None:
    """Add the table `perplexity`, with a row for each group and condition."""
    scores, question = findings.scores, findings.question
    rows = in_conditions(scores.rows_for(question.region), question)
    # No verdict is at stake, and leaving a text out would change the corpus.
    texts = sentences(rows.with_columns(_doubt=OK), scores.keys, "sum", question)
    for facts in (_lengths(rows, findings), _greedy(findings)):
        texts = texts.join(facts, on=_SENTENCE, how="left", nulls_equal=True, maintain_order="left")
    findings.items["perplexity"] = texts.with_columns(_score="_value")
    findings.record(texts)
    named, ranked = texts["_condition"].count() > 0, "rank" in scores.frame.columns

    def rows_of(part: pl.DataFrame) -> Iterator[Row]:
        for (condition,), own in part.partition_by("_condition", as_dict=True).items():
            yield ({"condition": condition} if named else {}) | _row(own, ranked, question)

    findings.tables["perplexity"] = tabulate(texts, scores.groups, rows_of)


def _lengths(rows: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    """Count each text's `_n_tokens`, `_n_words`, `_n_bytes` and `_n_unknown`. Null is not known."""
    question, unit, level = findings.question, pl.col("_unit"), pl.col("_level").first()
    if question.region:
        text = unit.str.join(" ")
        size = unit.str.len_bytes().sum()
    else:
        text = pl.col("_text").first()
        size = text.str.len_bytes()
        if {"start", "end"} <= set(rows.columns):  # rows of words have only spaces between them
            span = pl.col("end").cast(pl.Int64).max() - pl.col("start").cast(pl.Int64).min()
            spaces = span - unit.str.len_chars().sum()
            size = pl.coalesce(
                size, pl.when(level == "word").then(unit.str.len_bytes().sum() + spaces)
            )
    spaced = ~text.str.contains(_UNSPACED) & ((level != "token") | (not question.region))
    whole = ~_begins_unscored(findings).any()
    by_spaces = pl.when(spaced, whole).then(text.str.count_matches(r"\S+"))
    return (
        rows.filter(in_region(question.region))
        .group_by(_SENTENCE)
        .agg(
            _n_tokens=pl.when(pl.col("_tokens").count() > 0).then(pl.col("_tokens").sum()),
            _n_words=pl.when(level == "word").then(pl.col("_logprob").count()).otherwise(by_spaces),
            _n_bytes=pl.when(whole).then(size),
            _n_unknown=pl.col("_unknown").sum(),
        )
    )


def _begins_unscored(findings: Findings) -> pl.Expr:
    """Select a text's first row if nothing preceded it, so that its first token has no score."""
    startless = [
        file.name
        for file in findings.scores.files
        if file.provenance.get("method") == "causal" and not file.provenance.get("start_token")
    ]
    alone = pl.col("_file").is_in(startless) & (pl.col("_context").fill_null("") == "")
    return (pl.col("_index") == 0) & (alone | pl.col("_logprob").is_null())


def _greedy(findings: Findings) -> pl.DataFrame:
    """Say whether each text's every token is the likeliest. A unit has only its first's `rank`."""
    rows = findings.scores.pick(["token", "word", "region", "sentence"])
    rows = rows.filter(in_region(findings.question.region), pl.col("_logprob").is_not_null())
    rank = rows.get_column("rank", default=pl.repeat(None, len(rows), eager=True))
    rows = rows.with_columns(_best=cells.numbers(rank, "the scores") == 1)
    # One token that is not the likeliest settles it, whatever the others are.
    best = pl.when(~pl.col("_best") | (pl.col("_tokens") == 1)).then("_best")
    filled = rows.filter(pl.col("_tokens").ne_missing(0))
    return filled.group_by(_SENTENCE).agg(_greedy=best.all(ignore_nulls=False))


def _row(texts: pl.DataFrame, ranked: bool, question: Question) -> Row:
    good = texts.filter(_state=OK)
    row: Row = {"n": len(good)}
    rates = {}
    for unit, needs in _NEEDS.items():
        lengths = good[f"_n_{unit}"]
        row[unit] = None if lengths.has_nulls() else int(lengths.sum())
        rates[unit] = (
            Estimate(None, note=needs)
            if lengths.has_nulls()
            else estimates.ratio(-good["_value"], lengths, question.bootstrap)
        )
    with np.errstate(over="ignore"):
        row |= rates["tokens"].transformed(np.exp).columns("token_perplexity")
        row |= rates["words"].transformed(np.exp).columns("word_perplexity")
    row |= rates["bytes"].transformed(lambda nats: nats / math.log(2)).columns("bits_per_byte")
    notes = [rate.note for rate in rates.values()]
    if ranked:
        greedy = (
            Estimate(None, note="greedy needs `score --level token --predictors rank`")
            if good["_greedy"].has_nulls()
            else estimates.proportion(int(good["_greedy"].sum()), len(good), question.bootstrap)
        )
        row |= greedy.columns("greedy")
        notes.append(greedy.note)
    if unknown := int(good["_n_unknown"].sum()):
        notes.append(f"{unknown:,} unknown tokens lower these figures")
    left_out = {"unpaired": UNPAIRED, "duplicated": DUPLICATED, "unscored": UNSCORED}
    row |= {name: int((texts["_state"] == state).sum()) for name, state in left_out.items()}
    return row | {"note": estimates.notes(*notes)}
