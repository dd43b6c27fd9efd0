"""Looks up the unigram log probabilities of words, from a table of counts or from wordfreq."""

import functools
import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_table
from pairscore.io.archive import split_path
from pairscore.io.header import HeaderHint
from pairscore.io.values import numbers, to_text
from pairscore.names import plain_name

_COUNT_NAMES = ("count", "frequency", "freq", "freqcount")
_HINT = HeaderHint(tuple(("word", name) for name in _COUNT_NAMES))
_INSTALL = "pip install '.[frequencies]' in pairscore's folder"
_wordfreq_lock = threading.Lock()  # its analysers serve one thread at a time


def _plain(words: pl.Series) -> pl.Series:
    """Put words as a table's are compared: in lower case, without punctuation at either end."""
    words = words.str.normalize("NFKC").str.replace_many({"İ": "i", "’": "'"}).str.to_lowercase()
    return words.str.replace_all(r"^[\W_]+|[\W_]+$", "")


@dataclass(frozen=True)
class Frequencies:
    identity: str  # for the provenance
    look_up: Callable[[pl.Series], pl.Series]  # probabilities of words as written; 0 if unseen
    rarest: float

    def of(self, words: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """Give each word's log probability, or NaN for mere punctuation, and mark the unseen.

        An unseen word counts as half as frequent as the rarest word that was seen.
        """
        distinct = words.filter(words.str.contains(r"[\p{L}\p{N}]")).unique()
        found = self.look_up(distinct)
        spread = words.replace_strict(distinct, found, default=None, return_dtype=pl.Float64)
        probability = spread.cast(pl.Float64).to_numpy()
        unseen = probability == 0
        return np.log(np.where(unseen, self.rarest / 2, probability)), unseen


def load_frequencies(source: str) -> Frequencies:
    """Read the file of that name, or else wordfreq's list for that language."""
    path = Path(source).expanduser()
    file, _member = split_path(path)
    if file.is_file():
        stat = file.stat()
        return _from_table(path.absolute(), stat.st_size, stat.st_mtime_ns)
    if path.suffix or len(path.parts) > 1:
        raise PairscoreError(f"--frequencies {source}: no such file")
    return _from_wordfreq(source)


def _words_and_counts(path: Path) -> tuple[pl.Series, pl.Series]:
    """Read the table's two columns as text."""
    table = read_table(path, hint=_HINT)
    names = {plain_name(name): name for name in table.columns}
    count_name = next((names[name] for name in _COUNT_NAMES if name in names), None)
    if "word" not in names or count_name is None:
        raise PairscoreError(
            f"{path} needs a header with the columns 'word' and 'count'. "
            f"Its columns: {', '.join(map(repr, table.columns[:30]))}"
        )
    return to_text(table[names["word"]]), to_text(table[count_name])


def _as_counts(cells: pl.Series, path: Path) -> pl.Series:
    def where(row: int) -> str:
        return f"{path}, row {row + 1} below the header"

    counts = numbers(cells, where, counts=True)
    faulty = (~(counts.is_finite() & (counts >= 0)).fill_null(False)).arg_true()
    if len(faulty):
        raise PairscoreError(f"{where(faulty[0])}: {cells[faulty[0]] or ''!r} is not a count")
    total = counts.to_numpy().sum()
    for place, end in ((0, "first"), (-1, "last")):
        if len(counts) > 3 and total > 0 and np.isclose(2 * counts[place], total, rtol=1e-9):
            raise PairscoreError(
                f"{path}: the {end} count is the sum of the others. Remove that row if it is a "
                "total, or move it among the others if it is a word"
            )
    return counts


@functools.lru_cache(2)
def _from_table(path: Path, *_version: int) -> Frequencies:
    words, cells = _words_and_counts(path)
    entries = pl.DataFrame({"word": _plain(words), "count": _as_counts(cells, path)})
    entries = entries.filter(pl.col("word") != "", pl.col("count") > 0)
    if entries.is_empty():
        raise PairscoreError(f"{path} counts no word")
    digest = hashlib.sha256(entries.write_csv().encode()).hexdigest()
    totals = entries.group_by("word", maintain_order=True).sum()
    probabilities = totals["count"].to_numpy() / entries["count"].to_numpy().sum()
    known = pl.DataFrame({"word": totals["word"], "probability": probabilities})

    def listed(words: pl.Series) -> pl.Series:
        found = _plain(words).to_frame("word").join(known, "word", "left", maintain_order="left")
        return found["probability"]

    def look_up(words: pl.Series) -> pl.Series:
        as_turkish = words.str.replace_all("I", "ı", literal=True)
        return listed(words).fill_null(listed(as_turkish)).fill_null(0.0)

    return Frequencies(f"sha256:{digest[:32]}", look_up, probabilities.min())


def _from_wordfreq(language: str) -> Frequencies:
    try:
        import wordfreq
    except ImportError:
        raise PairscoreError(
            f"--frequencies {language} is no file, and a language needs wordfreq: {_INSTALL}"
        ) from None
    languages = sorted(wordfreq.available_languages())
    if language not in languages:
        raise PairscoreError(
            f"--frequencies {language} is neither a file nor one of wordfreq's languages: "
            f"{', '.join(languages)}"
        )
    try:
        if language == "zh":
            import_module("jieba").setLogLevel("WARNING")  # it reports each step of its loading
        wordfreq.word_frequency("a", language)
    except ImportError as error:  # Chinese, Japanese and Korean each need an analyser
        raise PairscoreError(f"--frequencies {language} needs {error.name}: {_INSTALL}") from None

    def look_up(words: pl.Series) -> pl.Series:
        with _wordfreq_lock:
            found = [wordfreq.word_frequency(word, language) for word in words]
        return pl.Series(found, dtype=pl.Float64)

    rarest = min(wordfreq.get_frequency_dict(language).values())
    return Frequencies(f"wordfreq {version('wordfreq')}, {language}", look_up, rarest)
