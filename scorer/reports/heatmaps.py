"""Show the items at both ends of the effect, token by token."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from pairscore.reports.findings import measure_names
from pairscore.reports.page import HeatLine, HeatMap, Section
from pairscore.stats import cells, contrasts
from pairscore.stats.effects import design_of
from pairscore.stats.findings import Findings
from pairscore.stats.items import BITS
from pairscore.stats.states import OK

_CONTEXT_SHOWN = 300  # characters, from its end


def example_sections(findings: Findings, count: int) -> Iterator[Section]:
    """Show each model's `count` most and least successful items at the finest stored level."""
    scores = findings.scores
    fine = scores.pick(["token", "word", "region"])
    if not count or len(findings.question.conditions) < 2:
        return
    if fine.is_empty():
        advice = "For heat maps, also give the report scores made with --level token."
        yield Section("Examples", [advice])
        return
    ranked, ends = _ranked(findings)
    ranked = ranked.join(fine, on=scores.keys, how="semi", nulls_equal=True, maintain_order="left")
    models = ranked.partition_by("model")
    for table in models:
        table = table.sort("_effect", descending=True, maintain_order=True)
        top = min(count, (len(table) + 1) // 2)
        halves = table.head(top), table.slice(top).tail(count).reverse()
        own = fine.join(pl.concat(halves), on=scores.keys, how="semi", nulls_equal=True)
        found = []
        for title, half in zip(ends, halves, strict=True):
            for row in half.iter_rows(named=True):
                match = (pl.col(key).eq_missing(row[key]) for key in scores.keys)
                names = [key for key in scores.keys if key != "model" and row[key] is not None]
                item = ", ".join(f"{cells.unshielded(key)} {row[key]}" for key in names)
                effect = f"{row['_about']} = {row['_effect']:+.2f}".replace("= -", "= −")
                lines = list(_lines(own.filter(*match), findings))
                found.append((f"{title}: {item} ({effect})", lines))
        bits = [b or 0.0 for _, lines in found for line in lines for _, b in line.units]
        ceiling = max(float(np.quantile(bits or [0], 0.98)), 1.0)
        blocks: list[str | HeatMap] = [
            f"Each {own['_level'][0]} is shown over its surprisal in bits. The shade deepens up to "
            f"{ceiling:.0f} bits.",
            *(HeatMap(title, lines, ceiling) for title, lines in found),
        ]
        yield Section(f"Examples: {table['model'][0]}" if len(models) > 1 else "Examples", blocks)


def _ranked(findings: Findings) -> tuple[pl.DataFrame, tuple[str, str]]:
    """Give each item an `_effect` and what it is `_about`, and name the ranking's two ends."""
    scores, question = findings.scores, findings.question
    first, *rest = question.conditions
    success = ("Most successful", "Least successful")
    name = next((n for n in ("accuracy", "preference") if n in findings.items), None)
    if name and not (question.contrasts or question.interaction):
        table = findings.items[name].filter(pl.col("_state") == OK)
        unit = measure_names(question, preference=name == "preference").unit
        effect, about = pl.col("_margin") * -BITS, f"lead of {first} in {unit}"
        ends = success if name == "accuracy" else (f"Most for {first}", f"Most for {rest[0]}")
        if question.multiple_choice or (name == "preference" and question.gold):
            if name == "preference":
                effect *= pl.when(pl.col("_gold") == first).then(1).otherwise(-1)
            table, ends = table.drop_nulls("_gold"), success
            label = pl.format("lead of the gold {} in {}", "_gold", pl.lit(unit))
            return table.select(*scores.keys, _effect=effect, _about=label), ends
        return table.select(*scores.keys, _effect=effect, _about=pl.lit(about)), ends

    parts = [scores.frame.clear().select(*scores.keys, _effect=0.0, _about=pl.lit("")).clear()]
    for rows in scores.rows_for(question.region, by_region=True).partition_by(scores.groups):
        names, effect, about = _contrast(rows, findings)
        if len(names) > 1:
            region = contrasts.RegionScores(rows, scores.keys, question, question.region)
            about += f" in {region.label}" if question.region else ""
            good = region.of(names).filter(pl.col("_state") == OK)
            parts.append(good.select(*scores.keys, _effect=effect, _about=pl.lit(about)))
    return pl.concat(parts), ("Highest", "Lowest")


def _contrast(rows: pl.DataFrame, findings: Findings) -> tuple[Sequence[str], pl.Expr, str]:
    """Choose the contrast that ranks one group's items: its conditions, its value and its name."""
    question = findings.question
    names: Sequence[str] = question.contrasts[0] if question.contrasts else question.interaction
    if not names and "effects" in findings.tables:
        design = design_of(rows, findings)
        if effect := [factor for factor in design.varying if len(design.levels[factor]) == 2]:
            weighted = zip(design.cells, design.weights(effect)[:, 0], strict=True)
            value = pl.sum_horizontal(pl.col(f"_bits_{name}") * float(w) for name, w in weighted)
            return list(design.cells), value, ":".join(effect)
    names = names or contrasts.conditions_in(rows, question)[:2]
    if len(names) < 2:
        return names, pl.lit(None), ""
    one, other = contrasts.sides(names)
    return names, one - other, contrasts.describe(names)


def _lines(rows: pl.DataFrame, findings: Findings) -> Iterator[HeatLine]:
    previous = ""
    for condition in contrasts.conditions_shown(rows, findings.question):
        sentence = rows.filter(_condition=condition).drop_nulls("_index").sort("_index")
        if sentence.is_empty():
            continue
        context = sentence["_context"][0] or ""
        shown = "" if context == previous else context
        shown = shown if len(shown) <= _CONTEXT_SHOWN else "…" + shown[-_CONTEXT_SHOWN:]
        previous = context
        yield HeatLine(condition, _units(sentence), shown)


def _units(sentence: pl.DataFrame) -> list[tuple[str, float | None]]:
    """List the units' texts and bits. The byte tokens of one character are shown as one."""
    placed = {"start", "end"} <= set(sentence.columns) and sentence.schema.get("text") == pl.String
    if sentence["_level"][0] == "token" and placed and not sentence["text"].has_nulls():
        start, end = (pl.col(name).cast(pl.Int64, strict=False) for name in ("start", "end"))
        fresh = ((start >= end.cum_max().shift()) & (end > start)).fill_null(True)
        sentence = sentence.group_by(fresh.cum_sum().alias("_run"), maintain_order=True).agg(
            _unit=pl.col("text").first().str.slice(start.min(), end.max() - start.min()).first(),
            _logprob=pl.when(pl.col("_logprob").count() > 0).then(pl.col("_logprob").sum()),
        )
    return [
        (text or "", bits if bits is None else bits + 0.0)
        for text, bits in sentence.select("_unit", pl.col("_logprob") * BITS).iter_rows()
    ]
