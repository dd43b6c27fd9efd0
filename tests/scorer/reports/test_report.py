"""Tables, figures and the page."""

import io
import re
import xml.etree.ElementTree as ET
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure as Canvas

from pairscore import PairscoreError
from pairscore.io import write_results
from pairscore.reports import Figure, Section, Table, export, figures, render_markdown, report
from pairscore.reports.heatmaps import example_sections
from pairscore.reports.plots import summary_figure
from pairscore.reports.regions import region_figures
from pairscore.stats.analysis import analyse
from pairscore.stats.question import Question
from tests.scores import pair_scores, run, unit_scores

MARKUP = '<script>"&</td>$x^$'
BITS = np.array([[[1.0, 2], [1, 3]], [[1, 5], [1, 1]], [[2, 1], [2, 9]]])  # good leads by 1, -4, 8
TABLE = Table(
    "t",
    "50% of #1",
    pl.DataFrame(
        {
            "name": ["[a]_b | \\x\n{&}~", "花子"],
            "x": [-0.25, None],
            "x_low": [-0.5, None],
            "x_high": [-1e-9, None],
            "p": [1e-7, 0.04],
        }
    ),
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def heat_maps(scores, count=1, **options):
    (section,) = example_sections(analyse(scores, Question(**options)), count)
    return section.blocks[1:]


def test_table_formats():
    assert TABLE.render("text").splitlines()[3:] == [
        "[a]_b | \\x {&}~  -0.250 [-0.500, 0.000]  <0.001",
        "花子                          undefined   0.040",
    ]
    assert r"| [a]\_b \| \\x {\&}\~ | -0.250 [-0.500, 0.000] | \<0.001 |" in TABLE.render("md")
    latex = TABLE.render("tex")
    assert r"\caption{50\% of \#1.}" in latex and r"\begin{tabular}{@{}lrr@{}}" in latex
    assert r"{\textbackslash}x \{\&\}{\textasciitilde} & \ensuremath{-}0.250" in latex
    assert pl.read_csv(io.StringIO(TABLE.render("csv"))).equals(TABLE.frame)


def test_exported_names_stay_in_the_folder_and_apart(tmp_path):
    blank = [Figure(name, "F", lambda axes: None) for name in ("../a/b", "a b")]
    sections = [Section("S", [TABLE, TABLE, *blank])]
    paths = export(tmp_path, sections, ["csv", "svg"])
    assert [path.name for path in paths] == ["t.csv", "t-2.csv", "a-b.svg", "a-b-2.svg"]
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    assert re.findall(r"!\[\]\((.*)\)", render_markdown("T", sections)) == ["a-b.svg", "a-b-2.svg"]


def test_svg_keeps_japanese_as_text_where_no_font_has_it(monkeypatch, caplog):
    monkeypatch.setattr(figures, "_JAPANESE_FONTS", ())
    figure = Figure("f", "F", lambda axes: axes.set_xlabel("主語"))
    assert "主語" in ET.fromstring(figure.render("svg")).itertext()
    assert not caplog.text
    figure.render("png")
    assert "no installed font" in caplog.text


def test_page_is_self_contained_escaped_and_repeatable(tmp_path):
    names, conditions = ["花子が", MARKUP], [f"good{MARKUP}", f"bad{MARKUP}"]
    for level in ("region", "token"):
        scores = unit_scores(BITS, conditions, names, level, model=MARKUP)
        write_results(scores, tmp_path / f"{level}.parquet", {"revision": "abc123" + MARKUP})
    inputs, out = sorted(tmp_path.glob("*.parquet")), tmp_path / "r.html"
    assert (
        run("report", *inputs, "-o", out, "--title", MARKUP, "--export", tmp_path / "x").exit_code
        == 0
    )

    page = Page(out)
    assert "svg" in page.tags and not page.tags & {"script", "link", "img"}
    assert page.links and all(link.startswith("#") for link in page.links)
    assert {MARKUP, "花子が", "abc123" + MARKUP, "0.667 ", "[0.208, 0.939]"} <= set(page.texts)
    assert 'lang="ja"' in out.read_text("utf-8")
    assert pl.read_csv(tmp_path / "x/accuracy.csv").select("correct", "unscored").row(0) == (2, 0)
    assert r"\ensuremath{<}script" in (tmp_path / "x/contrasts.tex").read_text("utf-8")
    assert (tmp_path / "x/regions.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "x/regions.pdf").read_bytes().startswith(b"%PDF")

    first = out.read_bytes()
    with pytest.raises(PairscoreError, match="--overwrite"):
        report(inputs, out)
    report(inputs, out, title=MARKUP, overwrite=True)
    assert out.read_bytes() == first


def test_region_plot_shows_the_means():
    findings = analyse(unit_scores(BITS, ["_a", "b"], ["x", "y"]), Question(region="y"))
    (figure,) = region_figures(findings)
    axes = Canvas().subplots()
    figure.draw(axes)
    assert np.allclose([line.get_ydata() for line in axes.lines], BITS.mean(0))
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_a", "b"]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["x", "y"]


def test_heat_maps_show_both_ends():
    best, worst = heat_maps(unit_scores(BITS, ["good", "bad"], ["x", "y"], "token"))
    assert best.title == "Most successful: item 2 (lead of good in bits = +8.00)"
    assert worst.title == "Least successful: item 1 (lead of good in bits = −4.00)"
    assert best.lines[1].units == [("x", pytest.approx(2)), ("y", pytest.approx(9))]
    assert len(heat_maps(unit_scores(BITS, ["good", "bad"], ["x", "y"], "token"), 5)) == 3


def test_heat_maps_follow_the_contrast_and_the_gold_label():
    levels = [unit_scores(BITS, ["TOP", "NOM"], ["x", "y"], level) for level in ("region", "token")]
    assert heat_maps(levels, contrasts=["TOP", "NOM"], region="y")[0].title == (
        "Highest: item 1 (TOP − NOM in y = +4.00)"
    )
    best, worst = heat_maps(levels[1].with_columns(gold=pl.lit("NOM")), gold="gold")
    assert "item 1" in best.title and "item 2" in worst.title


def test_byte_tokens_of_one_character_are_shown_as_one():
    tokens = unit_scores([[[1, 2, 4, 8]] * 2], ["good", "bad"], list("????"), "token").with_columns(
        text=pl.lit("𩸽を"), start=pl.Series([0, 0, 0, 1] * 2), end=pl.Series([1, 1, 1, 2] * 2)
    )
    assert heat_maps(tokens)[0].lines[0].units == [
        ("𩸽", pytest.approx(7)),
        ("を", pytest.approx(8)),
    ]


def test_sentence_scores_alone_give_a_report_that_lists_what_is_left_out(tmp_path):
    report(pair_scores([1, 2, 3]).head(5), tmp_path / "r.html")
    texts = Page(tmp_path / "r.html").texts
    assert {"Left out", "unpaired", "not recorded"} <= set(texts)
    assert any("--level token" in text for text in texts)


@pytest.mark.parametrize(
    "arguments", [["-o", "r.pdf"], ["--formats", "doc"], ["--export", ".", "--overwrite"]]
)
def test_a_bad_call_writes_nothing(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    pair_scores([1, 2]).write_csv("accuracy.csv")
    assert run("report", "accuracy.csv", *arguments).exit_code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["accuracy.csv"]


def test_an_empty_region_is_a_gap():
    bits, tokens = np.array([[[1.0, 0, 3], [1, 2, 3]]] * 2), [[1, 0, 1], [1, 1, 1]]
    (figure,) = region_figures(analyse(unit_scores(bits, "ab", "xyz", tokens=tokens), Question()))
    axes = Canvas().subplots()
    figure.draw(axes)
    drawn = [line.get_ydata() for line in axes.lines]
    assert np.allclose(drawn, [[1, np.nan, 3], [1, 2, 3]], equal_nan=True)


def test_figures_are_valid_svg_and_embed_truetype():
    scores = unit_scores(BITS, ["a\x0b", "b\x1b"], ["x\x00\ufffe", "y\x08"])
    own = Figure("f", "F", lambda axes: axes.set_title("a\x01b"))
    for figure in (*region_figures(analyse(scores, Question())), own):
        assert ET.fromstring(figure.render("svg")).tag.endswith("svg")
    pdf = own.render("pdf")
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize("group", ["sentential_negation_npi_licensor_present_", "花子が" * 20])
def test_long_names_stay_apart_and_leave_room_for_the_plot(group):
    groups = [f"{group}{n}" for n in (1, 1, 2, 2)]
    models = [f"{'runs/' * 12}checkpoint-{step}" for step in (500, 1000)]
    scores = [pair_scores([1, -1], model=model, UID=groups) for model in models]
    figure = summary_figure(analyse(scores, Question(by="UID")), "accuracy")
    drawn = []
    replace(figure, draw=lambda axes: (figure.draw(axes), drawn.append(axes))).render("svg")
    (axes,) = drawn
    assert axes.get_position().width > 0.4
    assert len({text.get_text() for text in axes.get_legend().get_texts()}) == 2
    assert len({text.get_text() for text in axes.get_yticklabels()}) == 4


@pytest.mark.parametrize("flags, written", [([], "'=1+1"), (["--plain-csv"], "=1+1")])
def test_exported_csv_holds_no_formula_unless_it_is_plain(tmp_path, flags, written):
    write_results(pair_scores([1, 2], model="=1+1"), tmp_path / "s.parquet", {})
    exported = ("--export", tmp_path, "--formats", "csv", *flags)
    run("report", tmp_path / "s.parquet", "-o", tmp_path / "r.html", *exported)
    assert pl.read_csv(tmp_path / "accuracy.csv")["model"].to_list() == [written]
