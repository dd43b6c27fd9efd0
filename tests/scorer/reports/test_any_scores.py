"""Whatever the design and the question, there is either a report or a plain message."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.reports.curves import learning_curves
from pairscore.reports.findings import tables
from pairscore.reports.heatmaps import example_sections
from pairscore.reports.page import Section, render_page
from pairscore.reports.plots import effect_figure, summary_figure
from pairscore.reports.regions import design_figures, region_figures
from pairscore.stats.analysis import analyse
from pairscore.stats.question import Question

one_of = st.sampled_from
SENTENCES = st.fixed_dictionaries(
    {
        "item": one_of([1, 1, 1, 2, 2, 3, None]),
        "condition": one_of(["good", "bad"] * 5 + ["other", None]),
        "setting": one_of(["x", "x", "y"]),
        "field": one_of(["f", "f", "f", None]),
        "model": one_of(["m", "m", "m", "n"]),
        "rating": one_of([1.0, 2.0, 3.0, None]),
        "gold": one_of(["good", None]),
        "label": one_of([0, 1, None]),
        "revision": one_of([None, None, None, "step1", "step2"]),
        "logprob": one_of([-1.0, -2.5, -900.0, 0.0, None]),
        "n_tokens": one_of([1, 2]),
    }
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "factors": one_of(["condition", "condition,setting", "setting,model"]),
        "by": st.just("field"),
        "stats": one_of(["accuracy", "preference", "contrasts"]),
        "conditions": st.just(["good", "bad"]),
        "region": one_of([1, [1, 2]]),
        "measure": one_of(["mean", "char"]),
        "labels": st.just("label"),
        "at": st.just("n_tokens"),
        "contrasts": st.just(["bad", "good"]),
        "delta": st.just(["x", "y"]),
        "ratings": st.just("rating"),
        "gold": st.just("gold"),
    },
)


def at_level(sentences, level):
    rows = sentences
    if level != "sentence":
        rows = [
            {**sentence, "index": index, level: None if index is None else "ab"[index]}
            for sentence in sentences
            for index in ([None] if sentence["logprob"] is None else [0, 1])
        ]
    return pl.DataFrame(rows, infer_schema_length=None)


@given(
    st.lists(SENTENCES, min_size=2, max_size=12),
    st.lists(one_of(["sentence", "region", "word", "token"]), min_size=1, max_size=2),
    OPTIONS,
)
def test_no_design_crashes_and_no_item_vanishes(sentences, levels, options):
    try:
        findings = analyse(
            [at_level(sentences, lv) for lv in levels], Question(resamples=20, **options)
        )
    except PairscoreError:
        return
    render_page("t", [Section("s", tables(findings)), *example_sections(findings, 1)])
    region_figures(findings), design_figures(findings)
    assert findings.per_row()["rows"].sum() == len(findings.scores.frame)
    for name, table in findings.tables.items():
        (effect_figure if name.startswith("effects") else summary_figure)(findings, name)
        learning_curves(findings, name)
        for value in {"accuracy", "ratio", "delta", "rho", "f1", "t", "auc", "mcc"} & set(
            table.columns
        ):
            assert not table[value].is_nan().any()
            assert table.filter(pl.col(value).is_null())["note"].null_count() == 0
    if "preference" in findings.tables:
        counted = findings.tables["preference"].select("n", "unpaired", "duplicated", "unscored")
        assert counted.sum_horizontal().sum() == len(findings.per_item().filter(table="preference"))
