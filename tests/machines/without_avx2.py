"""Prints what happens on a CPU without AVX2. numba reads its settings once, hence a program."""

import json
from concurrent.futures import ThreadPoolExecutor

import numba
import torch

from pairscore.models.base import NoLowPrecision, low_precision
from pairscore.models.kernel_choice import choices
from tests.machines.runs import largest_error, load, scores, tiny
from tests.tiny import DECODER_FAMILIES, MORE_DECODER_FAMILIES

found = {"families": {}, "kernels": choices(torch.device("cpu"), torch.float32)}
for family in DECODER_FAMILIES | MORE_DECODER_FAMILIES:
    model = load(module := tiny(family))
    found["families"][family] = (model.info.path, largest_error(model, module))
try:
    low_precision(model)
except NoLowPrecision as reason:
    found["fast"] = str(reason)

lists = [[first, *range(9, 60)] for first in range(5, 25)]
with ThreadPoolExecutor(2) as pool:
    first, second = pool.map(lambda one: scores(one, lists), [load(tiny("gpt2")) for _ in range(2)])
found["threads"] = (numba.threading_layer(), first.logprob.tobytes() == second.logprob.tobytes())
print(json.dumps(found))
