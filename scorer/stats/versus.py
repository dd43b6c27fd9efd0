"""Whether one model is more accurate than another on the same items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, product

import polars as pl

from pairscore.stats import cells, estimates
from pairscore.stats.findings import Findings
from pairscore.stats.items import Row, usable
from pairscore.stats.pairing import Sides, item_wordings, only_row_numbers_link
from pairscore.stats.question import Question
from pairscore.stats.revisions import in_training_order
from pairscore.stats.stored import SCORER_GROUPS

MAX_MODELS = 12  # for testing every pair; more are each tested against the most accurate
_BY_NAME = (
    " Their sentences and contexts were compared. If equal names in `item` mean the same item, "
    "add --item item."
)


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


def paired_items(findings: Findings, items: pl.DataFrame, worded: bool) -> pl.DataFrame | None:
    """The items of each pair of entrants that share any: the first's groups, and `_against`.

    With `worded`, items are the same if their sentences and contexts are, unless --item names them.
    """
    scores, question = findings.scores, findings.question
    scorer_groups = [name for name in scores.groups if name in SCORER_GROUPS]
    if items.n_unique([name for name in scorer_groups if name != "run"]) < 2:
        return None
    if worded and not question.item:
        wordings = item_wordings(
            scores.rows_for(question.region), question.conditions, context=True
        )
        items = items.join(wordings, on="_id", how="left", maintain_order="left")
    else:
        items = items.with_columns(_wording=pl.lit(None, pl.UInt64))
    groups = [name for name in scores.groups if name not in SCORER_GROUPS]
    identity = [name for name in scores.identity if name not in SCORER_GROUPS]
    parts = []
    tested: dict[str, bool] = {}
    for first, second in _matches(_entrants(items, scorer_groups)):
        sides = Sides(first.items, second.items, groups, identity)
        links = sides.by_wording()
        # Of a model's several runs, one with items in common is enough.
        pair = f"{replace(first, run='').label} and {replace(second, run='').label}"
        tested[pair] = tested.get(pair, False) or not links.is_empty()
        if links.height:
            both = sides.joined(links, ["_margin"])
            own = first.items.select(scorer_groups).head(1)
            parts.append(
                both.join(own, how="cross", maintain_order="left").with_columns(
                    _against=pl.lit(second.label)
                )
            )
    if untested := [pair for pair, done in tested.items() if not done]:
        findings.notices.append(
            f"{untested[0]} have no item in common, so `versus` does not test them"
            + (f", nor {len(untested) - 1} other pairs." if untested[1:] else ".")
            + (_BY_NAME if worded and not question.item else "")
        )
    if parts and worded and not question.item:
        _mention_row_numbers(findings, items)
    return pl.concat(parts) if parts else None


def _mention_row_numbers(findings: Findings, items: pl.DataFrame) -> None:
    unworded = findings.scores.files_of(items.filter(pl.col("_wording").is_null()))
    textless = [file.name for file in unworded if "text" not in file.frame.columns]
    if textless and only_row_numbers_link(findings.scores.files):
        findings.notices.append(
            f"There is no column text in {cells.listing(textless)}, so the models are taken to "
            "list the same items in the same order."
        )


def _entrants(items: pl.DataFrame, scorer_groups: list[str]) -> list[Entrant]:
    """In order of their names, so that the order of the files decides no sign."""
    found = []
    for values, part in items.partition_by(scorer_groups, as_dict=True).items():
        named = {
            name: str(v) for name, v in zip(scorer_groups, values, strict=True) if v is not None
        }
        found.append(Entrant(named["model"], named.get("revision", ""), named.get("run", ""), part))
    return sorted(found, key=lambda entrant: (entrant.model, entrant.revision, entrant.run))


def _matches(entrants: list[Entrant]) -> Iterator[tuple[Entrant, Entrant]]:
    """Each revision against the one before; then models, at shared revisions or at their last."""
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


def rows(paired: pl.DataFrame, question: Question) -> Iterator[Row]:
    """One entrant's difference in accuracy from each of its opponents. A tie is not correct."""
    for (against,), items in paired.partition_by("_against", as_dict=True).items():
        good, counts = usable(items)
        known = good.drop_nulls(["_margin0", "_margin1"])
        test = estimates.mcnemar(known["_margin0"] > 0, known["_margin1"] > 0, question.bootstrap)
        yield {
            "against": against,
            "n": len(known),
            **test.difference.columns("difference"),
            "wins": test.wins,
            "losses": test.losses,
            "p": test.p,
            **({"unlabelled": len(good) - len(known)} if question.multiple_choice else {}),
            **counts,
            "note": test.difference.note,
        }
