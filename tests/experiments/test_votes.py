"""The figures here were computed from the authors' release by an independent script."""

from fractions import Fraction

import krippendorff
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pairscore import PairscoreError
from pairscore.experiments.crowd.agreement import krippendorff_alpha
from pairscore.experiments.topic import human_tables, votes
from pairscore.experiments.topic.dataset import authors_dataset
from tests.data import public_data

COUNTS = st.tuples(*[st.integers(0, 8)] * 3).filter(any)


@pytest.fixture(scope="module")
def released():
    return authors_dataset(public_data("ntc_topicalization"), None)


def shown(table):
    return [row[1:] for row in table.cells()[1] if row[0] == "ours"]


def test_table_3_and_alpha(released):
    assert shown(human_tables.table_3(released)) == [
        ["C+S+A", "9280", "55.32", "1.58", "43.09", "0.688", "0.687"],
        ["S+A", "9363", "53.00", "3.57", "43.44", "0.700", "0.698"],
        ["A", *["needs votes"] * 6],
    ]


def test_table_4(released):
    new, old, once, twice = shown(human_tables.table_4(released))
    assert (new[:2], new[2][:5]) == (["0", "1247"], "0.479")
    assert (old[:2], old[2][:5]) == (["1+", "315"], "0.877")
    assert once[1:] == twice[1:] == ["needs NTC_DIR"] * 3


def test_context_effect_and_challenging_set(released):
    assert shown(human_tables.context_effect(released)) == [["1562", "826", "52.9", "278", "149"]]
    assert list(np.quantile(votes.deltas(released.votes)["delta"], [0.25, 0.75])) == [0, 1 / 14]


def test_figure_2_counts_every_instance(released):
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    human_tables.figure_2(released).draw(axes)
    heights = [bar.get_height() for bar in axes.patches]
    assert sum(heights) == 1562
    assert heights[10] == max(heights) >= 1562 - 826


@given(st.lists(st.tuples(COUNTS, COUNTS), min_size=1, max_size=20))
def test_delta_is_the_exact_fraction_rounded_once(pairs):
    def ratio(top, both, nom):
        return (top + Fraction(both, 2)) / (top + both + nom)

    rows = [
        (str(item), setting, *counts)
        for item, pair in enumerate(pairs)
        for setting, counts in zip(("C+S+A", "S+A"), pair, strict=True)
    ]
    frame = pl.DataFrame(rows, ["item", "setting", *votes.COUNTS], orient="row")
    assert votes.deltas(frame)["delta"].to_list() == [
        float(ratio(*a) - ratio(*b)) for a, b in pairs
    ]


@pytest.mark.parametrize("metric", ["interval", "ordinal"])
def test_alpha_matches_the_krippendorff_package(metric):
    counts = np.random.default_rng(0).poisson([1.5, 0.3, 1.0], (200, 3))  # some have 0 or 1 votes
    expected = krippendorff.alpha(value_counts=counts, level_of_measurement=metric)
    assert krippendorff_alpha(counts, metric) == pytest.approx(expected, abs=1e-12)


def test_alpha_is_undefined_without_variation():
    assert krippendorff_alpha(np.array([[3, 0, 0], [2, 0, 0], [0, 0, 1]])) is None


def test_an_unknown_label_is_refused_with_its_line(tmp_path):
    row = '{"file_path": "a.ntc", "sent_idx": 2, "ga_idx": 1, "is_old_info": true, '
    (tmp_path / "metadata.jsonl").write_text(f'\n{row}"ans_w": ["も"], "ans_wo": ["は"]}}', "utf-8")
    with pytest.raises(PairscoreError, match=r"line 2.*ans_w"):
        votes.read_released(tmp_path)
