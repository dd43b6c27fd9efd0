"""What a question means for these scores: their conditions and regions, and the default tables."""

import re
from dataclasses import replace

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.question import Question
from pairscore.stats.stored import Scores

# A word in the names of two conditions, and the statistic that such a pair is for.
_KNOWN_PAIRS = (
    ("good", "bad", "accuracy"),
    ("grammatical", "ungrammatical", "accuracy"),
    ("acceptable", "unacceptable", "accuracy"),
    ("top", "nom", "preference"),
)


def settle(scores: Scores, asked: Question) -> Question:
    """The question with names as the scores spell them, and with its defaults."""
    rows = scores.frame
    present = rows["_condition"].drop_nulls().unique(maintain_order=True).to_list()
    levels = {file.level for file in scores.files}
    if levels == {"suite"}:
        for name in ("region", "contrasts", "interaction", "delta", "ratings", "gold", "measure"):
            if getattr(asked, name):
                raise PairscoreError(
                    f"a suite's verdicts have no scores for {name}; keep them with `suite --scores`"
                )
        return asked
    if len(present) < 2 and not asked.ratings:
        raise PairscoreError(
            f"comparing needs two conditions, and the scores have {cells.listing(present)}. Give "
            "the stimuli a column `condition`, or name the columns that hold it with --factors"
        )

    def known(names: tuple[str, ...]) -> tuple[str, ...]:
        found = tuple(cells.require(name, present, "condition", "the scores") for name in names)
        if len(set(found)) < len(found):
            raise PairscoreError(f"{','.join(names)} names a condition twice")
        return found

    conditions, purpose = _recognise(known(asked.conditions) or tuple(present))
    if asked.conditions:
        conditions, purpose = known(asked.conditions), purpose or "accuracy"
    interaction = known(asked.interaction) or _crossed(scores, asked)
    tests = asked.contrasts or interaction or asked.region or "region" in levels
    stats = list(asked.stats) or [purpose] * bool(purpose and not asked.contrasts)
    if not asked.stats and not purpose and len(conditions) == 2 and not tests:
        stats.append("preference")
    if asked.contrasts or asked.interaction or (not asked.stats and (tests or not purpose)):
        stats += ["contrasts"] * (len(conditions) > 1)
    if asked.delta:
        stats.append("preference")
    if "preference" in stats and len(conditions) != 2:
        raise PairscoreError(f"a preference needs two --conditions of: {cells.listing(present)}")
    if "accuracy" in stats and not purpose:
        raise PairscoreError(
            "accuracy needs to know which condition should win. Put it first in --conditions: "
            f"{cells.listing(present)}"
        )
    return replace(
        asked,
        stats=tuple(dict.fromkeys(stats)),
        conditions=conditions if len(conditions) > 1 else (),
        contrasts=tuple(map(known, asked.contrasts)),
        interaction=interaction,
        region=_regions(scores, asked.region),
    )


def _recognise(conditions: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    if len(conditions) == 2:
        for order in (conditions, conditions[::-1]):
            first, second = (re.findall("[a-z]+", name.lower()) for name in order)
            for one, other, purpose in _KNOWN_PAIRS:
                if one in first and other in second:
                    return order, purpose
    return conditions, ""


def _crossed(scores: Scores, asked: Question) -> tuple[str, ...]:
    """The four cells of two factors with two levels each."""
    if len(asked.factors) != 2 or asked.conditions:
        return ()
    rows = scores.frame.drop_nulls("_condition")
    columns = [rows[cells.require(n, rows.columns, "column", "the scores")] for n in asked.factors]
    outer, inner = (cells.labels(c, "the scores").unique(maintain_order=True) for c in columns)
    return tuple(f"{a}/{b}" for a in outer for b in inner) if len(outer) == len(inner) == 2 else ()


def _regions(scores: Scores, wanted: tuple[str, ...]) -> tuple[str, ...]:
    if not wanted:
        return ()
    rows = scores.pick(["region"]).drop_nulls(["_label", "_index"])
    if rows.is_empty():
        raise PairscoreError("--region needs scores made with `pairscore score --level region`")
    labels = rows["_label"].unique(maintain_order=True).to_list()
    found = []
    for name in wanted:
        if name.isdecimal() and name not in labels and len(name) < 9:  # a place, counted from 1
            there = rows.filter(pl.col("_index") == int(name) - 1)["_label"].unique()
            if len(there) > 1:
                raise PairscoreError(
                    f"region {name} is not the same in every item ({cells.listing(there.sort())}); "
                    "give --region its name"
                )
            name = there[0] if len(there) else name
        found.append(cells.require(name, labels, "region", "the scores"))
    return tuple(dict.fromkeys(found))
