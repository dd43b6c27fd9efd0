"""Show how much the results of our own models owe to the seed that they were trained with."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from pairscore.experiments.evaluation import Evaluation
from pairscore.experiments.islands.claims import difference
from pairscore.experiments.islands.items import ItemSet
from pairscore.experiments.tables import Gap, table
from pairscore.experiments.topic import model_tables
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.instances import SETTINGS
from pairscore.reports import Section

_F1_COLUMNS = (
    *(f"F1 {setting}" for setting in SETTINGS),
    "gain from context",
    "from unrelated context",
)
_GAINS = (
    "A gain is over S+A. An unrelated context is another instance's, so a gain from it is one from "
    "having read any text."
)


def sections(
    models: Mapping[str, Sequence[Evaluation]], datasets: Sequence[Dataset], items: ItemSet
) -> list[Section]:
    """Make one section, or none if no model has several seeds."""
    data = next((data for data in datasets if not isinstance(data.instances, Gap)), None)
    rows: list[dict[str, Any]] = []
    for label, seeds in models.items():
        if len(seeds) < 2:
            continue
        figures = [_figures(seed, data, items) for seed in seeds]
        for seed, row in zip(seeds, figures, strict=True):
            rows.append({"model": label, "seed": str(seed.seed), **row})
        columns = {name: [row[name] for row in figures] for name in figures[0]}
        spread = {name: _deviation(values) for name, values in columns.items()}
        rows.append({"model": label, "seed": "SD", **spread})
    if not rows:
        return []
    topic_note = f" Macro F1 is on {data.title}. {_GAINS}" if data else ""
    spread_table = table(
        "seeds",
        "The main figures for each seed, and their standard deviation",
        rows,
        f"A seed sets the initial weights and the order of the text.{topic_note} The island "
        f"contrasts are in bits per token, on {items.title}.",
        dict.fromkeys(("validation perplexity", *_F1_COLUMNS), 1),
    )
    return [Section("The spread over seeds", [spread_table])]


def _figures(seed: Evaluation, data: Dataset | None, items: ItemSet) -> dict[str, float | None]:
    assert seed.training is not None
    figures: dict[str, float | None] = {"validation perplexity": seed.training.valid_perplexity}
    if data is not None and not isinstance(data.instances, Gap):
        rows = data.instances.join(seed.topic[data.key], on="item", maintain_order="left")
        estimates = [model_tables.macro_f1(rows, setting) for setting in SETTINGS]
        control = rows.drop("C+S+A").join(seed.unrelated[data.key], on="item")
        estimates += [model_tables.context_gain(rows), model_tables.context_gain(control)]
        figures |= {name: found.value for name, found in zip(_F1_COLUMNS, estimates, strict=True)}
    return figures | {
        "(3b) − (3a)": difference(seed, items, "ext_noisl", "no_ext").value,
        "(3c) − (3b)": difference(seed, items, "ext_isl", "ext_noisl").value,
    }


def _deviation(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.stdev(defined) if len(defined) == len(values) else None
