import numpy as np
import polars as pl
import pytest

from pairscore.experiments.islands import items, released, tables
from tests.data import public_data


def test_the_bundled_items_are_complete_and_minimal():
    groups = items.bundled().frame.partition_by("item")
    assert len(groups) >= 24
    assert len({group["head"][0] for group in groups}) == len(groups)
    for group in groups:
        assert tuple(group["condition"]) == items.CONDITIONS
        assert group.n_unique(["head", "main"]) == 1
        baseline, koto, island = group.rows(named=True)
        assert baseline["embedded"] == island["embedded"]
        assert baseline["predicate"] == island["predicate"] + "ので"
        assert koto["predicate"] == island["predicate"]
        noun, verb = koto["embedded"].removesuffix("ことが").split("を")
        assert island["embedded"] == f"{verb}{noun}が"


def test_the_released_surprisals_give_the_independently_computed_figures():
    table = released.statistics(items.released_tokens(public_data("lign167_project")))
    assert [row[1:] for row in table.cells()[1][:2]] == [
        ["LSTM", "nats", "4.818", "4.812", "4.830", "4.822", "0.150", "7", "0.885"],
        ["GPT-2", "bits", "7.526", "9.004", "7.550", "9.040", "-4.455", "7", "0.003"],
    ]


def test_our_regions_of_the_authors_sentences_are_the_authors():
    release = public_data("lign167_project")
    theirs = (
        items.released_tokens(release)["GPT-2"]
        .group_by("item", "condition")
        .agg(
            before=pl.col("token").filter(~pl.col("critical")).str.join(),
            critical=pl.col("token").filter("critical").str.join(),
        )
    )
    assert theirs.height == 16
    assert sorted(items.authors(release).frame.rows()) == sorted(theirs.rows())


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ((5, 7, 9), tables.EXTRACTION_AND_ISLAND),
        ((5, 7, 7), tables.EXTRACTION_ONLY),
        ((5, 5, 5), "neither: (3a) = (3b), (3a) = (3c), (3b) = (3c)"),
        ((5, 9, 7), "neither: (3a) < (3b), (3a) < (3c), (3b) > (3c)"),
        ((5, 5, 7), "neither: (3a) = (3b), (3a) < (3c), (3b) < (3c)"),
    ],
)
def test_the_pattern(means, expected):
    noise = np.random.default_rng(0).normal(size=(24, 3))
    frame = pl.DataFrame(noise - noise.mean(axis=0) + means, items.CONDITIONS)
    assert tables.pattern(tables.contrasts(frame)) == expected


def test_the_critical_mean_is_over_tokens_not_regions():
    rows = [("1", "a", "lead", 50.0, 5), ("1", "a", "head", 9.0, 1), ("1", "a", "main", 3.0, 3)]
    names = ["item", "condition", "region_name", "surprisal", "n_tokens"]
    scores = pl.DataFrame(rows, names, orient="row")
    assert tables.critical_means(scores, ("head", "main")).rows() == [("1", 3.0)]
    more = scores.with_columns(pl.col("n_tokens") + pl.Series([1, 0, 1]), condition=pl.lit("b"))
    assert tables.unevenly_tokenized(pl.concat([scores, more]), ("head",)) == 0
    assert tables.unevenly_tokenized(pl.concat([scores, more]), ("head", "main")) == 1


def test_tokens_are_compared_where_their_spans_agree():
    row = {"item": "1", "condition": "no_ext"}
    theirs = pl.DataFrame(
        row | {"token": ["猫", "が", "寝た", "。"], "surprisal": [0, 2.0, 7, 1]}, strict=False
    )
    ours = pl.DataFrame(
        row | {"start": range(5), "end": range(1, 6), "surprisal": [None, 2.5, 3.0, 4.0, 0.9]}
    )
    (cells,) = released.agreement(theirs, "model", ours).cells()[1]
    assert cells[:5] == ["model", "3", "2", "0.3000", "0.5000"]
