"""The form of a row's status: `ok`, `cause`, or `cause: details`.

The cause is a fixed phrase with no colon in it, so it serves as a code that rows are counted by.
"""

import polars as pl

OK = "ok"


def cause(status: pl.Expr) -> pl.Expr:
    """Take the cause from each status."""
    return status.str.splitn(":", 2).struct.field("field_0")


def with_place(status: pl.Expr, place: pl.Expr) -> pl.Expr:
    """Add to a status's details where its row stands in its file."""
    has_details = status.str.contains(":", literal=True)
    return (
        pl.when(has_details)
        .then(pl.concat_str(status, pl.lit(" ("), place, pl.lit(")")))
        .otherwise(pl.concat_str(status, pl.lit(": "), place))
    )
