"""Made-up stored scores, and the command line in process, for the tests of what reads scores."""

import math

import numpy as np
import polars as pl
from click.testing import CliRunner

from pairscore.cli import main


def run(*arguments):
    return CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


def sentence_scores(rows, model="m", **columns):
    """From (item, condition, logprob) or (item, condition, logprob, n_tokens)."""
    table = [(*row, 4)[:4] for row in rows]
    schema = {"item": None, "condition": None, "logprob": pl.Float64, "n_tokens": pl.Int64}
    frame = pl.DataFrame(table, schema=schema, orient="row")
    status = pl.when(pl.col("logprob").is_null()).then(pl.lit("too long")).otherwise(pl.lit("ok"))
    extra = {name: v if isinstance(v, list) else [v] * len(rows) for name, v in columns.items()}
    return frame.with_columns(
        *map(pl.Series, extra, extra.values()), status=status, model=pl.lit(model)
    )


def pair_scores(margins, conditions=("good", "bad"), **columns):
    """Items whose first condition leads by these margins, in nats."""
    rows = [
        row
        for item, margin in enumerate(margins)
        for row in ((item, conditions[0], -30.0 + margin), (item, conditions[1], -30.0))
    ]
    return sentence_scores(rows, **columns)


def unit_scores(bits, conditions, names, level="region", tokens=1, model="m"):
    """From surprisals [item, condition, unit]. A unit's text is its name."""
    tokens = np.broadcast_to(tokens, np.shape(bits))
    return pl.DataFrame(
        {
            "item": item,
            "condition": conditions[condition],
            "text": "".join(names),
            "index": index,
            "start": len("".join(names[:index])),
            "end": len("".join(names[: index + 1])),
            level: names[index],
            **({"region_name": names[index]} if level == "region" else {}),
            "surprisal": float(value),
            "logprob": -float(value) * math.log(2),
            "n_tokens": int(tokens[item, condition, index]),
            "status": "ok",
            "model": model,
        }
        for (item, condition, index), value in np.ndenumerate(bits)
    )


def row(table, **where):
    return table.filter(**where).row(0, named=True) if where else table.row(0, named=True)


def pick(table, *names):
    return table.select(names).rows()
