"""Collects a head's results on the device, and brings them to the host once a run is over."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairscore.kernels.scores import Scores, Wanted
from pairscore.models.device import upload
from pairscore.models.head import Head

EVERY = slice(0, -1)  # every place, without the spare one


class _Field:
    """Gathers one field of `Scores`, which arrives in parts."""

    def __init__(self, dtype: type[np.generic], *width: int) -> None:
        self._dtype, self._width = dtype, width
        self._places: list[np.ndarray] = []
        self._values: list[Tensor] = []

    def add(self, places: np.ndarray, values: Tensor) -> None:
        self._places.append(places)
        self._values.append(values)

    def to_host(self, count: int) -> np.ndarray:
        """Return `count` places and a spare one, which stays missing and is what index -1 finds."""
        missing = np.nan if self._dtype is np.float32 else -1
        out = np.full((count + 1, *self._width), missing, self._dtype)
        if self._places:
            out[np.concatenate(self._places)] = torch.cat(self._values).cpu().numpy()
        return out


class Collector:
    """Runs a head on batch after batch, without waiting for the device.

    The caller numbers the edges from 0 to `n_edges`, and the rows from 0 to `n_rows`.
    """

    def __init__(self, head: Head, wanted: Wanted, n_edges: int, n_rows: int) -> None:
        self._head, self._wanted, self._n_edges, self._n_rows = head, wanted, n_edges, n_rows
        self._top_k = min(wanted.top_k, head.vocabulary)
        self._subsets: Tensor | None = None  # uploaded with the first batch
        self._logprob, self._mass = _Field(np.float32), _Field(np.float32, 2)
        self._entropy, self._rank = _Field(np.float32), _Field(np.int32)
        self._top_ids = _Field(np.int32, self._top_k)
        self._top_logprobs = _Field(np.float32, self._top_k)

    def score(
        self,
        hidden: Tensor,
        n_targets: np.ndarray,
        targets: np.ndarray,
        edge_numbers: np.ndarray,
        row_numbers: np.ndarray,
    ) -> None:
        """Score a batch. Row r of `hidden` predicts the next `n_targets[r]` of `targets`."""
        wanted = self._wanted
        if self._subsets is None and wanted.subsets is not None:
            self._subsets = upload(wanted.subsets[:, : self._head.vocabulary], hidden.device)
        edges = np.stack([np.repeat(np.arange(len(hidden)), n_targets), targets])
        rows, ids = upload(edges, hidden.device)
        on_device: Wanted[Any] = replace(wanted, top_k=self._top_k)
        found = self._head(hidden, rows, ids, replace(on_device, subsets=self._subsets))
        self._logprob.add(edge_numbers, found.logprob)
        if found.mass is not None:
            self._mass.add(row_numbers, found.mass)
        if found.entropy is not None:
            self._entropy.add(edge_numbers, found.entropy[rows])
        if found.rank is not None:
            self._rank.add(edge_numbers, found.rank)
        if found.top_ids is not None and found.top_logprobs is not None:
            self._top_ids.add(edge_numbers, found.top_ids[rows])
            self._top_logprobs.add(edge_numbers, found.top_logprobs[rows])

    def scores(
        self, edge_of: np.ndarray | slice = EVERY, row_of: np.ndarray | slice = EVERY
    ) -> Scores:
        """Return the scores by token, given each token's edge and the row after it, or -1."""
        wanted = self._wanted

        def by_token(field: _Field) -> np.ndarray:
            return field.to_host(self._n_edges)[edge_of]

        return Scores(
            logprob=by_token(self._logprob),
            mass=None if wanted.subsets is None else self._mass.to_host(self._n_rows)[row_of],
            entropy=by_token(self._entropy) if wanted.entropy else None,
            rank=by_token(self._rank) if wanted.rank else None,
            top_ids=by_token(self._top_ids) if wanted.top_k else None,
            top_logprobs=by_token(self._top_logprobs) if wanted.top_k else None,
        )
