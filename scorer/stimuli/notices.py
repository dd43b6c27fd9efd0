"""Notices about stimuli that are scored as written, but were probably meant otherwise."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from pairscore.settings import Layout
from pairscore.stimuli.cells import Cells, where
from pairscore.stimuli.design import Design
from pairscore.stimuli.prose import profile, word_counts

_SAMPLE_ROWS = 100
_PASSAGE = 4  # words; natural text repeats few passages of this length
# What a user cannot see in a sentence, and a tokenizer can.
_HIDDEN = r"[\x00-\x08\x0b-\x1f\xa0\u200b\ufeff\u0300-\u036f\u3099\u309a]"
_LIST = (
    r"""^\s*(?:\[\s*(?:["'{\[]|np\.)(?s:.*)\]"""
    r"""|(?:c|list|array)\(\s*["'\[](?s:.*)\)|\(\s*["'].*["'],\s*["'].*["']\s*\))\s*$"""
)
_OBJECT = r"""^\s*\{\s*(?:["'](?s:.*))?\}\s*$"""
_END_MARK = r"<(?:eos|EOS)>"
_SEVERAL_WORDS = r"[^!-~]"  # a space, or a script that may be written without any
_log = logging.getLogger("pairscore")


class _Check(NamedTuple):
    in_text: str | None  # patterns
    in_context: str | None
    finding: str


_CHECKS = (
    _Check(
        rf"^\s|\s$|{_HIDDEN}",
        _HIDDEN,
        "have a space at either end, a no-break or zero-width space, a control character or a "
        "separate accent",
    ),
    _Check(
        None,
        r"^(?:NA|#?N/A|NaN|nan|None|null|NULL)$",
        "have a context such as NA, which is text and not a missing value",
    ),
    _Check(r"\S\t+\S", None, "have a tab inside (if it divides cells, add --input-format tsv)"),
    _Check(_LIST, _LIST, "have a text or context that looks like a list, but was not read as one"),
    _Check(
        rf"{_OBJECT}|^(?:true|false|NaN)$",
        rf"{_OBJECT}|^(?i:true|false)$",
        "have a text or context such as {} or false, which looks like a value and not like text",
    ),
    _Check(
        _END_MARK,
        _END_MARK,
        "have a written <eos>, which most models read as five characters (remove it, and use --eos "
        "for the model's own end token)",
    ),
)
# Most blocks need no notice, which one pass can tell.
_ANY_IN_TEXT = "|".join(check.in_text for check in _CHECKS if check.in_text)
_ANY_IN_CONTEXT = "|".join(check.in_context for check in _CHECKS if check.in_context)


class Notices:
    """Looks at each block of stimuli, and reports once on them all."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._once: dict[str, str] = {}  # each notice, and the first input that called for it
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self._seen_columns: set[tuple[str, str]] = set()
        self._texts = 0
        self._all_lone_words = not layout.word_rows and layout.settings != ("A",)
        self._repeated_words = 0
        self._repeated_passages = 0
        self._text_runs: list[pl.Series] = []  # under --word-rows, a hash for each run of one text

    def add_once(self, source: str, notice: str) -> None:
        self._once.setdefault(notice, source)

    def check_columns(self, cells: Cells, design: Design, sentences: pl.DataFrame) -> None:
        """Look, the first time that an input shows a column, for text that is left unused."""
        layout, source = self._layout, cells.source
        if layout.word_rows and not design.item:
            notice = "without a column 'item' or --item, all the words of an input are one text"
            self.add_once(source, notice)
        used = {*design.scored, *design.item, design.condition, design.words, design.argument}
        new = [name for name in cells.frame.columns if (source, name) not in self._seen_columns]
        self._seen_columns.update((source, name) for name in new)
        ignored = ["context"] if layout.no_context else []
        unused = [
            repr(name)
            for name in new
            if name not in used
            and name.strip().lower() not in ignored
            and self._has_unread_text(cells.frame[name].head(_SAMPLE_ROWS), sentences)
        ]
        if unused:
            self.add_once(
                source,
                f"the text in {', '.join(unused[:10])} is carried along, but the model does not "
                "read it. If it comes before what is scored, use --context",
            )

    def _has_unread_text(self, column: pl.Series, sentences: pl.DataFrame) -> bool:
        """Running text, unless it only repeats a part of what its row's sentences have."""
        if column.dtype == pl.String and not column.str.contains(_SEVERAL_WORDS).any():
            return False
        found = profile(column)
        if found is None or not found.running:
            return False
        sample = sentences[: sentences["origin"].search_sorted(len(column))]
        cell = pl.lit(found.cells.gather(sample["origin"]).str.replace_all(r"\s", ""))
        read = pl.concat_str("_context", "_text", ignore_nulls=True).str.replace_all(r"\s", "")
        # Beside a row's word, a corpus may give the sentence that it is in.
        whole, part = (cell, read) if self._layout.word_rows else (read, cell)
        repeats = sample.select("origin", repeated=whole.str.contains(part, literal=True))
        by_row = repeats.drop_nulls().group_by("origin").agg(pl.col("repeated").any())
        return 2 * by_row["repeated"].sum() < by_row.height

    def check_sentences(self, sentences: pl.DataFrame, place: Callable[[int], str]) -> None:
        """`place` says where in the input a row of these sentences lies."""
        self._check_patterns(sentences, place)
        self._check_words(sentences)

    def _check_patterns(self, sentences: pl.DataFrame, place: Callable[[int], str]) -> None:
        texts = sentences["_text"]
        if self._layout.word_rows or self._layout.choices:  # where these are ordinary words
            texts = where(~texts.is_in(["true", "false"]), texts)
        # The sentences of an item repeat its context, which is looked at only once.
        repeated = where(sentences["_messages"].is_null(), sentences["_context"])
        changes = repeated.ne_missing(repeated.shift(fill_value=""))
        contexts, runs = repeated.filter(changes), changes.cum_sum() - 1
        if texts.str.contains(_ANY_IN_TEXT).any() or contexts.str.contains(_ANY_IN_CONTEXT).any():
            for check in _CHECKS:
                found = pl.repeat(False, len(texts), eager=True)
                if check.in_context:
                    found |= contexts.str.contains(check.in_context).gather(runs)
                if check.in_text:
                    found |= texts.str.contains(check.in_text)
                if len(rows := found.arg_true()):
                    self._counts[check.finding] += len(rows)
                    self._first_places.setdefault(check.finding, place(rows[0]))

    def _check_words(self, sentences: pl.DataFrame) -> None:
        texts = sentences["_text"]
        self._texts += texts.count()
        if self._all_lone_words:
            alone = sentences["_context"].count() == 0 and not texts.str.contains(r"\S\s+\S").any()
            self._all_lone_words = alone and bool((word_counts(texts) <= 1).all())
        if self._layout.word_rows:
            self._repeated_words += int((texts == texts.shift()).sum())
            keys = sentences.select("_item", "_condition").hash_rows()
            passages = pl.DataFrame({str(back): texts.shift(back) for back in range(_PASSAGE)})
            seen = ~passages.with_columns(key=keys).hash_rows().is_first_distinct()
            self._repeated_passages += int((seen & texts.is_not_null()).sum())
            self._text_runs.append(keys.filter(keys.ne_missing(keys.shift())))

    def report(self) -> None:
        for notice, source in self._once.items():
            _log.warning("%s: %s", source, notice)
        for finding, count in self._counts.items():
            message = "%d sentence(s), the first at %s, %s; they are scored as written"
            _log.warning(message, count, self._first_places[finding], finding)
        if self._all_lone_words and self._texts > 1:
            _log.warning(
                "every text is one word, and is scored with nothing before it. If the rows are the "
                "words of longer texts, use --word-rows; if they continue a column, use --context"
            )
        if self._words_seem_out_of_order():
            _log.warning(
                "the rows of a text lie apart, or many repeat its earlier words. --word-rows "
                "joins an item's rows in file order, so each word must be there once, in reading "
                "order. If each participant has a copy of the text, add that column to --item"
            )

    def _words_seem_out_of_order(self) -> bool:
        if not self._text_runs:
            return False
        keys = pl.concat(self._text_runs)
        runs = keys.filter(keys.ne_missing(keys.shift()))  # a run may go on in the next block
        repeats = max(2 * self._repeated_words, 4 * self._repeated_passages)
        return runs.n_unique() < len(runs) or repeats >= max(self._texts, 1)
