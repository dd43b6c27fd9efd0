"""Gives a module that runs its own code the packed linear layers, if they change no result."""

import gc
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pairscore.models.linear import LiveRows, direct_feeds, pack_linears
from pairscore.models.readout import Readout, agree

log = logging.getLogger("pairscore")


def packed(readout: Readout, fresh: Callable[[], Any]) -> tuple[Readout, LiveRows]:
    """Consume the module of `readout`. If packing spoils it, take another from `fresh`."""
    module = readout.module
    if any(weight.is_meta for weight in module.parameters()):  # its layers are offloaded
        return readout, LiveRows()
    with direct_feeds(module) as fusable:
        expected = readout.trial_states()
    live = pack_linears(module, fusable, spared=readout.head_layer)
    if still_gives(readout.trial_states, expected, module.dtype):
        return readout, live
    log.info("%s keeps its own linear layers, which are slower.", type(module).__name__)
    # Our caller still holds the old module, so its memory is freed by emptying it.
    for part in list(module.modules()):
        part._parameters.clear()
        part._modules.clear()
    gc.collect()
    return Readout(fresh(), readout.head), LiveRows()


def still_gives(run: Callable[[], Tensor], expected: Tensor, dtype: torch.dtype) -> bool:
    """Say whether a module that we have changed gives the states that it gave before."""
    try:
        with torch.inference_mode():
            found = run()
    except torch.OutOfMemoryError:
        raise  # says nothing of the change
    except Exception:  # any model's code may fail in any way on modules that it does not expect
        return False
    return found.shape == expected.shape and agree(found, expected, dtype)
