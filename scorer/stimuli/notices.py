"""Notices about stimuli that are scored as written, but were probably meant otherwise."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from pairscore.stimuli.cells import where
from pairscore.stimuli.design import Design

_MOST_NAMES = 20
# What a user cannot see in a sentence, and a tokenizer can.
_HIDDEN = r"[\x00-\x08\x0b-\x1f\xa0\u200b\ufeff\u0300-\u036f\u3099\u309a]"
_LIST = (
    r"""^\s*(?:\[\s*(?:["'{\[]|np\.)(?s:.*)\]"""
    r"""|(?:c|list|array)\(\s*["'\[](?s:.*)\)|\(\s*["'].*["'],\s*["'].*["']\s*\))\s*$"""
)
_OBJECT = r"""^\s*\{\s*(?:["'](?s:.*))?\}\s*$"""
_END_MARK = r"<(?:eos|EOS)>"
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
        rf"{_OBJECT}|^NaN$",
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

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def name_columns(self, source: str, carried: dict[str, str], design: Design) -> None:
        """Name the columns that are not read, and those that the result renames."""
        unread = [repr(name[:40]) for name in carried if name not in design.used]
        notices = [
            f"the column {name!r} is kept as {new_name!r}, since we add one"
            for name, new_name in carried.items()
            if new_name != name
        ]
        if unread:
            more = ", and more" if len(unread) > _MOST_NAMES else ""
            notices.append(f"the model does not read {', '.join(unread[:_MOST_NAMES])}{more}")
        for notice in notices:
            if notice not in self._given:
                self._given.add(notice)
                _log.info("%s: %s", source, notice)

    def check_sentences(self, sentences: pl.DataFrame, place: Callable[[int], str]) -> None:
        """Count the odd sentences. `place` says where in the input one of them lies."""
        texts = sentences["_text"]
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

    def report(self) -> None:
        for finding, count in self._counts.items():
            message = "%d sentence(s), the first at %s, %s; they are scored as written"
            _log.warning(message, count, self._first_places[finding], finding)
