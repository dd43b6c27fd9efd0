"""Converts float32 to scaled float16, whole or split, for the products of tensor cores.

Split, a number is the sum of a high and a low float16. Rows (low, high, high) times weights
(high, low, high) sum all but low × low, which is below float32's rounding. A weight that was saved
in 16 bits has no low half, and is (high, high). Scales are powers of two, so they round nothing.
"""

import math

import torch
from torch import Tensor

_PEAK_EXPONENT = 14  # peaks are lifted to just below 2**14, so that low halves are not subnormal
_ROWS_AT_ONCE = 4096  # whole copies of a large vocabulary's weights would take gigabytes


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    high = x.half()
    return high, (x - high).half()


def float16_weight(weight: Tensor, split: bool) -> tuple[Tensor, float]:
    """Convert a weight [outputs, inputs]. Return its values, and the scale that multiplies them."""
    _, exponent = math.frexp(float(torch.linalg.vector_norm(weight, torch.inf)))
    scale, inputs = 2.0 ** (max(exponent, -100) - _PEAK_EXPONENT), weight.shape[1]
    count = 1 if not split else 3 if weight.dtype == torch.float32 else 2
    values = weight.new_empty(len(weight), count * inputs, dtype=torch.float16)
    for part, out in zip(weight.split(_ROWS_AT_ONCE), values.split(_ROWS_AT_ONCE), strict=True):
        high, low = _halves(part.float() / scale)
        out.copy_(torch.cat([high, low, high] if count == 3 else [high] * count, 1))
    if count == 3 and not values[:, inputs : 2 * inputs].any():
        return values[:, :inputs].repeat(1, 2), scale
    return values, scale


def joined(values: Tensor, scale: float, inputs: int) -> Tensor:
    """Return the float32 weight that was split."""
    high, *rest = values.split(inputs, 1)
    has_low = len(rest) == 2
    return (high.float() + rest[0] if has_low else high.float()) * scale


def float16_rows(x: Tensor, split: bool) -> tuple[Tensor, Tensor]:
    """Convert rows, each with a scale of its own, so that no finite state can overflow."""
    peaks = x.float().abs().amax(1)
    scales = torch.exp2(peaks.log2().floor().clamp(min=-100) + 1 - _PEAK_EXPONENT)
    high, low = _halves(x.float() / scales[:, None])
    return torch.cat([low, high, high], 1) if split else high, scales
