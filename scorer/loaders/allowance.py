"""Finds how much more of a device's memory this process may take."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch

from pairscore.errors import PairscoreError
from pairscore.models.device import free_memory

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SHARE = 0.9  # of the memory that is free. The rest is left to the files being read, and to others


@dataclass(frozen=True)
class Allowance:
    """Holds the bytes that the process has `taken` of a device, and the most that it may take."""

    taken: int
    total: int
    cause: str  # names the limit, for a refusal

    @property
    def room(self) -> int:
        return self.total - self.taken

    def refusal(self, name: str, needed: int) -> PairscoreError:
        """Make the error for a model that needs `needed` more bytes than are taken."""
        return PairscoreError(
            f"{name} needs {(self.taken + needed) / 1e9 + 0.05:.1f} GB of memory, even one layer "
            f"at a time, and {self.cause} allows {self.total / 1e9:.1f} GB"
        )


def allowance(device: torch.device, max_memory: int | None) -> Allowance:
    """Find the tightest limit. On a CPU, only private memory counts, and mapped files do not."""
    if device.type == "cuda":
        taken = torch.cuda.memory_allocated(device)
        limits = [(taken + int(_SHARE * free_memory(device)), "the GPU's free memory")]
    else:
        memory = psutil.Process().memory_info()
        taken = memory.rss - getattr(memory, "shared", 0)
        limits = [(taken + int(_SHARE * room), cause) for room, cause in _host_rooms(taken)]
    if max_memory:
        limits.append((max_memory, "--max-memory"))
    return Allowance(taken, *min(limits))


def _host_rooms(taken: int) -> Iterator[tuple[int, str]]:
    yield psutil.virtual_memory().available, "this machine's free memory"
    for room in _cgroup_rooms():
        yield room, "the limit of this container or batch job"
    if limit := _slurm_limit():  # some clusters enforce it by polling, with no cgroup
        yield limit - taken, "the limit of this Slurm job"
    if sys.platform == "linux":
        process = psutil.Process()
        memory = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, memory.vms), (psutil.RLIMIT_DATA, memory.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - used, "ulimit, which also counts mapped files,"


def _slurm_limit() -> int:
    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    return 2**20 * (number("MEM_PER_NODE") or number("MEM_PER_CPU") * number("CPUS_ON_NODE"))


def _cgroup_rooms() -> Iterator[int]:
    """Yield what is left under the limit of our cgroup, and under that of each one above it."""
    lines = _MEMBERSHIP.read_text("utf-8").splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            root, prefix = _CGROUPS, ""
            limits, usage = ("memory.max", "memory.high"), "memory.current"
        elif "memory" in controllers.split(","):
            root, prefix = _CGROUPS / "memory", "total_"
            limits, usage = ("memory.limit_in_bytes",) * 2, "memory.usage_in_bytes"
        else:
            continue
        own = Path(path.lstrip("/"))
        for folder in (root / part for part in (own, *own.parents)):
            # A container sees only its own part of the path, and "max" means no limit.
            for name in limits:
                with contextlib.suppress(OSError, ValueError, KeyError):
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    cached = int(stat[f"{prefix}active_file"]) + int(stat[f"{prefix}inactive_file"])
                    used = int((folder / usage).read_text()) - cached
                    yield int((folder / name).read_text()) - used
