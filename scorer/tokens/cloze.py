"""Finds the slot in which an item's variants differ, and tokenizes around it."""

import numpy as np
import polars as pl

from pairscore.plan.sequences import bounds_of
from pairscore.stimuli.join import UNSPACED
from pairscore.tokens.base import Tokenizer, Tokens


def _shared(texts: list[str]) -> int:
    low, high = min(texts), max(texts)
    return next((at for at, character in enumerate(low) if character != high[at]), len(low))


def _slot(texts: list[str], letters: set[str]) -> tuple[int, int]:
    """Count the characters that all texts share before and after a slot of whole words."""
    shortest = min(map(len, texts))
    before = _shared(texts)
    after = min(_shared([text[::-1] for text in texts]), shortest - before)

    def splits_word(text: str, at: int) -> bool:
        return 0 < at < len(text) and text[at - 1] in letters and text[at] in letters

    while True:
        if any(splits_word(text, before) for text in texts):
            before -= 1
        elif any(splits_word(text, len(text) - after) for text in texts):
            after -= 1
        elif all(text[before : len(text) - after].strip() for text in texts):
            return before, after
        elif after:  # a variant with nothing in the slot would have nothing to score
            after -= 1
        else:
            before -= 1


def find_slots(rows: pl.DataFrame) -> np.ndarray:
    """Find each row's slot [rows, 2] in its `_text`, or (0, 0) if nothing differs from it.

    An item's variants are its rows with one context.
    """
    characters = pl.Series(list(set(rows["_text"].str.join("").item())), dtype=pl.String)
    is_letter = characters.str.contains(r"[\w'’]") & ~characters.str.contains(UNSPACED)
    letters = set(characters.filter(is_letter))
    slots = np.zeros((len(rows), 2), np.int64)
    sets = rows.with_row_index().group_by("_item", "_context").agg("index", "_text")
    for places, texts in sets.select("index", "_text").iter_rows():
        if len(set(texts)) > 1:
            before, after = _slot(texts, letters)
            slots[places] = [(before, len(text) - after) for text in texts]
    return slots


def encode_around(
    tokenizer: Tokenizer, texts: list[str], slots: np.ndarray
) -> tuple[Tokens, np.ndarray]:
    """Tokenize with a token boundary at both ends of each slot, and say which tokens fill it."""
    fragments, shifts, hidden = [], [], []
    for text, (start, end) in zip(texts, slots.tolist(), strict=True):
        start, end = len(text[:start].rstrip()), len(text[:end].rstrip())  # spaces lead a token
        for low, high in ((0, start), (start, end), (end, len(text))):
            lead = tokenizer.barrier if 0 < low < high and not text[low].isspace() else ""
            fragments.append(lead + text[low:high])
            shifts.append(low - len(lead))
            hidden.append(len(lead))
    tokens = tokenizer.encode(pl.Series(fragments, dtype=pl.String), spans=True)
    assert tokens.spans is not None
    fragment = np.repeat(np.arange(len(fragments)), np.diff(tokens.bounds))
    lead_size = np.array(hidden, np.int32)[fragment]
    kept = (tokens.spans[:, 1] > lead_size) | (lead_size == 0)
    spans = (
        np.maximum(tokens.spans, lead_size[:, None]) + np.array(shifts, np.int32)[fragment, None]
    )
    bounds = bounds_of(np.bincount(fragment[kept] // 3, minlength=len(texts)))
    unplaced = None if tokens.unplaced is None else tokens.unplaced.reshape(-1, 3).sum(axis=1) > 0
    return Tokens(tokens.ids[kept], bounds, spans[kept], unplaced), fragment[kept] % 3 == 1
