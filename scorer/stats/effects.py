"""Test every main effect and interaction of a factorial design, by item, and between models."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, product

import numpy as np
import polars as pl
from scipy import special

from pairscore.errors import PairscoreError
from pairscore.stats import cells, contrasts, estimates, versus
from pairscore.stats.findings import Findings
from pairscore.stats.items import Row, tabulate, usable
from pairscore.stats.question import Question
from pairscore.stats.states import OK, UNPAIRED

MAX_CELLS = 256
_TEST_COLUMNS = (
    *("difference", "difference_low", "difference_high"),
    *("t", "F", "df_effect", "df", "p", "p_gg", "p_holm", "d_z"),
)
# A table leaves these out where none of its effects has that kind of test.
_T_COLUMNS = ("contrast", "difference", "difference_low", "difference_high", "t", "d_z")
_F_COLUMNS = ("F", "df_effect", "p_gg")


@dataclass(frozen=True)
class Design:
    """Crossed factors, each with its levels in order."""

    levels: dict[str, list[str]]

    @property
    def cells(self) -> dict[str, tuple[str, ...]]:
        """Map each condition to its levels. The last factor changes fastest."""
        return {"/".join(cell): cell for cell in product(*self.levels.values())}

    @property
    def varying(self) -> list[str]:
        """List the factors that have more than one level."""
        return [factor for factor, levels in self.levels.items() if len(levels) > 1]

    def effects(self) -> Iterator[tuple[str, ...]]:
        """Yield the factors of each main effect, and then of each interaction."""
        for order in range(1, len(self.varying) + 1):
            yield from combinations(self.varying, order)

    def weights(self, effect: Sequence[str]) -> np.ndarray:
        """Build the effect's contrasts, [cells, degrees of freedom].

        A factor of two levels gives its first less its second, and one of more levels gives
        orthonormal contrasts. Factors outside the effect are averaged over.
        """

        def of_factor(factor: str, count: int) -> np.ndarray:
            if factor not in effect:
                return np.full((count, 1), 1 / count)
            if count == 2:
                return np.array([[1.0], [-1.0]])
            return np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]

        return reduce(np.kron, (of_factor(f, len(levels)) for f, levels in self.levels.items()))

    def describe(self, effect: Sequence[str]) -> str:
        """Spell out the sign of an effect whose factors have two levels each."""
        parts = [" − ".join(self.levels[factor]) for factor in effect]
        return parts[0] if len(parts) == 1 else " × ".join(f"({part})" for part in parts)


def design_of(rows: pl.DataFrame, findings: Findings) -> Design:
    """Read one group's design. Levels come in the order of the question's conditions."""
    factors = findings.scores.factors
    firsts = rows.filter(pl.col("_condition").is_first_distinct())
    labels = zip(*(cells.labels(firsts[name], "the scores") for name in factors), strict=True)
    found = dict(zip(firsts["_condition"], map(list, labels), strict=True))
    present = [name for name in findings.question.conditions if name in found]
    if "model" in factors:  # its column then says "(all)", and only the condition names it
        place = factors.index("model")
        for name in present:
            before, after = found[name][:place], found[name][place + 1 :]
            start, end = len("/".join([*before, ""])), len(name) - len("/".join(["", *after]))
            found[name][place] = name[start:end]
    levels = {
        cells.unshielded(factor): list(dict.fromkeys(found[name][place] for name in present))
        for place, factor in enumerate(factors)
    }
    if (count := math.prod(map(len, levels.values()))) > MAX_CELLS:
        sizes = " × ".join(f"{len(names):,} of {factor}" for factor, names in levels.items())
        raise PairscoreError(
            f"--factors makes {count:,} conditions ({sizes}), and the most is {MAX_CELLS}. A "
            "column that varies between items belongs in --by"
        )
    return Design(levels)


def add_effects(findings: Findings) -> None:
    """Add the table `effects`, and `effects_versus` if several models have the same items."""
    scores, question = findings.scores, findings.question
    designs, parts = {}, []
    grouped = scores.rows_for(question.region, by_region=True).partition_by(
        scores.groups, as_dict=True
    )
    for group, rows in grouped.items():
        design = designs[group] = design_of(rows, findings)
        names = list(design.cells)
        for place in contrasts.places(rows, scores.keys, question) if design.varying else ():
            table = place.of(names).select(
                "_id", *scores.keys, "_state", *map(_bits, names), _region=pl.lit(place.label)
            )
            findings.record(place.sentences.filter(pl.col("_condition").is_in(names)), table)
            parts.append(table)
    if not parts:
        return
    items = findings.items["effects"] = pl.concat(parts, how="diagonal_relaxed")

    def within(part: pl.DataFrame) -> list[Row]:
        return _family(part, designs[part.select(scores.groups).row(0)], question)

    def between(part: pl.DataFrame) -> Iterator[Row]:
        for (against,), paired in part.partition_by("_against", as_dict=True).items():
            yield from ({"against": against, **row} for row in within(paired))

    findings.tables["effects"] = _tidied(tabulate(items, scores.groups, within))
    if (differences := _between_models(items, versus.same_items(findings), scores.groups)).height:
        findings.tables["effects_versus"] = _tidied(tabulate(differences, scores.groups, between))


def _bits(condition: str) -> str:
    return f"_bits_{condition}"


def _between_models(items: pl.DataFrame, links: pl.DataFrame, groups: list[str]) -> pl.DataFrame:
    """Subtract the opponent's surprisals. An effect on these is the difference of two effects."""
    if links.is_empty():
        return items.clear()
    bits = [name for name in items.columns if name.startswith(_bits(""))]
    theirs = items.select(
        "_region", pl.col(*bits, "_state").name.prefix("_their"), _other=pl.col("_id")
    )
    ours = items.join(links.select("_id", "_other", "_against"), on="_id", maintain_order="left")
    ours = ours.join(theirs, on=["_other", "_region"], how="left", maintain_order="left")
    only_theirs = links.filter(pl.col("_id").is_null()).join(theirs, on="_other")
    has_both = pl.col("_state").is_not_null() & pl.col("_their_state").is_not_null()
    both = pl.concat([ours, only_theirs], how="diagonal_relaxed").filter(
        has_both.any().over(*groups, "_against", "_region")
    )
    lacking = pl.any_horizontal(
        pl.col(name).is_not_null() & pl.col(f"_their{name}").is_null() for name in bits
    )
    state = pl.max_horizontal(pl.col("_state", "_their_state").fill_null(UNPAIRED))
    return both.with_columns(
        *(pl.col(name) - pl.col(f"_their{name}") for name in bits),
        _state=pl.when(lacking, state == OK).then(UNPAIRED).otherwise(state),
    )


def _family(items: pl.DataFrame, design: Design, question: Question) -> list[Row]:
    """Test each effect in each region, and adjust these tests together."""
    rows = []
    for (region,), part in items.partition_by("_region", as_dict=True).items():
        good, counts = usable(part)
        bits = good.select(map(_bits, design.cells)).to_numpy()
        for effect in design.effects():
            row: Row = {"region": region, "effect": ":".join(effect), "contrast": None}
            row |= {"n": len(good), **dict.fromkeys(_TEST_COLUMNS), **counts, "note": None}
            scores = bits @ design.weights(effect)
            if scores.shape[1] == 1:
                row |= {"contrast": design.describe(effect), **_t_test(scores[:, 0], question)}
            else:
                row |= _f_test(scores)
            if counts["unpaired"] == len(part):
                row["note"] = _why_incomplete(part, design)
            rows.append(row)
    for row, adjusted in zip(rows, estimates.holm([row["p"] for row in rows]), strict=True):
        row["p_holm"] = adjusted
    return rows


def _why_incomplete(items: pl.DataFrame, design: Design) -> str:
    if absent := [name for name in design.cells if items[_bits(name)].is_null().all()]:
        return f"no item has {absent[0]}; test the conditions that there are with --contrast"
    return "no item has every condition; a factor that varies between items belongs in --by"


def _t_test(contrast: np.ndarray, question: Question) -> Row:
    zeros = np.zeros_like(contrast)
    test = estimates.paired_t(contrast, zeros, question.bootstrap, t=question.t_intervals)
    numbers = {"t": test.t, "df": test.df, "p": test.p, "d_z": test.d_z, "note": test.note}
    return test.difference.columns("difference") | numbers


def _f_test(scores: np.ndarray) -> Row:
    """Compute the repeated-measures F from each item's orthonormal contrasts, [items, df]."""
    n, df_effect = scores.shape
    if n < 2:
        return {"df_effect": df_effect, "note": "an F test needs two items"}
    df = df_effect * (n - 1)
    if note := estimates.why_untestable(scores):
        return {"df_effect": df_effect, "df": df, "note": note}
    covariance = np.cov(scores, rowvar=False)
    f = float(n * (scores.mean(0) ** 2).sum() / np.trace(covariance))
    # Greenhouse and Geisser's epsilon is 1 under sphericity, and less as the variances differ.
    epsilon = np.trace(covariance) ** 2 / (df_effect * (covariance**2).sum())
    p, p_gg = (float(special.fdtrc(e * df_effect, e * df, f)) for e in (1, epsilon))
    return {"F": f, "df_effect": df_effect, "df": df, "p": p, "p_gg": p_gg}


def _tidied(table: pl.DataFrame) -> pl.DataFrame:
    is_t = table["contrast"].is_not_null()
    return table.drop(*(() if is_t.any() else _T_COLUMNS), *(_F_COLUMNS if is_t.all() else ()))
