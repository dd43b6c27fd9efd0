"""The figures of designs and of reading times show the numbers of their tables."""

import numpy as np
import polars as pl
from matplotlib.figure import Figure as Canvas
from pytest import approx

from pairscore.reports import report
from pairscore.reports.plots import effect_figure
from pairscore.reports.reading_times import reading_time_figures
from pairscore.reports.regions import design_figures, region_figures
from pairscore.stats.analysis import analyse
from pairscore.stats.question import Question
from tests.scorer.studies.designs import ISLANDS, corpus, factorial, readers
from tests.scores import unit_scores
from tests.tex import tex_complaints

BITS = np.random.default_rng(0).gamma(9, 1, (12, 2, 2, 2, 2))
TWO_MODELS = [factorial(BITS, ISLANDS), factorial(BITS * 3, ISLANDS, model="n")]
WORDS = [corpus(texts=5), corpus(texts=5, model="n", blur=3)]
TIMES = readers(WORDS[0], slope=3, spillover=1.5)


def panels(figure):
    canvas = Canvas()
    figure.draw(canvas.subplots())
    return canvas.axes


def points(axes):
    """The lines that have markers, which leaves out the line of no effect."""
    return [line for line in axes.lines if line.get_marker() != "None"]


def heights(axes):
    return np.array([line.get_ydata() for line in points(axes)])


def test_factors_choose_the_panel_the_colour_and_the_line_style():
    findings = analyse(TWO_MODELS, Question(factors=list(ISLANDS), region="verb"))
    (control, island), tripled = map(panels, region_figures(findings))
    assert (control.get_title(), island.get_title()) == ("structure: control", "structure: island")
    assert heights(island) == approx(BITS[:, 1].mean(0).reshape(4, 2))
    colours = [line.get_color() for line in island.lines]
    assert colours[0] == colours[1] != colours[2] == colours[3]
    assert [line.get_linestyle() for line in island.lines] == ["-", "--"] * 2
    assert len({axes.get_ylim() for axes in (control, island, *tripled)}) == 1

    _, island = panels(design_figures(findings)[0])
    assert heights(island) == approx(BITS[:, 1, ..., 1].mean(0))
    assert [label.get_text() for label in island.get_xticklabels()] == ISLANDS["gap"]


def test_each_effect_is_drawn_with_its_interval():
    findings = analyse(TWO_MODELS[0], Question(factors=list(ISLANDS)))
    drawn = panels(effect_figure(findings, "effects"))
    three_way = findings.tables["effects"].filter(effect="structure:filler:gap")
    assert len(drawn) == 7 and drawn[-1].get_title() == "structure:filler:gap"
    assert heights(drawn[-1])[0] == approx(three_way["difference"].to_numpy())
    bars = np.array(drawn[-1].collections[0].get_segments())[..., 1]
    assert bars == approx(three_way.select("difference_low", "difference_high").to_numpy())


def test_no_two_of_many_conditions_look_alike():
    scores = unit_scores(np.arange(48.0).reshape(2, 12, 2), list("abcdefghijkl"), ["x", "y"])
    ((axes,),) = map(panels, region_figures(analyse(scores, Question())))
    assert len({(line.get_color(), line.get_linestyle()) for line in axes.lines}) == 12


def test_spillover_has_a_place_for_each_word():
    bits = np.random.default_rng(1).gamma(9, 1, (6, 2, 5))
    scores = unit_scores(bits, ["a", "b"], list("vwxyz"), "word").with_columns(at=pl.lit(2))
    (figure,) = region_figures(analyse(scores, Question(at="at", spill=2)))
    assert figure.name == "spillover"
    assert heights(panels(figure)[0]) == approx(bits.mean(0)[:, 1:4])


def test_the_figures_of_reading_times():
    findings = analyse(WORDS, Question(rt="rt", human=TIMES, spill=1))
    table = findings.tables["reading_times"]
    (times,), (slopes,), (gains,) = map(panels, reading_time_figures(findings))
    bins, line = times.lines[:2]
    assert np.polyfit(*line.get_data(), 1)[0] == approx(table["slope"][0])
    assert np.polyfit(*bins.get_data(), 1)[0] == approx(table["slope"][0], rel=0.1)
    assert heights(slopes) == approx(table.select("slope", "slope_1").to_numpy())
    drawn = np.array([line.get_xydata()[0] for line in points(gains)])
    assert drawn == approx(table.select("perplexity", "delta_ll").to_numpy())


def test_the_reports_have_their_figures_and_export_tables_that_fit_the_page(tmp_path):
    exported = {"export": tmp_path, "formats": ["tex"], "overwrite": True}
    report(TWO_MODELS, tmp_path / "a.html", factors=list(ISLANDS), region="verb", **exported)
    report(WORDS, tmp_path / "b.html", rt="rt", human=TIMES, spill=3, **exported)
    names = {path.name for path in tmp_path.iterdir()}
    figures = [(tmp_path / page).read_text("utf-8").count("<svg") for page in ("a.html", "b.html")]
    assert figures == [6, 3]
    assert {"effects_versus.tex", "reading_times.tex", "reading_times_versus.tex"} <= names
    assert tex_complaints(sorted(tmp_path.glob("*.tex")), tmp_path) == []
