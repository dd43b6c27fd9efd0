"""float32 as two float16, against plain float32."""

import pytest
import torch

from pairscore.models import split
from pairscore.models.weights import Linear

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_split_product(rows, has_bias):
    pytest.importorskip("triton")
    from pairscore.models.arithmetic_gpu import SplitArithmetic

    ops = SplitArithmetic(DEVICE)
    x, weight = torch.randn(rows, 32, device=DEVICE), torch.randn(16, 32, device=DEVICE)
    bias = torch.randn(16, device=DEVICE) if has_bias else None
    found = ops.product(ops.operand(x), ops.prepare(Linear(weight, bias)))
    torch.testing.assert_close(found, torch.nn.functional.linear(x, weight, bias))


@pytest.mark.parametrize("saved_in", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("given_in", [torch.float32, torch.bfloat16])
def test_only_a_float32_weight_has_a_low_half(saved_in, given_in):
    weight = (1e-3 * torch.randn(5, 8)).to(saved_in).to(given_in)
    values, scale = split.float16_weight(weight, split=True)
    assert values.shape[1] == (24 if saved_in == given_in == torch.float32 else 16)
    torch.testing.assert_close(split.joined(values, scale, 8), weight.float(), atol=1e-9, rtol=0)
