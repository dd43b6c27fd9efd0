import pytest
import torch
from torch.nn import functional

from pairscore.kernels.linear import linear, pack

PLAIN = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


@pytest.mark.parametrize("activation", PLAIN)
@pytest.mark.parametrize(
    "shape", [(255, 507, 123), (1, 1, 1), (7, 600, 1000), (13, 48, 385), (0, 4, 4)]
)
def test_is_as_accurate_as_torch(shape, activation):
    torch.manual_seed(0)
    n, outputs, inputs = shape
    x, weight, bias = torch.randn(n, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    exact = PLAIN[activation](functional.linear(x.double(), weight.double(), bias.double()))
    theirs = PLAIN[activation](functional.linear(x, weight, bias))
    ours = linear(x, pack(weight, bias), activation)
    assert ours.shape == exact.shape
    assert (ours - exact).norm() <= 3 * (theirs - exact).norm() + 1e-6


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu"])
def test_activations_hold_over_the_whole_range(activation):
    x = torch.cat([torch.linspace(-12, 12, 5001), torch.tensor([-1e4, 1e4, torch.nan])])[:, None]
    ours = linear(x, pack(torch.ones(1, 1)), activation)
    torch.testing.assert_close(
        ours.double(), PLAIN[activation](x.double()), atol=4e-7, rtol=4e-7, equal_nan=True
    )


def test_refuses_the_wrong_width():
    with pytest.raises(ValueError, match="float32"):
        linear(torch.zeros(2, 3), pack(torch.zeros(4, 5)))
