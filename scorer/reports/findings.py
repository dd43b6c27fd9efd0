"""Turn the findings into titled tables, with notes that say how to read them."""

from dataclasses import dataclass

import polars as pl

from pairscore.reports.tables import Table
from pairscore.stats import cells, regression
from pairscore.stats.analysis import MACRO
from pairscore.stats.findings import Findings, as_given
from pairscore.stats.question import Question
from pairscore.stats.states import STATES
from pairscore.stats.thresholds import FOLDS

# Columns that are shown only where some row has something to say in them.
_QUIET = (*STATES[1:], "unrated", "unlabelled", "untimed", "incomplete")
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
        "log probability of the shared tokens", "Surprisal of the shared tokens in bits", "bits"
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


def measure_names(question: Question, preference: bool = False) -> MeasureNames:
    """Name the measure of accuracy and contrasts, or else that of the preference ratio."""
    return _MEASURES[question.preference_measure if preference else question.measure or "sum"]


def tables(findings: Findings, compact: bool = True) -> list[Table]:
    """Title every table. `compact` drops columns of zeros, and puts a lone model in the title."""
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
        if idle and set(_QUIET) & set(frame.columns) <= set(idle) and not has_strays:
            note += f" No {'word' if findings.question.rt else 'item'} was left out."
        if frame["note"].is_null().all():
            idle.append("note")
        if "model" in frame and frame["model"].n_unique() == 1 and not name.endswith("versus"):
            title += f": {frame['model'][0]}"
            idle.append("model")
        if name.startswith("effects") and (signs := _signs(frame)):
            note += f" Signs: {signs}"
            idle.append("contrast")
        # Each effect has one kind of test, and nothing in the other's columns.
        missing = "–" if name.startswith("effects") else Table.missing
        digits = 4 if name.startswith("reading_times") else Table.digits  # gains are small
        shown.append(Table(name, title, as_given(frame.drop(idle)), note, digits, missing))
    return shown


def _signs(effects: pl.DataFrame) -> str | None:
    """Say once which level is subtracted from which, if that is the same in every row."""
    if "contrast" not in effects:
        return None
    signs = effects.select("effect", "contrast").unique(maintain_order=True)
    if not signs["effect"].is_unique().all():
        return None
    # An interaction's contrast is the product of its factors', which come before it.
    main = signs.drop_nulls().filter(~pl.col("contrast").str.contains(") × (", literal=True))
    return "; ".join(f"{effect} is {contrast}" for effect, contrast in main.rows()) + "."


def _captions(findings: Findings) -> dict[str, tuple[str, str]]:
    """Give each table's title and note."""
    question = findings.question
    first, *rest = question.conditions or ("",)
    others = " or ".join(rest) if len(rest) < 6 else f"{len(rest)} other conditions"
    region = question.critical_region if question.at else " + ".join(question.region)
    place = f" in {region}" if region else ""
    level = f"{question.confidence * 100:g}%"
    resampled = f"Brackets: {level} bootstrap interval over items, seed {question.seed}."
    resampled = resampled if question.resamples else "No bootstrap intervals were asked for."
    wilson = f"Brackets: {level} Wilson interval." if question.interval == "wilson" else resampled
    of_mean = f"Brackets: {level} t interval." if question.t_intervals else resampled
    summed = measure_names(question)
    scale = measure_names(question, preference=True).score + place
    ratio = f"P({first}) / (P({first}) + P({others})), from {scale}"
    rated = {"item": ratio, "sentence": f"each sentence's {scale}"}.get(
        findings.rated, f"each {findings.rated}'s surprisal, in {summed.unit}"
    )
    tests = (
        f"{summed.surprisal}; two-sided paired t-tests by item; p_holm is adjusted within each "
        f"model and group; d_z is the effect size. {of_mean}"
    )
    wald = f"Brackets: {level} adjusted Wald interval." if question.t_intervals else resampled
    macro = macro_versus = ""
    if _has_macro(findings):
        macro = f" {MACRO} is the mean of the groups' accuracies."
        macro_versus = (
            f" {MACRO} is the mean of their differences, whose p is a normal approximation."
        )
    tie = "goes to NOM" if question.topic else "chooses neither"
    winner = f"against {question.gold}" if question.multiple_choice else f"{first} over {others}"
    rho = f", rho its rank correlation with the change in {question.ratings}"
    return {
        "suites": ("Suite accuracy", f"The share of items whose predictions hold. {wilson}{macro}"),
        "accuracy": (
            f"Accuracy, {winner}",
            f"By {summed.score}{place}. A tie is not correct. {wilson}{macro}",
        ),
        "versus": (
            "Difference in accuracy between models",
            "The model's accuracy less that of the one it is against, on the items of both. wins "
            "are the items that it alone has right, and losses those that the other alone has. p "
            f"is McNemar's exact test, two-sided and unadjusted. {wald}{macro_versus}",
        ),
        "preference": (
            f"Preference for {first} over {others}",
            f"ratio is the mean of {ratio}. {of_mean} preferred is the share of items whose "
            "ratio exceeds 0.5, with a Wilson interval.",
        ),
        "delta": (
            f"Change in preference for {first}, {' − '.join(question.delta)}",
            f"delta is the mean change in an item's ratio{rho if question.ratings else ''}. "
            + of_mean
            + (
                " That of rho is a bootstrap's."
                if question.ratings and question.t_intervals
                else ""
            ),
        ),
        "correlation": (
            f"Correlation with {question.ratings}",
            f"Spearman's rho with {rated}. {resampled}",
        ),
        "f1": (
            f"F1 against {question.gold}",
            f"The model chooses by {scale}; a tie {tie}. {resampled}",
        ),
        "labels": (
            f"Agreement with {question.labels}",
            f"By each sentence's {scale}. auc is the area under the ROC curve. mcc is the Matthews "
            f"correlation under {FOLDS}-fold cross-validation of a threshold; the threshold shown "
            f"is fitted to all sentences. {resampled}",
        ),
        "means": ("Mean surprisal", f"{summed.surprisal}. {of_mean}"),
        "contrasts": ("Contrasts", tests),
        "interaction": ("Interaction", tests),
        "perplexity": (
            "Perplexity",
            f"Of all texts together{place}. greedy, where shown, is the share of texts whose every "
            f"token is the likeliest, with a Wilson interval. Brackets: {level} t interval.",
        ),
        **_effect_captions(findings, of_mean),
        **_reading_time_captions(question, of_mean),
    }


def _has_macro(findings: Findings) -> bool:
    shares = (findings.tables[name] for name in ("accuracy", "suites") if name in findings.tables)
    return any(MACRO in column for frame in shares for column in frame.select(pl.col(pl.String)))


def _effect_captions(findings: Findings, interval: str) -> dict[str, tuple[str, str]]:
    columns, tests = findings.tables.get("effects", pl.DataFrame()).columns, ""
    if "t" in columns:
        tests += (
            "An interaction is a difference of differences. Each effect is averaged over the other "
            f"factors, and has a two-sided t-test by item. {interval} "
        )
    if "F" in columns:
        tests += (
            "F is the repeated-measures F by item, on df_effect and df degrees of freedom; p_gg "
            "has the Greenhouse-Geisser correction. "
        )
    tests += "p_holm is adjusted within each model and group."
    surprisal = measure_names(findings.question).surprisal
    return {
        "effects": ("Main effects and interactions", f"{surprisal}. {tests}"),
        "effects_versus": (
            "Difference in each effect between models",
            f"{surprisal}: the model's less that of the one it is against, on the items of both. "
            + tests,
        ),
    }


def _reading_time_captions(question: Question, interval: str) -> dict[str, tuple[str, str]]:
    spill = ", and slope_1 that of the word before" + ", and so on" * (question.spill > 1)
    return {
        "reading_times": (
            f"Reading times ({question.rt}) and surprisal",
            "Least squares on each word's mean time. slope is the time that a bit of the word's "
            f"surprisal adds{spill if question.spill else ''}. delta_ll is the mean gain over the "
            f"baseline in held-out log-likelihood, in nats a word ({regression.FOLDS} folds, seed "
            f"{question.seed}), and p its t-test. perplexity is per word. {interval}",
        ),
        "reading_times_versus": (
            "Difference in gain between models",
            "The model's delta_ll less that of the one it is against, both fitted to the words "
            f"that they share, with a two-sided t-test paired by word. {interval}",
        ),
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
