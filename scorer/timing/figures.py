"""Computes the figures that every benchmark reports, and sets their table."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pairscore.files import atomic_write
from pairscore.timing.race import ContenderProcess

FORMAT_VERSION = 1
SAMPLE = 48  # sentences compared with the reference
TIE = 0.001  # nats: float32's own tolerance, within which two scores have no order
_COLUMNS = {
    "shape": "{}",
    "workload": "{}",
    "contender": "{}",
    "seconds": "{:.3g}",
    "least": "{:.3g}",
    "most": "{:.3g}",
    "runs": "{}",
    "pairs_per_s": "{:,.1f}",
    "tokens_per_s": "{:,.0f}",
    "share_of_peak": "{:.0%}",
    "gflop_per_s": "{:.0f}",
    "share_of_dense": "{:.2f}",
    "layers_share_of_dense": "{:.2f}",
    "times_faster_than_hf": "{:.1f}",
    "sample_seconds": "{:.3g}",
    "times_ours": "{:.2f}",
    "peak_memory_mb": "{:,.0f}",
    "startup_s": "{:.1f}",
    "largest_difference": "{:.1e}",
    "from_our_float32": "{:.1e}",
    "flipped": "{:,}",
    "rescored_share": "{:.1%}",
}


def evenly(count: int) -> range:
    """Spread up to SAMPLE places over `count`. An odd step meets both sentences of pairs."""
    return range(0, count, -(-count // SAMPLE) | 1)


def largest_difference(found: Iterable[float | None], expected: Iterable[float | None]) -> float:
    pairs = zip(found, expected, strict=True)
    gaps = (
        0.0 if a == b else float("inf") if a is None or b is None else abs(a - b) for a, b in pairs
    )
    return max(gaps, default=0.0)


def flipped_verdicts(
    items: Iterable[object], found: Sequence[float | None], exact: Sequence[float | None]
) -> int:
    """Count the items with two sentences that `exact` orders, and `found` does not order so."""
    by_item: dict[object, list[tuple[float, float]]] = {}
    for item, ours, right in zip(items, found, exact, strict=True):
        if ours is not None and right is not None:
            by_item.setdefault(item, []).append((ours, right))

    def flips(scores: list[tuple[float, float]]) -> bool:
        return any(
            right_a - right_b > TIE and not ours_a > ours_b
            for (ours_a, right_a), (ours_b, right_b) in itertools.permutations(scores, 2)
        )

    return sum(map(flips, by_item.values()))


def figures(
    process: ContenderProcess,
    timing: Mapping[str, float],
    work: Mapping[str, Any],
    peak_gflops: float,
) -> dict[str, Any]:
    """Turn a timing into rates. The share of the peak counts only what the tree needs."""
    seconds, operations = timing["seconds"], work["operations"]
    return {
        **timing,
        "pairs_per_s": work["sentences"] / 2 / seconds,
        "tokens_per_s": work["tokens"] / seconds,
        "share_of_peak": operations and operations / 1e9 / seconds / peak_gflops,
        "peak_memory_mb": process.peak_memory_mb(),
        "startup_s": process.startup_s,
    }


def table(rows: list[dict[str, Any]]) -> str:
    names = [name for name in _COLUMNS if any(name in row for row in rows)]
    cells = [[name.replace("_per_", "/").replace("_", " ") for name in names]]
    for row in rows:
        cells.append(
            ["-" if row.get(name) is None else _COLUMNS[name].format(row[name]) for name in names]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in cells)


def save(report: Mapping[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format_version": FORMAT_VERSION, **report}, indent=2) + "\n"
    with atomic_write(path) as file:
        file.write(text.encode())
