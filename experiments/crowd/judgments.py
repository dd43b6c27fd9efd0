"""Read files of instances, and of instances with the votes that were collected on them."""

from pathlib import Path

import polars as pl

from pairscore.experiments.crowd.files import read_columns, refuse, refuse_blanks
from pairscore.experiments.topic.dataset import Dataset
from pairscore.experiments.topic.instances import SCHEMA, SETTINGS, blanked
from pairscore.experiments.topic.votes import COUNTS
from pairscore.settings import Dialect

_REQUIRED = ("item", "s_ha", "s_ga", "argument", "original", "mentions")


def read_instances(path: Path, dialect: Dialect | None = None) -> pl.DataFrame:
    frame = _instances(read_columns(path, (*_REQUIRED, "context"), ["corpus"], dialect), path)
    refuse(frame, ~pl.col("item").is_first_distinct(), "the item {item!r} occurs twice")
    return frame.select(SCHEMA.names())


def read_dataset(path: Path, dialect: Dialect | None = None) -> Dataset:
    """Read what `pairscore reproduce import` wrote: a row for each instance and setting."""
    frame = read_columns(path, (*_REQUIRED, "context", "setting", *COUNTS), ["corpus"], dialect)
    frame = _instances(frame, path)
    refuse_blanks(frame, ("setting", *COUNTS))
    known = pl.col("setting").is_in(SETTINGS)
    refuse(frame, ~known, f"the setting {{setting!r}} is none of {', '.join(SETTINGS)}")
    repeated = ~pl.struct("item", "setting").is_first_distinct()
    refuse(frame, repeated, "the item {item!r} occurs twice in {setting}")
    for column in COUNTS:
        frame = _whole_numbers(frame, column)
    refuse(frame, pl.sum_horizontal(COUNTS) == 0, "the item {item!r} has no votes")
    instances = frame.unique(SCHEMA.names(), keep="first", maintain_order=True)
    refuse(instances, ~pl.col("item").is_first_distinct(), "{item!r} differs from its earlier row")
    return Dataset(
        "judgments",
        f"the judgments in {path.name}",
        instances.select(SCHEMA.names()),
        frame.select("item", "setting", *COUNTS),
    )


def _instances(frame: pl.DataFrame, path: Path) -> pl.DataFrame:
    refuse_blanks(frame, _REQUIRED)
    pairs = frame.select("s_ha", "s_ga").iter_rows()
    minimal = pl.Series([blanked(s_ha, s_ga, "") is not None for s_ha, s_ga in pairs])
    refuse(frame, ~pl.lit(minimal), "s_ha and s_ga must differ only in one は for one が")
    known = pl.col("original").is_in(["TOP", "NOM"])
    refuse(frame, ~known, "original must be TOP or NOM, not {original!r}")
    return _whole_numbers(frame, "mentions").with_columns(
        pl.col("corpus").fill_null(path.stem), pl.col("context").fill_null("")
    )


def _whole_numbers(frame: pl.DataFrame, column: str) -> pl.DataFrame:
    digits = pl.col(column).str.normalize("NFKC").str.extract(r"^([0-9]{1,9})(?:[.,]0+)?$")
    refuse(frame, digits.is_null(), f"{column} must be a whole number, not {{{column}!r}}")
    return frame.with_columns(digits.cast(pl.Int64))
