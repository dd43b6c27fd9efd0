"""Surprisal by condition and region: means, paired t-tests and the 2×2 interaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import estimates
from pairscore.stats.items import Row, items, measured, sentences, usable
from pairscore.stats.question import Question

WHOLE = "(sentence)"
_MAX_CONDITIONS = 12  # for testing every pair


@dataclass(frozen=True)
class RegionScores:
    """One group's surprisals in a region, one row an item."""

    label: str
    table: pl.DataFrame
    conditions: Sequence[str]

    def of(self, names: Sequence[str]) -> pl.DataFrame:
        """Add each condition's `_bits_NAME`, and a `_state` that looks at these alone."""
        places = {name: self.conditions.index(name) for name in names}
        return self.table.with_columns(
            **{f"_bits_{name}": f"_value{place}" for name, place in places.items()},
            _state=pl.max_horizontal(f"_state{place}" for place in places.values()),
        )


def region_scores(
    rows: pl.DataFrame, keys: Sequence[str], question: Question, region: Sequence[str]
) -> RegionScores:
    """Surprisal in bits, in these regions together or else in the whole sentence."""
    conditions = list(dict.fromkeys([*conditions_in(rows, question), *_named(question)]))
    values = measured(sentences(rows, keys, region), question.measure or "sum", bits=True)
    return RegionScores(" + ".join(region) or WHOLE, items(values, keys, conditions), conditions)


def conditions_in(rows: pl.DataFrame, question: Question) -> list[str]:
    """The question's conditions that this group has. Of a pair, the lack of one is reported."""
    present = set(rows["_condition"].unique())
    return [c for c in question.conditions if c in present or len(question.conditions) == 2]


def _named(question: Question) -> list[str]:
    return [name for names in (*question.contrasts, question.interaction) for name in names]


def regions_in(rows: pl.DataFrame) -> list[str]:
    """The names of the regions, by their usual place in the sentence."""
    named = rows.filter(pl.col("_level") == "region").drop_nulls(["_label", "_index"])
    places = named.group_by("_label", maintain_order=True).agg(pl.col("_index").mean())
    return places.sort("_index", maintain_order=True)["_label"].to_list()


def describe(names: Sequence[str]) -> str:
    """The contrast of two conditions, or the interaction of four."""
    return ("{} − {}" if len(names) == 2 else "({} − {}) − ({} − {})").format(*names)


def sides(names: Sequence[str]) -> list[pl.Expr]:
    """The two quantities whose difference is the contrast or interaction."""
    bits = [pl.col(f"_bits_{name}") for name in names]
    return bits if len(bits) == 2 else [bits[0] - bits[1], bits[2] - bits[3]]


def means(region: RegionScores, names: Sequence[str], question: Question) -> Iterator[Row]:
    """Each condition's mean over items."""
    for name in names:
        good, counts = usable(region.of([name]))
        bits = good[f"_bits_{name}"]
        mean = estimates.mean(bits, question.bootstrap)
        row = {"region": region.label, "condition": name, "n": mean.n, **mean.columns("surprisal")}
        yield {**row, "sd": bits.std(), **counts, "note": mean.note}


def _test(region: RegionScores, names: Sequence[str], question: Question) -> Row:
    good, counts = usable(region.of(names))
    first, second = good.select(sides(names))
    test = estimates.paired_t(first, second, question.bootstrap)
    return {
        "region": region.label,
        "contrast": describe(names),
        "n": test.difference.n,
        **test.difference.columns("difference"),
        **{name: getattr(test, name) for name in ("t", "df", "p")},
        "p_holm": None,
        "d_z": test.d_z,
        **counts,
        "note": test.note,
    }


def analyse(
    rows: pl.DataFrame, keys: Sequence[str], question: Question
) -> tuple[dict[str, list[Row]], list[pl.DataFrame]]:
    """One group's `means`, `contrasts` and `interaction`, and its items in each tested region."""
    present = conditions_in(rows, question)
    if not question.contrasts and len(present) > _MAX_CONDITIONS:
        raise PairscoreError(
            f"{len(present)} conditions are too many to test every pair. Choose with --contrast "
            "or --conditions, or split them with --by"
        )
    used = list(dict.fromkeys(_named(question) + ([] if question.contrasts else present)))
    if not used:
        return {}, []
    each: list[tuple[str, ...]] = [(name,) for name in regions_in(rows)] or [()]
    found: dict[str, list[Row]] = {"means": [], "contrasts": [], "interaction": []}
    tested = []
    for names in [question.region] if question.region else each:
        region = region_scores(rows, keys, question, names)
        found["means"] += means(region, present, question)
        for pair in question.contrasts or combinations(present, 2):
            found["contrasts"].append(_test(region, pair, question))
        if question.interaction:
            found["interaction"].append(_test(region, question.interaction, question))
        values = [f"_bits_{name}" for name in used]
        labelled = region.of(used).with_columns(_region=pl.lit(region.label))
        tested.append(labelled.select(*keys, "_region", *values, "_state"))
    for family in (found["contrasts"], found["interaction"]):
        for test, adjusted in zip(family, estimates.holm([t["p"] for t in family]), strict=True):
            test["p_holm"] = adjusted
    return found, tested
