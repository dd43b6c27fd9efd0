"""Every head against the reference in float64. Without a GPU, Triton runs in its interpreter."""

import pytest
import torch

from pairscore.kernels import head_cpu, reference
from pairscore.kernels.linear import pack

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def on_device(*tensors):
    return [None if tensor is None else tensor.to(DEVICE) for tensor in tensors]


def numba_head(hidden, weight, bias, *rest, **after):
    return head_cpu.fused_head(hidden, pack(weight, bias), *rest, **after)


def triton_gather(hidden, weight, bias, *rest, **after):
    kernel = pytest.importorskip("pairscore.kernels.gather_triton")
    logits = hidden.float() @ weight.float().T + bias
    return kernel.log_softmax_gather(*on_device(logits, *rest), **after)


def triton_head(*case, **after):
    kernel = pytest.importorskip("pairscore.kernels.head_triton")
    hidden, weight, bias, *rest = on_device(*case)
    return kernel.fused_head(hidden, (weight, bias), *rest, **after)


pytestmark = [
    pytest.mark.parametrize("head", [numba_head, triton_gather, triton_head]),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter's log(0)
]


def make_case(n, vocabulary, size, dtype=torch.float32):
    torch.manual_seed(0)
    hidden, weight = torch.randn(n, size).to(dtype), (torch.randn(vocabulary, size) / 2).to(dtype)
    # Some rows have no target, most have several, and the first has more than a warp's worth.
    rows = torch.cat([torch.zeros(40, dtype=torch.int64), torch.randint(n, (2 * n,))]).sort().values
    targets = torch.randint(vocabulary, rows.shape)
    targets[-1] = vocabulary - 1
    subsets = torch.rand(2, max(1, vocabulary - 3)) < 0.5
    subsets[:, -1] = True
    return [hidden, weight, torch.randn(vocabulary), rows, targets, subsets]


def check(head, case, **after):
    hidden, weight, bias, *rest = case
    exact, theirs = (
        reference.log_softmax_gather(hidden.to(t) @ weight.to(t).T + bias, *rest, **after)
        for t in (torch.float64, torch.float32)
    )
    for ours, right, torchs in zip(head(*case, **after), exact, theirs, strict=True):
        if right is None:
            assert ours is None
        else:
            allowed = 4 * (torchs - right).nan_to_num(0).abs().max().item() + 5e-6
            torch.testing.assert_close(ours.cpu().double(), right, atol=allowed, rtol=0)


@pytest.mark.parametrize("shape", [(255, 507, 123), (1, 1, 1), (5, 4200, 400)])
def test_awkward_shapes(head, shape):
    check(head, make_case(*shape))


def test_without_subsets(head):
    check(head, [*make_case(9, 130, 16)[:5], None])


def test_padding_gets_no_mass_under_a_soft_cap(head):
    check(head, make_case(9, 37, 20), scale=0.7, softcap=2.0)


def test_a_stretch_of_impossible_words(head):
    case = make_case(3, 4300, 16)
    case[2][:4200] = -torch.inf
    check(head, case)


def test_half_precision_inputs_are_reduced_in_float32(head):
    check(head, make_case(20, 300, 64, torch.float16))


def test_a_broken_state_is_not_given_a_score(head):
    case = make_case(4, 100, 16)
    case[0][0, 3] = torch.nan
    logprob, _ = head(*case)
    assert logprob.isnan().cpu().tolist() == (case[3] == 0).tolist()
