"""Marks the tokens that an item's two sentences share, as CrowS-Pairs' metric does."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.stats import cells
from pairscore.stats.stored import StoredScores


def with_shared_tokens(scores: StoredScores, conditions: Sequence[str]) -> StoredScores:
    """Keep the scores of tokens, and add whether each is `_shared` with the other condition."""
    tokens = scores.frame.filter(_level="token")
    if tokens.is_empty():
        raise PairscoreError("--measure shared needs scores made with `score --level token`")
    if len(conditions) != 2:
        raise PairscoreError(
            f"--measure shared needs two --conditions of: {cells.listing(conditions)}"
        )
    # The byte tokens of one character have the same text, so ids are the better key.
    names = [name for name in ("token_id", "_unit") if name in tokens.columns]
    numbered = tokens.select(
        "_id", "_condition", "_index", token=pl.coalesce(pl.col(names).cast(pl.String))
    ).with_row_index("row")
    first, second = (
        numbered.filter(_condition=name).sort("_index").group_by("_id").agg("token", "row")
        for name in conditions
    )
    shared = np.zeros(len(tokens), bool)
    for _, ours, our_rows, theirs, their_rows in first.join(second, on="_id").iter_rows():
        # The authors align with BERT's [CLS] and [SEP] in place, which can settle a close choice.
        matcher = SequenceMatcher(None, [0, *ours, 1], [0, *theirs, 1], autojunk=False)
        for start, their_start, size in matcher.get_matching_blocks():
            for rows, place in ((our_rows, start), (their_rows, their_start)):
                shared[rows[max(place - 1, 0) : place - 1 + size]] = True
    files = [file for file in scores.files if file.level in ("token", "suite")]
    frame = pl.concat(
        [tokens.with_columns(_shared=shared), scores.frame.filter(_level="suite")], how="diagonal"
    )
    return replace(scores, files=files, frame=frame)
