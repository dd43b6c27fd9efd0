"""Compares surprisal by condition and region: means, paired t-tests and a 2×2 interaction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import estimates
from pairscore.stats.items import BITS, Row, sentences, usable
from pairscore.stats.question import Question
from pairscore.stats.states import UNPAIRED

TABLES = ("means", "contrasts", "interaction")
WHOLE = "(sentence)"
MAX_CONDITIONS = 12  # for testing every pair


class RegionScores:
    """Holds one group's surprisals in bits, in these regions together or in the whole sentence.

    They are kept by condition, so that a test costs nothing for the conditions it leaves alone.
    """

    def __init__(
        self, rows: pl.DataFrame, keys: Sequence[str], question: Question, region: Sequence[str]
    ) -> None:
        spilling = question.at and len(region) > 1
        self.label = question.critical_region if spilling else " + ".join(region) or WHOLE
        self.sentences = sentences(rows, keys, question.measure or "sum", question, region)
        self.items = self.sentences.select("_id", *keys).filter(pl.col("_id").is_first_distinct())
        bits = self.sentences.select("_id", "_condition", "_state", _bits=pl.col("_value") * BITS)
        self._none = bits.clear()
        self._by_condition = bits.partition_by("_condition", as_dict=True)

    def of_condition(self, name: str) -> pl.DataFrame:
        """Give `_id`, `_state` and `_bits` of the items that have this condition."""
        return self._by_condition.get((name,), self._none)

    def of(self, names: Sequence[str]) -> pl.DataFrame:
        """Give every item, with each condition's `_bits_NAME` and a `_state` of these alone."""
        table = self.items
        for name in names:
            own = self.of_condition(name).select(
                "_id", pl.col("_bits", "_state").name.suffix(f"_{name}")
            )
            table = table.join(own, on="_id", how="left", maintain_order="left")
        states = (pl.col(f"_state_{name}").fill_null(UNPAIRED) for name in names)
        return table.with_columns(_state=pl.max_horizontal(states))


@dataclass
class GroupResult:
    """Holds one group's rows of each table, and each tested region's items and sentences."""

    tables: dict[str, list[Row]] = field(default_factory=lambda: {name: [] for name in TABLES})
    items: list[pl.DataFrame] = field(default_factory=list)
    sentences: list[pl.DataFrame] = field(default_factory=list)


def conditions_in(rows: pl.DataFrame, question: Question) -> list[str]:
    """List the question's conditions that this group has. A pair is kept whole, to show a lack."""
    present = set(rows["_condition"].unique())
    return [c for c in question.conditions if c in present or len(question.conditions) == 2]


def conditions_shown(rows: pl.DataFrame, question: Question) -> list[str]:
    """List the conditions that a figure has room for: all, or else the tested or the first."""
    present = conditions_in(rows, question)
    return (present if len(present) <= MAX_CONDITIONS else question.tested or present)[
        :MAX_CONDITIONS
    ]


def regions_in(rows: pl.DataFrame) -> list[str]:
    """List the names of the regions, by their usual place in the sentence."""
    named = rows.drop_nulls(["_label", "_index"])
    places = named.group_by("_label", maintain_order=True).agg(pl.col("_index").mean())
    return places.sort("_index", maintain_order=True)["_label"].to_list()


def places(rows: pl.DataFrame, keys: Sequence[str], question: Question) -> Iterator[RegionScores]:
    """Yield each region, or the question's. With `--spill`, yield each word and then their sum."""
    spans: list[tuple[str, ...]]
    if not question.region:
        spans = [(name,) for name in regions_in(rows)] or [()]
    elif question.at and question.spill:
        spans = [*((name,) for name in question.region), question.region]
    else:
        spans = [question.region]
    return (RegionScores(rows, keys, question, span) for span in spans)


def describe(names: Sequence[str]) -> str:
    """Spell out the contrast of two conditions, or the interaction of four."""
    return ("{} − {}" if len(names) == 2 else "({} − {}) − ({} − {})").format(*names)


def sides(names: Sequence[str]) -> list[pl.Expr]:
    """Give the two quantities whose difference is the contrast or interaction."""
    bits = [pl.col(f"_bits_{name}") for name in names]
    return bits if len(bits) == 2 else [bits[0] - bits[1], bits[2] - bits[3]]


def means(region: RegionScores, names: Sequence[str], question: Question) -> Iterator[Row]:
    """Give each condition's mean over items."""
    for name in names:
        having = region.of_condition(name)
        good, counts = usable(having)
        counts["unpaired"] += len(region.items) - len(having)
        bits = good["_bits"]
        mean = estimates.mean(bits, question.bootstrap, question.t_intervals)
        row = {"region": region.label, "condition": name, "n": mean.n, **mean.columns("surprisal")}
        yield {**row, "sd": bits.std(), **counts, "note": mean.note}


def _test(region: RegionScores, names: Sequence[str], question: Question) -> Row:
    good, counts = usable(region.of(names))
    first, second = good.select(sides(names))
    test = estimates.paired_t(first, second, question.bootstrap, question.t_intervals)
    return {
        "region": region.label,
        "contrast": describe(names),
        "n": test.difference.n,
        **test.difference.columns("difference"),
        "t": test.t,
        "df": test.df,
        "p": test.p,
        "p_holm": None,
        "d_z": test.d_z,
        **counts,
        "note": test.note,
    }


def analyse(rows: pl.DataFrame, keys: Sequence[str], question: Question) -> GroupResult:
    """Compute one group's means and tests, in the question's region or else in each."""
    present, found = conditions_in(rows, question), GroupResult()
    every_pair = "contrasts" in question.stats and not question.contrasts
    if every_pair and len(present) > MAX_CONDITIONS:
        raise PairscoreError(
            f"{len(present)} conditions are too many to test every pair. Choose with --contrast "
            "or --conditions, or split them with --by"
        )
    tested = list(dict.fromkeys(question.tested + ([] if question.contrasts else present)))
    if not tested:
        return found
    for region in places(rows, keys, question):
        found.tables["means"] += means(region, present, question)
        for pair in combinations(present, 2) if every_pair else question.contrasts:
            found.tables["contrasts"].append(_test(region, pair, question))
        if question.interaction:
            found.tables["interaction"].append(_test(region, question.interaction, question))
        values = [f"_bits_{name}" for name in tested]
        labelled = region.of(tested).with_columns(_region=pl.lit(region.label))
        found.items.append(labelled.select(*keys, "_region", *values, "_state"))
        found.sentences.append(
            region.sentences.filter(pl.col("_condition").is_in(present + tested))
        )
    for family in (found.tables["contrasts"], found.tables["interaction"]):
        for test, adjusted in zip(family, estimates.holm([t["p"] for t in family]), strict=True):
            test["p_holm"] = adjusted
    return found
