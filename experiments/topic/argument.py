"""Explore why the argument alone (the setting A) gives the F1 that it does.

A model reads a bare argument as the opening of a sentence, where most subjects take は. The
variants here change one thing about that at a time. They explain Table 7, and do not replace it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from pairscore import stats
from pairscore.errors import PairscoreError
from pairscore.experiments.models import Subject
from pairscore.experiments.tables import SEEDS_NOTE, Table, cells_over_seeds, percent, table
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.instances import PARTICLES, particle_place
from pairscore.experiments.topic.model_tables import auc, macro_f1, model_ratios
from pairscore.reports import Section

AS_PUBLISHED = "as in the paper"
SUMMED = "summed, not averaged"
NO_START = "no start token"
END_TOKEN = "with the end token"  # as fairseq's own `score` has it
LATER_SENTENCE = "after a fixed sentence"
WHOLE_SPAN = "with its sentence's earlier words"
VARIANTS = (AS_PUBLISHED, SUMMED, NO_START, END_TOKEN, LATER_SENTENCE, WHOLE_SPAN)
# "So I thought.": it has neither particle, and says nothing about any argument.
FIXED_SENTENCE = "そう思った。"


def variant_ratios(
    model: Subject, title: str, instances: pl.DataFrame, scores: pl.DataFrame
) -> pl.DataFrame:
    """Give `item`, and a column of r for each variant. `scores` are of the paper's settings."""

    def ratios(
        variant: str, text: pl.Series, context: str | None, eos: bool = False, **settings: Any
    ) -> pl.DataFrame:
        pairs = pl.DataFrame({"instance": instances["item"], "before": text}).join(
            pl.DataFrame({"particle": list(PARTICLES), "condition": list(PARTICLES.values())}),
            how="cross",
            maintain_order="left_right",
        )
        stimuli = pairs.select(
            "instance",
            "condition",
            setting=pl.lit(variant),
            item="instance",
            context=pl.lit(context, pl.String),
            text=pl.col("before") + pl.col("particle"),
        )
        return model_ratios(model.score(f"{title}, A {variant}", stimuli, settings, eos=eos)[0])

    alone, arguments = scores.filter(setting="A"), instances["argument"]
    try:
        ended = ratios(END_TOKEN, arguments, None, eos=True)
    except PairscoreError:  # the model has no end token
        ended = instances.select("item", pl.lit(None, pl.Float64).alias(END_TOKEN))
    parts = [
        model_ratios(alone).rename({"A": AS_PUBLISHED}),
        model_ratios(alone, "logprob").rename({"A": SUMMED}),
        ended,
        ratios(LATER_SENTENCE, arguments, FIXED_SENTENCE),
        ratios(WHOLE_SPAN, _up_to_the_particle(instances), None),
        ratios(NO_START, arguments, None, bos="none"),  # last, since it loads the model again
    ]
    return pl.concat(parts, how="align_left")


def _up_to_the_particle(instances: pl.DataFrame) -> pl.Series:
    pairs = instances.select("s_ha", "s_ga").iter_rows()
    return pl.Series([s_ha[: particle_place(s_ha, s_ga)] for s_ha, s_ga in pairs], dtype=pl.String)


def section(
    data: Dataset, instances: pl.DataFrame, models: Mapping[str, Sequence[pl.DataFrame]]
) -> Section:
    """Compare the variants. `models` holds each seed's `variant_ratios`."""
    joined = {
        label: [instances.join(ratios, on="item", maintain_order="left") for ratios in seeds]
        for label, seeds in models.items()
    }
    blocks = [_variants(data, joined), _by_position(data, instances, joined)]
    return Section(f"Topicalization, the argument alone: {data.title}", blocks)


def _cells(rows: pl.DataFrame, variant: str) -> dict[str, Any]:
    scored = rows.drop_nulls(variant)
    ratio = scored[variant].cast(pl.Float64).to_numpy()
    return {
        "n": scored.height,
        "は chosen %": percent(stats.mean(ratio > 0.5, t=False)),
        "macro F1": macro_f1(scored, variant),
        "AUC": auc(scored, variant),
    }


def _variants(data: Dataset, models: Mapping[str, Sequence[pl.DataFrame]]) -> Table:
    rows = [
        {"model": label, "input": variant} | cells_over_seeds([_cells(s, variant) for s in seeds])
        for label, seeds in models.items()
        for variant in VARIANTS
    ]
    return table(
        f"topic-argument-{data.key}",
        f"The setting A, and variants of its input: {data.title}",
        rows,
        "The first input of each model is Table 7's: the start token, the argument and a particle, "
        "by Equation 3. The fixed sentence means “So I thought.”; after it, the argument opens a "
        "sentence but not the text. AUC is the chance that an original は has a higher r than an "
        f"original が, so a constant leaning to one particle does not change it. {SEEDS_NOTE}",
        {"は chosen %": 1, "macro F1": 1},
    )


def _by_position(
    data: Dataset, instances: pl.DataFrame, models: Mapping[str, Sequence[pl.DataFrame]]
) -> Table:
    opens = pl.col("s_ha").str.starts_with(pl.col("argument") + "は")
    rows = []
    for position, members in (("opens its sentence", opens), ("follows other words", ~opens)):
        original = np.asarray(instances.filter(members)["original"] == "TOP")
        share = {"n": len(original), "は chosen %": percent(stats.mean(original, t=False))}
        rows.append({"model": "original text", "argument": position, **share})
        for label, seeds in models.items():
            cells = cells_over_seeds([_cells(seed.filter(members), AS_PUBLISHED) for seed in seeds])
            rows.append({"model": label, "argument": position, **cells})
    return table(
        f"topic-argument-position-{data.key}",
        f"The setting A, by where the argument stood: {data.title}",
        rows,
        f"Scored alone, every argument opens a sentence, wherever it stood. {SEEDS_NOTE}",
        {"は chosen %": 1, "macro F1": 1},
    )
