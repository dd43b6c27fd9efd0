"""Reads added tokens, such as `</s>`, for a tokenizer that would take them for plain text."""

import numpy as np
import polars as pl

from pairscore.plan.sequences import bounds_of
from pairscore.tokens.base import Encode, Tokens
from pairscore.tokens.characters import lengths_of


def encode_with_added(
    texts: pl.Series, spans: bool, added: dict[str, int], first: Encode, later: Encode
) -> Tokens:
    """Cut the texts at added tokens. `first` tokenizes a text's first part and `later` the rest."""
    pattern = "|".join(map(pl.escape_regex, sorted(added, key=len, reverse=True)))
    lists = texts.to_frame().select(pl.first().str.split(pattern, literal=False)).to_series()
    parts, part_bounds = lists.explode(), bounds_of(lists.list.len().to_numpy())
    names = texts.str.extract_all(pattern).explode().drop_nulls()
    follows = np.ones(len(parts), bool)  # every part but a text's first follows an added token
    follows[part_bounds[:-1]] = False
    if not follows.any():
        return first(texts, spans)
    followers, firsts = np.flatnonzero(follows), part_bounds[:-1]
    empty = Tokens(
        np.empty(0, np.int32), np.zeros(len(parts) + 1, np.int64), np.empty((0, 2), "i4")
    )
    tokens = empty.replacing(firsts, first(parts[firsts], spans))
    tokens = tokens.replacing(followers, later(parts[followers], spans))

    places = tokens.bounds[followers]
    ids = np.insert(tokens.ids, places, names.replace_strict(added).to_numpy())
    bounds = (tokens.bounds + bounds_of(follows))[part_bounds]
    if tokens.spans is None:
        return Tokens(ids, bounds, None)
    name_sizes = np.zeros(len(parts), np.int64)
    name_sizes[followers] = lengths_of(names)
    origins = bounds_of(name_sizes + lengths_of(parts))[:-1]
    name_starts = origins - np.repeat(origins[firsts], np.diff(part_bounds))
    part_starts = name_starts + name_sizes
    shifted = tokens.spans + np.repeat(part_starts, np.diff(tokens.bounds))[:, None]
    name_spans = np.stack([name_starts, part_starts], axis=1)[followers]
    return Tokens(ids, bounds, np.insert(shifted, places, name_spans, axis=0).astype(np.int32))
