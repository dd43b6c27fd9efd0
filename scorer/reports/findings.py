"""The findings as titled tables, with notes that say how to read them."""

from dataclasses import dataclass

import polars as pl

from pairscore.reports.tables import Table
from pairscore.stats import cells
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.items import STATES
from pairscore.stats.question import Question
from pairscore.stats.thresholds import FOLDS

# Columns that are shown only where some row has something to say in them.
_QUIET = (*STATES[1:], "unrated", "unlabelled")
# The column that sums up a table with one row for each group and model.
HEADLINES = {"suites": "accuracy", "accuracy": "accuracy", "preference": "ratio", "labels": "auc"}


@dataclass(frozen=True)
class MeasureNames:
    """What a `--measure` is called: as a score, as a surprisal, and as that surprisal's unit."""

    score: str
    surprisal: str
    unit: str


_MEASURES = {
    "sum": MeasureNames("summed log probability", "Summed surprisal in bits", "bits"),
    "shared": MeasureNames(
        "log probability of the shared tokens", "Shared surprisal in bits", "bits"
    ),
    "sqrt": MeasureNames("log probability over √tokens", "Bits over √tokens", "bits over √tokens"),
    "slor": MeasureNames("SLOR", "Negated SLOR in bits per word", "bits per word, less unigram"),
    **{
        measure: MeasureNames(
            f"per-{unit} log probability", f"Per-{unit} surprisal in bits", f"bits per {unit}"
        )
        for measure, unit in (("mean", "token"), ("char", "character"), ("byte", "byte"))
    },
}


def measure_names(question: Question, default: str) -> MeasureNames:
    return _MEASURES[question.measure or default]


def tables(findings: Findings, compact: bool = True) -> list[Table]:
    """Title every table. `compact` leaves out columns of zeros, and moves a lone model to the title."""
    shown, captions = [], _captions(findings)
    has_strays = not findings.stray_rows().is_empty()
    for name, frame in findings.tables.items():
        title, note = captions[name]
        if not compact:
            shown.append(Table(name, title, as_given(frame), note))
            continue
        if wide := _side_by_side(findings, name, title):
            shown.append(wide)
        idle = [column for column in _QUIET if column in frame and not frame[column].sum()]
        if set(_QUIET) & set(frame.columns) <= set(idle) and not has_strays:
            note += " No item was left out."
        if frame["note"].is_null().all():
            idle.append("note")
        if "model" in frame and frame["model"].n_unique() == 1 and name != "versus":
            title += f": {frame['model'][0]}"
            idle.append("model")
        shown.append(Table(name, title, as_given(frame.drop(idle)), note))
    return shown


def _captions(findings: Findings) -> dict[str, tuple[str, str]]:
    """Give each table's title and note."""
    question = findings.question
    first, *rest = question.conditions or ("",)
    others = " or ".join(rest) if len(rest) < 6 else f"{len(rest)} other conditions"
    place = f" in {' + '.join(question.region)}" if question.region else ""
    level = f"{question.confidence * 100:g}%"
    resampled = f"Brackets: {level} bootstrap interval over items, seed {question.seed}."
    resampled = resampled if question.resamples else "No bootstrap intervals were asked for."
    wilson = f"Brackets: {level} Wilson interval." if question.interval == "wilson" else resampled
    summed = measure_names(question, "sum")
    scale = measure_names(question, question.preference_measure).score + place
    ratio = f"P({first}) / (P({first}) + P({others})), from {scale}"
    rated = {"item": ratio, "sentence": f"each sentence's {scale}"}.get(
        findings.rated, f"each {findings.rated}'s surprisal, in {summed.unit}"
    )
    tests = (
        f"{summed.surprisal}; two-sided paired t-tests by item; p_holm is adjusted within each "
        f"model and group; d_z is the effect size. {resampled}"
    )
    winner = f"against {question.gold}" if question.multiple_choice else f"{first} over {others}"
    rho = f", rho its rank correlation with the change in {question.ratings}"
    return {
        "suites": ("Suite accuracy", f"The share of items whose predictions hold. {wilson}"),
        "accuracy": (
            f"Accuracy, {winner}",
            f"By {summed.score}{place}. A tie is not correct. {wilson}",
        ),
        "versus": (
            "Difference in accuracy between models",
            "The model's accuracy less that of the one it is against, on the items of both. wins "
            "are the items that it alone has right, and losses those that the other alone has. p "
            f"is McNemar's exact test, two-sided and unadjusted. {resampled}",
        ),
        "preference": (
            f"Preference for {first} over {others}",
            f"ratio is the mean of {ratio}. {resampled} preferred is the share of items whose "
            "ratio exceeds 0.5, with a Wilson interval.",
        ),
        "delta": (
            f"Change in preference for {first}, {' − '.join(question.delta)}",
            f"delta is the mean change in an item's ratio{rho if question.ratings else ''}. "
            + resampled,
        ),
        "correlation": (
            f"Correlation with {question.ratings}",
            f"Spearman's rho with {rated}. {resampled}",
        ),
        "f1": (
            f"F1 against {question.gold}",
            f"The model chooses by {scale}; a tie goes to the later condition. {resampled}",
        ),
        "labels": (
            f"Agreement with {question.labels}",
            f"By each sentence's {scale}. auc is the area under the ROC curve. mcc is the Matthews "
            f"correlation under {FOLDS}-fold cross-validation of a threshold; the threshold shown "
            f"is fitted to all sentences. {resampled}",
        ),
        "means": ("Mean surprisal", f"{summed.surprisal}. {resampled}"),
        "contrasts": ("Contrasts", tests),
        "interaction": ("Interaction", tests),
    }


def _side_by_side(findings: Findings, name: str, title: str) -> Table | None:
    """Give each model a column, where there are several models and several groups."""
    frame, value = findings.tables[name], HEADLINES.get(name)
    labels = frame.columns[: len(findings.scores.groups)]
    outer = [label for label in labels if label != "model"]
    if value is None or not outer or min(frame.n_unique(outer), frame["model"].n_unique()) < 2:
        return None
    wide = frame.select(outer).unique(maintain_order=True)
    for (model,), part in frame.partition_by("model", as_dict=True).items():
        column = cells.shielded(str(model))
        column = f"model {model}" if column in wide.columns else column
        values = {column + end: pl.col(value + end) for end in ("", "_low", "_high")}
        part = part.select(*outer, **values)
        wide = wide.join(part, on=outer, how="left", nulls_equal=True, maintain_order="left")
    return Table(f"{name}-by-model", f"{title}, by model", as_given(wide), missing="–")
