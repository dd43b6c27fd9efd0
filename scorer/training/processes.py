"""The processes that train together: those that `torchrun` started, or this one alone."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from pairscore.errors import PairscoreError
from pairscore.models.device import choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def add_up(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Run `work` in the first process. All of them get its result, or raise its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except PairscoreError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], PairscoreError):
            raise outcome[0]
        return outcome[0]


@contextlib.contextmanager
def process_group(device_name: str) -> Iterator[ProcessGroup]:
    device = choose_device(device_name)
    if device.type == "mps":
        raise PairscoreError("training runs on cpu or cuda, not on mps")
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    ours = not distributed.is_initialized()
    if ours:
        # The others wait while the first process segments the corpus, which can take hours.
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=24))
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
