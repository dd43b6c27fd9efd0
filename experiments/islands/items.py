"""Read the island sentences: our model-written items, and the author's released ones."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments.tables import Gap

# The paper's (3a), (3b) and (3c): no extraction, out of a koto clause, out of a relative clause.
CONDITIONS = ("no_ext", "ext_noisl", "ext_isl")
_RELEASED_CONDITIONS = {0: "no_ext", 1: "ext_isl"}
_RELEASED_FILES = {"LSTM": "result_LSTM_pretrained.csv", "GPT-2": "result_GPT2_pretrained.csv"}


@dataclass(frozen=True)
class ItemSet:
    """Rows of `item`, `condition` and a column a region. The critical regions come last."""

    key: str
    title: str
    frame: pl.DataFrame | Gap
    lead: tuple[str, ...]
    critical: tuple[str, ...]


def bundled() -> ItemSet:
    path = Path(__file__).parents[1] / "data" / "island_items.tsv"
    frame = pl.read_csv(path, separator="\t", infer_schema=False).drop("gist", "origin")
    title = f"{frame['item'].n_unique()} model-written items"
    return ItemSet("items", title, frame, ("embedded", "predicate"), ("head", "main"))


def authors(release: Path | Gap) -> ItemSet:
    """Read the author's pairs. The critical region, from the head noun on, ends both sentences."""
    frame: pl.DataFrame | Gap = release if isinstance(release, Gap) else _authors_frame(release)
    return ItemSet("author", "the author's 16 sentences", frame, ("before",), ("critical",))


def _authors_frame(release: Path) -> pl.DataFrame:
    table = _read(release / "data/test_prompt/test_stimuli_new.csv", "sentence")
    sides = [table.filter(condition=c)["sentence"] for c in _RELEASED_CONDITIONS.values()]
    rows = []
    for item, pair in enumerate(zip(*sides, strict=False), 1):
        ending = next(end for i in count() if pair[1].endswith(end := pair[0][i:]))
        for condition, sentence in zip(_RELEASED_CONDITIONS.values(), pair, strict=True):
            rows.append((str(item), condition, sentence.removesuffix(ending), ending))
    return pl.DataFrame(rows, ["item", "condition", "before", "critical"], orient="row")


def released_tokens(release: Path) -> dict[str, pl.DataFrame]:
    """Read, for the paper's LSTM (nats) and GPT-2 (bits): `item`, `condition`, `token`, `critical`,
    `surprisal`."""
    tokens = {}
    for model, name in _RELEASED_FILES.items():
        frame = _read(
            release / "data/result" / name, "sent_number", "token", "critical", "surprisal"
        )
        tokens[model] = frame.select(
            "condition",
            "token",
            "surprisal",
            item=pl.col("sent_number").rank("dense").over("condition").cast(pl.String),
            critical=pl.col("critical") == 1,
        )
    return tokens


def _read(path: Path, *columns: str) -> pl.DataFrame:
    try:
        condition = pl.col("island").replace_strict(_RELEASED_CONDITIONS)
        return pl.read_csv(path).select(*columns, condition=condition)
    except pl.exceptions.PolarsError as error:
        raise PairscoreError(f"{path} is not the author's released file: {error}") from error
