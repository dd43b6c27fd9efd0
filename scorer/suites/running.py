"""Score the suites' sentences in one job, and judge each item by its predictions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stimuli.join import UNSPACED
from pairscore.suites.formula import Region, evaluate
from pairscore.suites.reading import Sentence, Suite, read_each_suite

if TYPE_CHECKING:
    from pairscore.api import Scorer

Source = str | Path | Mapping[str, Any]
Key = tuple[str, int, str]  # suite, item, condition
_METRICS: dict[str, Callable[[list[float]], float]] = {
    "sum": sum,
    "mean": fmean,
    "median": median,
    "range": lambda values: max(values) - min(values),
    "max": max,
    "min": min,
}
_SCHEMA: dict[str, Any] = {
    "suite": pl.String,
    "item": pl.Int64,
    "correct": pl.Boolean,
    "status": pl.String,
    "model": pl.String,
}


class _Undefined(Exception):
    """Why an item cannot be judged."""


def run_suites(
    sources: Source | Iterable[Source],
    scorer: "Scorer",
    *,
    predictions: str = "all",
    progress: bool = False,
) -> pl.DataFrame:
    """Give each item a row: `suite`, `item`, `correct`, `status` and `model`.

    An item is correct if all its suite's predictions hold, or with `predictions="first"` the first.
    """
    return score_suites(read_suites(sources, predictions), scorer, progress)[0]


def read_suites(sources: Source | Iterable[Source], predictions: str) -> list[Suite]:
    """Read and check every suite."""
    if predictions not in ("all", "first"):
        raise PairscoreError(f"predictions must be all or first, not {predictions!r}")
    listed = [sources] if isinstance(sources, str | Path | Mapping) else list(sources)
    suites = [each for source in listed for each in read_each_suite(source, predictions == "first")]
    if not suites:
        raise PairscoreError("no suite was given")
    name, count = Counter(suite.name for suite in suites).most_common(1)[0]
    if count > 1:
        raise PairscoreError(f"{count} suites are named {name!r}; give each its own meta.name")
    return suites


def score_suites(
    suites: Sequence[Suite], scorer: "Scorer", progress: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the verdict on each item, and the scores of each region."""
    score = partial(scorer.score, verbatim=True, progress=progress)
    separator = scorer.provenance["separator"]
    table = stimuli(suites, None if separator == "auto" else separator)
    scores = _named(score(table, level="region"), suites)
    tokens: dict[tuple[Key, int], list[float]] = defaultdict(list)
    if by_token := [suite.name for suite in suites if suite.metric != "sum"]:
        wanted = table.filter(pl.col("suite").is_in(by_token))
        tokens = _token_surprisals(score(wanted, level="token"), scores)
    return judge(suites, scores, tokens), scores


def judge(
    suites: Sequence[Suite],
    scores: pl.DataFrame,
    tokens: Mapping[tuple[Key, int], list[float]] | None = None,
) -> pl.DataFrame:
    """Judge each item from its regions' scores. Metrics other than the sum need the `tokens`."""
    units: dict[Key, list[dict[str, Any]]] = defaultdict(list)
    for row in scores.drop("text").iter_rows(named=True):
        units[row["suite"], row["item"], row["condition"]].append(row)

    def value(suite: Suite, item: int, region: Region) -> float:
        key, sentence = (
            (suite.name, item, region.condition),
            suite.items[item].get(region.condition),
        )
        if sentence is None:
            raise _Undefined(f"missing condition: {region.condition!r}")
        if (status := units[key][0]["status"]) != "ok":
            raise _Undefined(f"unscored condition: {region.condition}, {status}")
        if region.number is not None and region.number not in sentence:
            raise _Undefined(f"missing region: {region.number} of {region.condition}")
        total = 0.0
        for index, number in enumerate(sentence):
            if region.number not in (None, number):
                continue
            bits = units[key][index]["surprisal"]
            if suite.metric == "sum" and (bits is not None or region.number is None):
                total += bits or 0.0  # without a start token, sums skip the first token
            elif suite.metric != "sum" and tokens and tokens[key, index]:
                total += _METRICS[suite.metric](tokens[key, index])
            elif region.number is not None:
                raise _Undefined(f"region without a scored token: {number} of {region.condition}")
        return total

    rows, model = [], scores["model"][0]
    for suite in suites:
        for item in suite.items:
            correct: bool | None
            try:
                held = [evaluate(each, partial(value, suite, item)) for each in suite.predictions]
                correct, status = all(held), "ok"
            except _Undefined as reason:
                correct, status = None, str(reason)
            rows.append((suite.name, item, correct, status, model))
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")


def stimuli(suites: Sequence[Suite], separator: str | None) -> pl.DataFrame:
    """Make a long table whose `regions` come out joined as SyntaxGym joins them."""
    rows = []
    for suite in suites:
        # The scorer's own rule would drop the space before a comma, but keeps a space it is given.
        # A separator of the user's is the scorer's to put in.
        space = " " if separator is None and not _is_unspaced(suite) else ""
        for item, conditions in suite.items.items():
            for condition, sentence in conditions.items():
                pieces = _spaced(sentence, space)
                rows.append((suite.name, item, condition, pieces))
    return pl.DataFrame(rows, schema=["suite", "item", "condition", "regions"], orient="row")


def _is_unspaced(suite: Suite) -> bool:
    """Tell whether the suite is written in a script without spaces, loan words in Latin aside."""
    texts = pl.Series(
        ["".join(sentence.values()) for item in suite.items.values() for sentence in item.values()]
    )
    unspaced = texts.str.count_matches(UNSPACED).sum()
    return unspaced > texts.str.count_matches(r"\p{L}").sum() / 3


def _spaced(sentence: Sentence, space: str) -> list[str]:
    pieces: list[str] = []
    for content in sentence.values():
        pieces.append(space + content if content and any(pieces) else content)
    return pieces


def _named(scores: pl.DataFrame, suites: Sequence[Suite]) -> pl.DataFrame:
    """Give regions their suite's names, numbered where two share one."""
    rows = []
    for suite in suites:
        uses = Counter(suite.region_names.values())
        for item, conditions in suite.items.items():
            for condition, sentence in conditions.items():
                for index, number in enumerate(sentence):
                    name = suite.region_names.get(number, "")
                    label = name if name and uses[name] == 1 else f"{name} {number}".strip()
                    rows.append((suite.name, item, condition, index, label))
    keys = ["suite", "item", "condition", "index"]
    schema: dict[str, Any] = {**scores.select(keys).schema, "region_name": pl.String}
    names = pl.DataFrame(rows, schema=schema, orient="row")
    bare = scores.drop("regions", "region_name", strict=False)
    return bare.join(names, on=keys, how="left", maintain_order="left")


def _token_surprisals(
    tokens: pl.DataFrame, scores: pl.DataFrame
) -> dict[tuple[Key, int], list[float]]:
    """List each region's token surprisals. Regions take the sentence's scored tokens in order."""
    keys = ["suite", "item", "condition"]
    scored = tokens.drop_nulls("surprisal").group_by(keys).agg("surprisal")
    spans = scores.drop_nulls(["index", "n_tokens"]).select(
        *keys,
        "index",
        "n_tokens",
        first=(pl.col("n_tokens").cum_sum() - pl.col("n_tokens")).over(keys),
    )
    sliced = spans.join(scored, on=keys).select(
        *keys, "index", pl.col("surprisal").list.slice(pl.col("first"), pl.col("n_tokens"))
    )
    return defaultdict(list, {(row[:3], row[3]): row[4] for row in sliced.iter_rows()})
