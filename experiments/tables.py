"""Make tables in which a cell that could not be computed says what it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pairscore import reports
from pairscore.experiments.resampling import over_seeds
from pairscore.stats import Estimate

OURS = "ours"
PAPER = "paper"
SEEDS_NOTE = "A model with several seeds has their mean, and an interval that spans each seed's."


@dataclass(frozen=True)
class Gap:
    """Stands for a missing value: a few words for its cell, and how to supply it."""

    cell: str
    remedy: str = ""


@dataclass(frozen=True)
class Table(reports.Table):
    """A report's table whose null in column `x` is shown as the text in `x_missing`."""

    column_digits: Mapping[str, int] = field(default_factory=dict)
    gaps: tuple[Gap, ...] = ()

    def cells(self) -> tuple[list[str], list[list[str]], list[bool]]:
        shown = self.frame.drop("^.*_missing$")
        digits = {self.digits, *self.column_digits.values()}
        forms = {d: reports.Table("", "", shown, digits=d, missing="").cells() for d in digits}
        header, _, numeric = forms[self.digits]
        rows = [
            [
                row.get(f"{name}_missing")
                or _quoted(row, name)
                or forms[self.column_digits.get(name, self.digits)][1][i][j]
                for j, name in enumerate(header)
            ]
            for i, row in enumerate(self.frame.iter_rows(named=True))
        ]
        return header, rows, numeric


def _quoted(row: Mapping[str, Any], name: str) -> str | None:
    """Show a paper's figure, without the further zeros that our own precision would give it."""
    if row.get("source") != PAPER or not isinstance(value := row[name], float):
        return None
    return f"{value:.2f}" if abs(value) < 1 and value == round(value, 2) else str(value)


def table(
    name: str,
    title: str,
    rows: Sequence[Mapping[str, Any]],
    note: str = "",
    digits: int | Mapping[str, int] = 2,
) -> Table:
    """Tabulate rows whose values may be `Estimate`s or `Gap`s. An absent key is a blank cell."""
    gaps, flat = [], []
    for row in rows:
        cells: dict[str, Any] = {}
        for column, value in row.items():
            if isinstance(value, Estimate) and value.value is None:
                value = Gap(f"undefined: {value.note}")
            if isinstance(value, Gap):
                gaps.append(value)
                cells |= {column: None, f"{column}_missing": value.cell}
            else:
                cells |= value.columns(column) if isinstance(value, Estimate) else {column: value}
        flat.append(cells)
    needs = tuple(gap for gap in dict.fromkeys(gaps) if gap.remedy)
    frame = pl.DataFrame(flat, infer_schema_length=None)
    labels_first = [name for name in ("source", "model", "seed") if name in frame.columns]
    if "seed" in labels_first:  # the first row may lack one, which would put the column last
        frame = frame.select(*labels_first, pl.exclude(labels_first))
    return Table(
        name,
        title,
        frame.select(pl.exclude("^.*_missing$"), "^.*_missing$"),
        " ".join(filter(None, [note, *(f"“{gap.cell}”: {gap.remedy}" for gap in needs)])),
        digits=digits if isinstance(digits, int) else 2,
        column_digits={} if isinstance(digits, int) else digits,
        gaps=needs,
    )


def cells_over_seeds(seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Make one row from each seed's. Cells that are no `Estimate` do not depend on the seed."""
    return {
        name: over_seeds([row[name] for row in seeds]) if isinstance(cell, Estimate) else cell
        for name, cell in seeds[0].items()
    }


def percent(estimate: Estimate) -> Estimate:
    value, low, high = (
        None if x is None else 100 * x for x in (estimate.value, estimate.low, estimate.high)
    )
    return Estimate(value, low, high, estimate.n, estimate.note)


def published(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    """List a paper's own figures, as rows labelled so."""
    return [{"source": PAPER, **dict(zip(columns, row, strict=True))} for row in rows]
