"""Unigram log probabilities of words, from a table of counts or from wordfreq."""

import functools
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io import read_table
from pairscore.io.archive import split_path
from pairscore.io.cells import to_text
from pairscore.io.header import HeaderHint
from pairscore.names import plain_name
from pairscore.settings import Dialect

_COUNT_NAMES = ("count", "frequency", "freq", "freqcount")
_MAY_BE_THOUSANDS = r"^(\d{1,3}|[1-9]\d{0,2}\.\d{3})$"  # as 998 beside 1.002
_HINT = HeaderHint(tuple(("word", name) for name in _COUNT_NAMES))
# For these wordfreq would split a word again, by analysers that it does not install.
_ANALYSED_LANGUAGES = ("ja", "ko", "zh")
_log = logging.getLogger("pairscore")


def _plain(words: pl.Series) -> pl.Series:
    """The form in which words are looked up: lower case, without punctuation at either end."""
    words = words.str.normalize("NFKC").str.to_lowercase().str.replace_all("’", "'")
    return words.str.replace_all(r"^[\W_]+|[\W_]+$", "")


@dataclass(frozen=True)
class Frequencies:
    identity: str  # for the provenance
    look_up: Callable[[pl.Series], pl.Series]  # probabilities of plain words; 0 if unseen
    rarest: float

    def of(self, words: pl.Series) -> tuple[np.ndarray, pl.Series]:
        """Each word's log probability, or NaN for mere punctuation; and the unseen words.

        An unseen word counts as half as frequent as the rarest word that was seen.
        """
        distinct = words.unique(maintain_order=True)
        plain = _plain(distinct)
        probability, is_word = self.look_up(plain).to_numpy(), (plain != "").to_numpy()
        logprob = np.log(np.where(probability > 0, probability, self.rarest / 2))
        logprob[~is_word] = np.nan
        found = words.replace_strict(distinct, pl.Series(logprob), return_dtype=pl.Float64)
        return found.cast(pl.Float64).to_numpy(), distinct.filter(is_word & (probability == 0))


def load_frequencies(source: str, dialect: Dialect | None = None) -> Frequencies:
    """From the file of that name, or else from wordfreq's list for that language."""
    path = Path(source).expanduser()
    file, _member = split_path(path)
    if file.is_file():
        stat = file.stat()
        return _from_table(path.absolute(), dialect or Dialect(), stat.st_size, stat.st_mtime_ns)
    if path.suffix or len(path.parts) > 1:
        raise PairscoreError(f"--frequencies {source}: no such file")
    return _from_wordfreq(source)


def _words_and_counts(path: Path, dialect: Dialect) -> tuple[pl.Series, pl.Series]:
    """The table's two columns, as text."""
    table = read_table(path, dialect=dialect, hint=_HINT)
    names = {plain_name(name): name for name in table.columns}
    count_name = next((names[name] for name in _COUNT_NAMES if name in names), None)
    if "word" not in names or count_name is None:
        raise PairscoreError(
            f"{path} needs a header with the columns 'word' and 'count'. "
            f"Its columns: {', '.join(map(repr, table.columns[:30]))}"
        )
    return to_text(table[names["word"]]), to_text(table[count_name])


def _as_counts(cells: pl.Series, path: Path) -> pl.Series:
    cells = cells.str.strip_chars()
    counts = cells.cast(pl.Float64, strict=False)
    faulty = (~(counts.is_finite() & (counts >= 0)).fill_null(False)).arg_true()
    if len(faulty):
        raise PairscoreError(
            f"{path}, row {faulty[0] + 1} below the header: {cells[faulty[0]] or ''!r} is not a "
            "count. Write numbers as 12345 or 0.5, with nothing between the thousands"
        )
    total = counts.to_numpy().sum()
    for place, end in ((0, "first"), (-1, "last")):
        if len(counts) > 3 and total > 0 and np.isclose(2 * counts[place], total, rtol=1e-9):
            raise PairscoreError(
                f"{path}: the {end} count is the sum of the others. Remove that row if it is a "
                "total, or move it among the others if it is a word"
            )
    pointed = cells.filter(cells.str.contains(".", literal=True))
    if 0 < len(pointed) < len(cells) and cells.str.contains(_MAY_BE_THOUSANDS).all():
        message = "%s: the point in %r is read as a decimal point. If it marks thousands, remove it"
        _log.warning(message, path, pointed[0])
    return counts


@functools.lru_cache(2)
def _from_table(path: Path, dialect: Dialect, *_version: int) -> Frequencies:
    try:
        words, cells = _words_and_counts(path, dialect)
    except PairscoreError as error:
        if dialect == Dialect():
            raise
        try:  # flags such as --sheet may be meant for the stimuli alone
            words, cells = _words_and_counts(path, Dialect())
        except PairscoreError:
            raise error from None
    entries = pl.DataFrame({"word": _plain(words), "count": _as_counts(cells, path)})
    entries = entries.filter(pl.col("word") != "", pl.col("count") > 0)
    if entries.is_empty():
        raise PairscoreError(f"{path} counts no word")
    digest = hashlib.sha256(entries.write_csv().encode()).hexdigest()
    totals = entries.group_by("word", maintain_order=True).sum()
    probabilities = totals["count"].to_numpy() / entries["count"].to_numpy().sum()
    known = pl.DataFrame({"word": totals["word"], "probability": probabilities})

    def look_up(words: pl.Series) -> pl.Series:
        found = words.to_frame("word").join(known, "word", "left", maintain_order="left")
        return found["probability"].fill_null(0.0)

    return Frequencies(f"sha256:{digest[:32]}", look_up, probabilities.min())


def _from_wordfreq(language: str) -> Frequencies:
    try:
        import wordfreq
    except ImportError:
        raise PairscoreError(
            f"--frequencies {language} is no file, and a language needs wordfreq: "
            "pip install '.[frequencies]' in pairscore's folder"
        ) from None
    languages = sorted(wordfreq.available_languages())
    if language not in languages:
        raise PairscoreError(
            f"--frequencies {language} is neither a file nor one of wordfreq's languages: "
            f"{', '.join(languages)}"
        )
    listed = wordfreq.get_frequency_dict(language)

    def probability(word: str) -> float:
        if language in _ANALYSED_LANGUAGES:
            return listed.get(word, 0.0)
        return wordfreq.word_frequency(word, language)

    def look_up(words: pl.Series) -> pl.Series:
        return pl.Series([probability(word) for word in words], dtype=pl.Float64)

    return Frequencies(f"wordfreq {version('wordfreq')}, {language}", look_up, min(listed.values()))
