"""Tests whether one model is more accurate than another on the same items."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise, product

import polars as pl

from pairscore.stats import estimates, pairing
from pairscore.stats.findings import Findings
from pairscore.stats.items import Row, usable
from pairscore.stats.question import Question
from pairscore.stats.revisions import in_training_order
from pairscore.stats.states import OK
from pairscore.stats.stored import SCORER_GROUPS

MAX_MODELS = 12  # for testing every pair; more are each tested against the most accurate


@dataclass(frozen=True)
class Entrant:
    """One model's items, at one revision and in one run."""

    model: str
    revision: str
    run: str
    items: pl.DataFrame

    @property
    def label(self) -> str:
        return (
            self.model + (self.revision and f"@{self.revision}") + (self.run and f" ({self.run})")
        )


def paired_items(findings: Findings, items: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Pair the items of every two entrants that share any, under the first's groups and `_against`.

    `rows` are the scores behind the items. With one entrant, the result is empty.
    """
    scores = findings.scores
    scorer_groups = [name for name in scores.groups if name in SCORER_GROUPS]
    if items.n_unique([name for name in scorer_groups if name != "run"]) < 2:
        return pl.DataFrame()
    items = pairing.with_wordings(items, rows, findings.question.conditions, context=True)
    groups = [name for name in scores.groups if name not in SCORER_GROUPS]
    identity = [name for name in scores.identity if name not in SCORER_GROUPS]
    parts, untested = [], []
    for first, second in _matches(_entrants(items, scorer_groups)):
        both = pairing.paired(first.items, second.items, groups, identity, ["_margin"])
        if pairing.any_in_common(both):
            own = first.items.select(*scorer_groups, _against=pl.lit(second.label)).head(1)
            parts.append(both.join(own, how="cross", maintain_order="left"))
        else:
            untested.append(f"{first.label} and {second.label}")
    if untested:
        findings.notify(
            f"{untested[0]} have no item in common, so they are not tested against each other"
            + (f", nor are {len(untested) - 1} other pairs." if untested[1:] else ".")
            + " If equal values of `item` mean the same item, add --item item."
        )
    return pl.concat(parts) if parts else pl.DataFrame()


def same_items(findings: Findings) -> pl.DataFrame:
    """Link each item's `_id` to the `_other` that it is under each opponent, `_against`.

    One of the two is null where only one side has the item. With no opponent, the result is empty.
    """
    scores = findings.scores
    rows = scores.rows_for(findings.question.region)
    items = rows.filter(pl.col("_id").is_first_distinct())
    items = items.select("_id", *scores.keys, _state=OK, _margin=pl.lit(None, pl.Float64))
    if (both := paired_items(findings, items, rows)).is_empty():
        return both
    return both.select(*scores.keys, "_against", _id="_id0", _other="_id1")


def _entrants(items: pl.DataFrame, scorer_groups: list[str]) -> list[Entrant]:
    """List the entrants by name, so that the order of the files decides no sign."""
    found = []
    for values, part in items.partition_by(scorer_groups, as_dict=True).items():
        named = {
            name: str(v) for name, v in zip(scorer_groups, values, strict=True) if v is not None
        }
        found.append(Entrant(named["model"], named.get("revision", ""), named.get("run", ""), part))
    return sorted(found, key=lambda entrant: (entrant.model, entrant.revision, entrant.run))


def _matches(entrants: list[Entrant]) -> Iterator[tuple[Entrant, Entrant]]:
    """Pair each revision with the one before; then models, at shared revisions or their last."""
    models: dict[str, dict[str, list[Entrant]]] = {}
    for entrant in entrants:
        models.setdefault(entrant.model, {}).setdefault(entrant.revision, []).append(entrant)
    order = {model: in_training_order(revisions) for model, revisions in models.items()}
    for model, revisions in models.items():
        for earlier, later in pairwise(order[model]):
            yield from product(revisions[later], revisions[earlier])

    def accuracy(model: str) -> float:
        margins = pl.concat(entrant.items["_margin"] for entrant in models[model][order[model][-1]])
        return int((margins > 0).sum()) / max(margins.count(), 1)

    pairs = list(combinations(models, 2))
    if len(models) > MAX_MODELS:
        best = max(models, key=accuracy)
        pairs = [(model, best) for model in models if model != best]
    for one, other in pairs:
        shared = [(revision, revision) for revision in order[one] if revision in models[other]]
        for first, second in shared or [(order[one][-1], order[other][-1])]:
            yield from product(models[one][first], models[other][second])


def rows(paired: pl.DataFrame, question: Question, macro: bool = False) -> Iterator[Row]:
    """Test one entrant's accuracy against each of its opponents'. A tie is not correct.

    With `macro`, each `_group` of items weighs the same.
    """

    def tested(items: pl.DataFrame) -> estimates.McNemar:
        known = items.filter(_state=OK).drop_nulls(["_margin0", "_margin1"])
        first, second = known["_margin0"] > 0, known["_margin1"] > 0
        return estimates.mcnemar(first, second, question.bootstrap, question.t_intervals)

    for (against,), items in paired.partition_by("_against", as_dict=True).items():
        good, counts = usable(items, close=True)
        if macro:
            test = estimates.macro_mcnemar([tested(part) for part in items.partition_by("_group")])
        else:
            test = tested(items)
        n = test.difference.n
        yield {
            "against": against,
            "n": n,
            **test.difference.columns("difference"),
            "wins": test.wins,
            "losses": test.losses,
            "p": test.p,
            **({"unlabelled": len(good) - n} if question.multiple_choice else {}),
            **counts,
            "note": test.difference.note,
        }
