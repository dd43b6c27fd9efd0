"""The findings as titled tables, with notes that say how to read them."""

import polars as pl

from pairscore.reports.tables import Table
from pairscore.stats.analysis import Findings
from pairscore.stats.items import STATES

# Columns that are shown only where some row has something to say in them.
_QUIET = (*STATES[1:], "unrated", "unlabelled")


def tables(findings: Findings, compact: bool = True) -> list[Table]:
    """Every table. `compact` leaves out columns of zeros, and moves a lone model to the title."""
    shown = []
    for name, frame in findings.tables.items():
        title, note = _captions(findings)[name]
        if not compact:
            shown.append(Table(name, title, frame, note))
            continue
        if wide := _side_by_side(findings, name, title):
            shown.append(wide)
        idle = [column for column in _QUIET if column in frame and not frame[column].sum()]
        if set(STATES[1:]) & set(frame.columns) <= set(idle):
            note += " No item was left out."
        if frame["note"].is_null().all():
            idle.append("note")
        if "model" in frame and frame["model"].n_unique() == 1:
            title += f": {frame['model'][0]}"
            idle.append("model")
        shown.append(Table(name, title, frame.drop(idle), note))
    return shown


def _captions(findings: Findings) -> dict[str, tuple[str, str]]:
    question = findings.question
    first, *rest = question.conditions or ("",)
    others = " or ".join(rest)
    place = f" in {' + '.join(question.region)}" if question.region else ""
    level = f"{question.confidence * 100:g}%"
    resampled = f"Brackets: {level} bootstrap interval over items, seed {question.seed}."
    resampled = resampled if question.resamples else "No bootstrap intervals were asked for."
    wilson = f"Brackets: {level} Wilson interval." if question.interval == "wilson" else resampled
    summed = "summed" if (question.measure or "sum") == "sum" else "per-token"
    scale = f"{'summed' if question.measure == 'sum' else 'per-token'} log probability{place}"
    ratio = f"P({first}) / (P({first}) + P({others})), from {scale}"
    rated = f"each sentence's {scale}" if findings.rated == "sentence" else ratio
    tests = (
        f"{summed.capitalize()} surprisal in bits; two-sided paired t-tests by item; p_holm is "
        f"adjusted within each model and group; d_z is the effect size. {resampled}"
    )
    change = " − ".join(question.delta)
    return {
        "suites": ("Suite accuracy", f"The share of items whose predictions hold. {wilson}"),
        "accuracy": (
            f"Accuracy, {first} over {others}",
            f"By {summed} log probability{place}. A tie is not correct. {wilson}",
        ),
        "preference": (
            f"Preference for {first} over {others}",
            f"ratio is the mean of {ratio}. {resampled} preferred is the share of items whose "
            "ratio exceeds 0.5, with a Wilson interval.",
        ),
        "delta": (
            f"Change in preference for {first}, {change}",
            "delta is the mean change in an item's ratio"
            + (
                f", rho its rank correlation with the change in {question.ratings}"
                if question.ratings
                else ""
            )
            + f". {resampled}",
        ),
        "correlation": (
            f"Correlation with {question.ratings}",
            f"Spearman's rho with {rated}. {resampled}",
        ),
        "f1": (
            f"F1 against {question.gold}",
            f"The model chooses by {scale}; a tie goes to the later condition. {resampled}",
        ),
        "means": ("Mean surprisal", f"{summed.capitalize()} surprisal in bits. {resampled}"),
        "contrasts": ("Contrasts", tests),
        "interaction": ("Interaction", tests),
    }


def headline(name: str) -> str | None:
    """The column that sums up a table with one row for each group and model."""
    return {"suites": "accuracy", "accuracy": "accuracy", "preference": "ratio"}.get(name)


def _side_by_side(findings: Findings, name: str, title: str) -> Table | None:
    """A column for each model, where there are several models and several groups."""
    frame, value = findings.tables[name], headline(name)
    labels = frame.columns[: len(findings.scores.groups)]
    outer = [label for label in labels if label != "model"]
    if value is None or not outer or min(frame.n_unique(outer), frame["model"].n_unique()) < 2:
        return None
    wide = frame.select(outer).unique(maintain_order=True)
    for (model,), part in frame.partition_by("model", as_dict=True).items():
        column = f"model {model}" if model in wide.columns else str(model)
        values = {column + end: pl.col(value + end) for end in ("", "_low", "_high")}
        part = part.select(*outer, **values)
        wide = wide.join(part, on=outer, how="left", nulls_equal=True, maintain_order="left")
    return Table(f"{name}-by-model", f"{title}, by model", wide, missing="–")
