"""Make the fill-in task: pages of questions for workers, and a private key to what each one is."""

import hashlib
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments.crowd.files import WHERE, read_columns, refuse, refuse_blanks
from pairscore.experiments.topic.instances import SCHEMA, blanked
from pairscore.experiments.topic.votes import LABELS
from pairscore.files import atomic_write
from pairscore.io.write import csv_text
from pairscore.settings import Dialect

FORMAT = 1
QUESTIONS, KEY = "questions.csv", "key.json"
BLANK = "＿＿"
PROMPT = f"{BLANK}に入れる助詞として、より自然なものを選んでください。"
BUNDLED_VALIDATION = Path(__file__).parents[1] / "data" / "validation_questions.tsv"
_KEY_SCHEMA = dict.fromkeys(("question", "setting", "item", "expected"), pl.String)


@dataclass(frozen=True)
class Key:
    """`questions` has an `item` for a real question, and `expected` for a validation question."""

    questions: pl.DataFrame
    instances: pl.DataFrame


def read_validation(path: Path, dialect: Dialect | None = None) -> pl.DataFrame:
    """Read questions with one right answer. Only those with an `argument` serve the setting A."""
    frame = read_columns(path, ("context", "sentence", "answer"), ["argument"], dialect)
    refuse_blanks(frame, ("context", "sentence", "answer"))
    blanks = pl.col("sentence").str.count_matches(BLANK)
    refuse(frame, blanks != 1, f"the sentence needs one blank, written {BLANK}")
    known = pl.col("answer").is_in(["TOP", "NOM"])
    refuse(frame, ~known, "the answer must be TOP or NOM, not {answer!r}")
    return frame.drop(WHERE)


def make_pages(
    instances: pl.DataFrame,
    validation: pl.DataFrame,
    settings: Sequence[str],
    page_size: int,
    seed: int,
) -> pl.DataFrame:
    """Put every instance once in each setting, on pages that each hide one validation question."""
    chance = random.Random(seed)
    real = [
        row | {"sentence": blanked(row["s_ha"], row["s_ga"], BLANK), "expected": None}
        for row in instances.iter_rows(named=True)
    ]
    # Part of every id, so that answers to another export are not taken for answers to this one.
    salt = hashlib.sha256((instances.write_ndjson() + validation.write_ndjson()).encode())
    salt.update(repr((settings, page_size, seed)).encode())
    n_pages = -(-len(real) // (page_size - 1))
    rows: list[dict[str, Any]] = []
    for number, setting in enumerate(settings):
        usable = validation.drop_nulls("argument") if setting == "A" else validation
        if usable.is_empty():
            raise PairscoreError("the setting A needs a validation question with an argument")
        checks = usable.select("context", "sentence", "argument", expected="answer").to_dicts()
        chance.shuffle(checks)
        for page in range(n_pages):
            # Dealt like cards: neighbours come from one document, whose contexts give away each
            # other's particles.
            questions = [*real[page::n_pages], checks[page % len(checks)]]
            chance.shuffle(questions)
            for question in questions:
                salt.update(b".")
                rows.append(
                    {
                        "page": number * n_pages + page + 1,
                        "question": f"q{salt.hexdigest()[:12]}",
                        "setting": setting,
                        "context": question["context"] if setting == "C+S+A" else None,
                        "text": question["argument"] + BLANK
                        if setting == "A"
                        else question["sentence"],
                        "item": question.get("item"),
                        "expected": question["expected"],
                    }
                )
    return pl.DataFrame(rows, schema_overrides={"context": pl.String, **_KEY_SCHEMA})


def write(
    folder: Path, pages: pl.DataFrame, instances: pl.DataFrame, plain_csv: bool = False
) -> None:
    """Write the task. Never replace a key: answers on their way would lose their meaning."""
    if (folder / KEY).exists() or (folder / QUESTIONS).exists():
        raise PairscoreError(f"{folder} already holds an export; choose another folder")
    choices = {f"choice_{n}": pl.lit(LABELS[i]) for n, i in enumerate((0, 2, 1), 1)}
    sheet = pages.drop("item", "expected").with_columns(prompt=pl.lit(PROMPT), **choices)
    key = {
        "format": FORMAT,
        "questions": pages.select(*_KEY_SCHEMA).to_dicts(),
        "instances": instances.to_dicts(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / KEY) as file:
            file.write(json.dumps(key, ensure_ascii=False, indent=1).encode())
        with atomic_write(folder / QUESTIONS) as file:
            # Excel reads UTF-8 only after a byte-order mark.
            file.write(csv_text(sheet, plain_csv=plain_csv).encode("utf-8-sig"))
    except OSError as error:
        raise PairscoreError(f"cannot write to {folder}: {error.strerror or error}") from error


def read_key(folder: Path) -> Key:
    path = folder / KEY
    try:
        key = json.loads(path.read_text("utf-8-sig"))
        if key["format"] > FORMAT:
            raise PairscoreError(
                f"{path} has format {key['format']}, and this pairscore reads up to {FORMAT}: "
                "upgrade pairscore"
            )
        return Key(
            pl.DataFrame(key["questions"], _KEY_SCHEMA), pl.DataFrame(key["instances"], SCHEMA)
        )
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise PairscoreError(
            f"cannot read {path}, the key that `pairscore reproduce export` wrote: {error}"
        ) from error
