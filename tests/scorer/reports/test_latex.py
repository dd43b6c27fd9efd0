"""Exported tables compile in an `article`, and stay on its page."""

import random
import string

import polars as pl
import pytest

from pairscore.reports import Table
from pairscore.reports.latex import engine_needed
from tests.tex import tex_complaints

WORDS = [
    "a",
    "MWM",
    "trans_comma",
    "openai-community/gpt2",
    "χ²",
    '"so"',
    "--by",
    "W" * 60,
    "Kočka",
]


def random_table(rng):
    """Any mixture of labels, prose, counts and intervals, from one cell to several pages."""
    count = rng.choice([0, 1, 3, 8, 70])
    columns = {}
    for place in range(rng.choice([1, 2, 4, 7, 12, 20])):
        name, kind = f"{rng.choice(WORDS)} {place}", rng.choice(["label", "prose", "n", "x", "x"])
        if kind == "n":
            columns[name] = pl.Series([rng.randrange(10**6) for _ in range(count)], dtype=pl.Int64)
        elif kind == "x":
            values = [rng.choice([None, *[rng.uniform(-200, 200)] * 5]) for _ in range(count)]
            columns |= {name + end: pl.Series(values, dtype=float) for end in ("", "_low", "_high")}
        else:
            texts = [
                " ".join(rng.choices(WORDS, k=1 if kind == "label" else 9)) for _ in range(count)
            ]
            columns[name] = pl.Series(texts, dtype=pl.String)
    return Table("t", " ".join(rng.choices(WORDS, k=6)), pl.DataFrame(columns), " ".join(WORDS * 3))


def written(tables, folder):
    paths = [folder / f"{place}.tex" for place in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        path.write_text(table.render("tex"), "utf-8")
    return paths


@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_any_table_fits_the_page(tmp_path, size):
    tables = [random_table(random.Random(f"{size} {seed}")) for seed in range(12)]
    assert tex_complaints(written(tables, tmp_path), tmp_path, size) == []


def test_the_check_notices_a_table_that_is_too_wide(tmp_path):
    (tmp_path / "wide.tex").write_text(rf"\begin{{tabular}}{{l}}{'wide ' * 40}\end{{tabular}}")
    assert "Overfull" in tex_complaints([tmp_path / "wide.tex"], tmp_path)[0]


def test_every_character_that_asks_for_no_other_engine_compiles(tmp_path):
    known = [c for c in map(chr, range(0x21, 0x2600)) if c.isprintable() and not engine_needed(c)]
    assert {*string.punctuation, *"χΔéčął«»−≤"} <= set(known)
    cells = [f"{character * 9}x" for character in known]
    cells += [""] * (-len(cells) % 8)
    frame = pl.DataFrame({str(place): cells[place::8] for place in range(8)})
    table = Table("t", "".join(known), frame, "".join(known))
    assert tex_complaints(written([table], tmp_path), tmp_path) == []


def test_no_cell_is_lost_when_a_table_is_cut_into_panels_and_pages():
    numbers = {
        f"c{place}": range(10**6 + 100 * place, 10**6 + 100 * place + 90) for place in range(30)
    }
    latex = Table(
        "t", "T", pl.DataFrame({"name": [f"row{n}" for n in range(90)], **numbers})
    ).render("tex")
    assert latex.count(r"\begin{table}") > 2 and latex.count("row89 &") > 1
    assert all(latex.count(str(value)) == 1 for column in numbers.values() for value in column)


@pytest.mark.parametrize(
    "text, needs",
    [
        ("χ and é", r"% Needs \usepackage{booktabs}."),
        ("花子が", r"LuaLaTeX with \usepackage{luatexja}"),
        ("кот", r"LuaLaTeX with \usepackage{fontspec} and a font that has к о т"),
    ],
)
def test_the_first_line_names_the_engine(text, needs):
    latex = Table("t", "T", pl.DataFrame({"text": [text]})).render("tex")
    assert needs in latex.splitlines()[0]


def test_text_is_not_merged_into_ligatures():
    assert r"-\mbox{}-by '\mbox{}'a" in Table("t", "T", pl.DataFrame({"x": ["--by ''a"]})).render(
        "tex"
    )


def test_an_ordinary_table_of_tests_is_one_float_with_whole_names():
    numbers = {"n": 16, "difference": -5.4, "difference_low": -6.8, "difference_high": -3.9}
    numbers |= {"t": -8.1, "df": 15, "p": 1e-5, "p_holm": 1e-5, "d_z": -2.0}
    frame = pl.DataFrame({"region": ["critical"], "effect": "structure:filler:gap", **numbers})
    latex = Table("t", "T", frame).render("tex")
    assert latex.count(r"\begin{table}") == 1
    assert all(word in latex for word in ("critical", "structure:", "filler:", "gap"))
