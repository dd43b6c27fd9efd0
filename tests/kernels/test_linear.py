import numpy as np
import pytest
import torch
from torch.nn import functional

from pairscore.kernels.linear import linear, pack, unpack

PLAIN = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
    "relu": functional.relu,
}


@pytest.mark.parametrize("activation", PLAIN)
@pytest.mark.parametrize(
    "shape", [(255, 507, 123), (1, 1, 1), (7, 600, 1000), (13, 48, 385), (0, 4, 4)]
)
def test_errs_only_by_float32s_rounding(shape, activation):
    torch.manual_seed(0)
    n, outputs, inputs = shape
    x, weight, bias = torch.randn(n, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    exact = PLAIN[activation](functional.linear(x.double(), weight.double(), bias.double()))
    ours = linear(x, pack(weight, bias), activation)
    assert ours.shape == exact.shape
    # Each addition rounds a partial sum by at most half an ulp, and the errors add like a random
    # walk. No partial sum of random terms is much larger than the terms' norm.
    terms = functional.linear(x.double() ** 2, weight.double() ** 2, bias.double() ** 2).sqrt()
    rounding = torch.finfo(torch.float32).eps / 2 * (inputs + 1) ** 0.5 * terms
    assert (ours - exact).norm() <= rounding.norm() + 4e-7 * (1 + exact.abs()).norm()


@pytest.mark.parametrize("shape", [(200, 45, 123), (7, 64, 1000), (1, 1, 1), (0, 4, 4)])
def test_a_gated_layer_multiplies_its_halves_and_unpacks_to_its_weights(shape):
    torch.manual_seed(0)
    n, outputs, inputs = shape
    x, bias = torch.randn(n, inputs), torch.randn(2 * outputs)
    weight = torch.randn(2 * outputs, inputs) / inputs**0.5
    gates, values = functional.linear(x.double(), weight.double(), bias.double()).chunk(2, 1)
    ours = linear(x, pack(weight, bias, gated=True), "silu")
    torch.testing.assert_close(ours.double(), functional.silu(gates) * values, atol=2e-5, rtol=1e-5)
    for layer in (pack(weight, bias), pack(weight, bias, gated=True)):
        torch.testing.assert_close(unpack(layer), (weight, bias), atol=0, rtol=0)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu", "relu"])
def test_activations_hold_over_the_whole_range(activation):
    x = torch.cat([torch.linspace(-12, 12, 5001), torch.tensor([-1e4, 1e4, torch.nan])])[:, None]
    ours = linear(x, pack(torch.ones(1, 1)), activation)
    torch.testing.assert_close(
        ours.double(), PLAIN[activation](x.double()), atol=4e-7, rtol=4e-7, equal_nan=True
    )


def test_refuses_the_wrong_width():
    with pytest.raises(ValueError, match="float32"):
        linear(torch.zeros(2, 3), pack(torch.zeros(4, 5)))


@pytest.mark.parametrize("gated", [False, True])
def test_a_16_bit_weight_is_packed_over_an_earlier_one(gated):
    first, second = torch.randn(2, 24, 90).bfloat16().mT
    earlier = pack(first, torch.randn(90), gated)
    later = pack(second, None, gated, reuse=earlier)
    assert np.shares_memory(earlier.weight, later.weight)
    torch.testing.assert_close(unpack(later), (second.float(), torch.zeros(90)), atol=0, rtol=0)
    assert not np.shares_memory(pack(second[:8], None, gated, reuse=later).weight, later.weight)
