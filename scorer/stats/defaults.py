"""Settles what a question means for these scores: its conditions, regions and default tables."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.contrasts import MAX_CONDITIONS
from pairscore.stats.question import Question
from pairscore.stats.stored import StoredScores

# The words by which the names of two conditions differ, and the statistic that such a pair is for.
_KNOWN_PAIRS = (
    ({"good"}, {"bad"}, "accuracy"),
    ({"grammatical"}, {"ungrammatical"}, "accuracy"),
    ({"acceptable"}, {"unacceptable"}, "accuracy"),
    ({"source", "sentence"}, {"target", "sentence"}, "accuracy"),  # RuBLiMP
    ({"top"}, {"nom"}, "preference"),
)
_NEED_SCORES = (
    *("region", "contrasts", "interaction", "delta", "ratings", "gold", "measure", "at", "labels"),
    "rt",
)


def settle(scores: StoredScores, asked: Question) -> Question:
    """Spell the question's names as the scores do, and fill in its defaults."""
    present = scores.frame["_condition"].drop_nulls().unique(maintain_order=True).to_list()
    levels = {file.level for file in scores.files}
    if levels == {"suite"}:
        if wanted := [name for name in _NEED_SCORES if vars(asked)[name]]:
            raise PairscoreError(
                f"a suite's verdicts have no scores for {wanted[0]}; see `suite --scores`"
            )
        return replace(asked, stats=())
    unpaired = asked.ratings or asked.labels or asked.rt or asked.stats == ("perplexity",)
    if len(present) < 2 and not unpaired:
        raise PairscoreError(
            f"comparing needs two conditions, and the scores have {cells.listing(present)}. "
            "Give the stimuli a column `condition`, or name the columns that hold it with "
            "--factors and the item's with --item. For sentences that are labelled but not "
            f"paired, use --labels, and for a corpus --stat perplexity. The columns: "
            f"{cells.listing(scores.files[0].frame.columns)}"
        )

    def known(names: tuple[str, ...]) -> tuple[str, ...]:
        found = tuple(cells.require(name, present, "condition", "the scores") for name in names)
        if len(set(found)) < len(found):
            raise PairscoreError(f"{','.join(names)} names a condition twice")
        return found

    conditions, purpose = _recognise(known(asked.conditions) or tuple(present))
    topic = purpose == "preference"
    if asked.conditions:
        conditions, purpose = known(asked.conditions), purpose or "accuracy"
    elif asked.gold and are_choices(conditions):
        conditions = tuple(sorted(conditions, key=int))
    elif asked.gold_base is not None:  # the labels count in the file's order
        _require_one_order(scores, present)
        conditions = tuple(present)
    elif asked.rt:  # every text counts, whether or not it has a condition
        conditions = ()
    by_place = asked.gold_base is not None or (are_choices(conditions) and not asked.conditions)
    multiple_choice = bool(asked.gold) and (
        "accuracy" in asked.stats or (by_place and not asked.stats)
    )
    question = replace(
        asked,
        conditions=conditions if len(conditions) > 1 else (),
        contrasts=tuple(map(known, asked.contrasts)),
        interaction=known(asked.interaction) or _crossed(scores, asked),
        region=_critical_places(scores, asked) if asked.at else _regions(scores, asked.region),
        multiple_choice=multiple_choice,
        topic=topic,
    )
    if asked.rt:
        return question
    stats = list(asked.stats) or _default_stats(question, purpose, "region" in levels)
    if asked.contrasts or (asked.interaction and not asked.factors):
        stats.append("contrasts")
    if asked.factors and ("contrasts" in stats or asked.interaction):
        stats.append("effects")
    if asked.delta:
        stats.append("preference")
    if "preference" in stats and len(conditions) != 2:
        raise PairscoreError(f"a preference needs two --conditions of: {cells.listing(present)}")
    if "accuracy" in stats and not (purpose or (multiple_choice and question.conditions)):
        raise PairscoreError(
            "accuracy needs to know which condition should win. Name each item's with --gold COL, "
            f"or put it first in --conditions: {cells.listing(present)}"
        )
    return replace(question, stats=tuple(dict.fromkeys(stats)))


def are_choices(conditions: Sequence[str]) -> bool:
    """Say whether the conditions are places from 0, as `score --choices` names them."""
    return set(conditions) == set(map(str, range(len(conditions))))


def _require_one_order(scores: StoredScores, conditions: Sequence[str]) -> None:
    """Refuse items that list their conditions in different orders."""
    place = pl.col("_condition").replace_strict(conditions, range(len(conditions)))
    listed = scores.frame.select("_id", "_condition").drop_nulls().unique(maintain_order=True)
    if listed.with_columns(place).filter(pl.col("_condition").diff().over("_id") < 0).height:
        raise PairscoreError(
            "--gold-base counts the conditions' places, but the items have them in different "
            f"orders. Give their order with --conditions: {cells.listing(conditions)}"
        )


def _default_stats(question: Question, purpose: str, by_region: bool) -> list[str]:
    count = len(question.conditions)
    if not count or (question.labels and not purpose):
        return []
    tests = question.tested or question.region or by_region
    stats = ["accuracy"] if question.multiple_choice else []
    if purpose and not question.contrasts:
        stats.append(purpose)
    if not purpose and count == 2 and not (tests or question.factors):
        stats.append("preference")
    if (
        tests
        or question.factors
        or not (purpose or (question.multiple_choice and count > MAX_CONDITIONS))
    ):
        stats.append("effects" if question.factors else "contrasts")
    return stats


def words_of(condition: str) -> set[str]:
    """Split a condition's name into its words, in lower case."""
    return set(re.findall(r"[^\W\d_]+", condition.lower()))


def _recognise(conditions: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """Put a known pair of conditions in its usual order, and name the statistic that it is for."""
    if len(conditions) == 2:
        for order in (conditions, conditions[::-1]):
            first, second = map(words_of, order)
            for one, other, purpose in _KNOWN_PAIRS:
                if one <= first and other <= second and first - one == second - other:
                    return order, purpose
    return conditions, ""


def _crossed(scores: StoredScores, asked: Question) -> tuple[str, ...]:
    """List the four cells of two factors with two levels each, for `--stat contrasts`."""
    if len(asked.factors) != 2 or asked.conditions or "contrasts" not in asked.stats:
        return ()
    rows = scores.frame.drop_nulls("_condition")
    columns = [rows[cells.require(n, rows.columns, "column", "the scores")] for n in asked.factors]
    outer, inner = (cells.labels(c, "the scores").unique(maintain_order=True) for c in columns)
    return tuple(f"{a}/{b}" for a in outer for b in inner) if len(outer) == len(inner) == 2 else ()


def _critical_places(scores: StoredScores, asked: Question) -> tuple[str, ...]:
    if not any(file.level == "word" for file in scores.files):
        raise PairscoreError("--at needs scores made with `pairscore score --level word`")
    return asked.critical_places


def _regions(scores: StoredScores, wanted: tuple[str, ...]) -> tuple[str, ...]:
    if not wanted:
        return ()
    rows = scores.frame.drop_nulls(["_label", "_index"])
    if rows.is_empty():
        raise PairscoreError(
            "--region needs scores made with `pairscore score --level region`, or word scores "
            "with a column `region`. For one word of each sentence, see --at"
        )
    labels = rows["_label"].unique(maintain_order=True).to_list()
    found = []
    for name in wanted:
        if name.isdecimal() and name not in labels and len(name) < 9:  # a place, counted from 1
            there = rows.filter(_place=int(name))["_label"].unique()
            if len(there) > 1:
                raise PairscoreError(
                    f"region {name} is not the same in every item ({cells.listing(there.sort())}); "
                    "give --region its name"
                )
            name = there[0] if len(there) else name
        found.append(cells.require(name, labels, "region", "the scores"))
    return tuple(dict.fromkeys(found))
