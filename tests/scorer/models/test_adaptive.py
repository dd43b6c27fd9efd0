import pytest
import torch

from pairscore.kernels.scores import Wanted
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models.adaptive import AdaptiveHead


@pytest.mark.parametrize("targets", [range(37), [0, 9, 3], [36, 21], []])
@pytest.mark.parametrize("subset_width", [None, 37, 15])
def test_matches_torchs_adaptive_softmax(targets, subset_width):
    torch.manual_seed(0)
    plain = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 37, [10, 20, 21], 2.0).requires_grad_(False)
    head = AdaptiveHead(plain.head.weight, [(t[0].weight, t[1].weight) for t in plain.tail])
    hidden, targets = 3 * torch.randn(9, 16), torch.tensor(targets, dtype=torch.int64)
    rows = torch.randint(9, (len(targets),)).sort().values
    subsets = None
    if subset_width:
        subsets = torch.rand(2, subset_width) < 0.5
        subsets[1, :10] = False  # nothing of it among the frequent tokens

    found = head(hidden, rows, targets, Wanted(subsets))
    expected = plain.log_prob(hidden)
    torch.testing.assert_close(found.logprob, expected[rows, targets], atol=1e-5, rtol=0)
    if subset_width:
        masked = expected[:, None, :subset_width].masked_fill(~subsets, -torch.inf)
        torch.testing.assert_close(found.mass, masked.logsumexp(2), atol=1e-5, rtol=0)


def test_predictors_span_the_clusters_in_both_arithmetics():
    torch.manual_seed(0)
    plain = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 37, [10, 20], 2.0).requires_grad_(False)
    head = AdaptiveHead(plain.head.weight, [(t[0].weight, t[1].weight) for t in plain.tail])
    hidden, rows, targets = 3 * torch.randn(4, 16), torch.arange(37) // 10, torch.arange(37)
    expected = plain.log_prob(hidden)
    found = head(hidden, rows, targets, Wanted(entropy=True, rank=True, top_k=20))
    torch.testing.assert_close(found.logprob, expected[rows, targets])
    torch.testing.assert_close(found.entropy, -(expected.exp() * expected).sum(1))
    order = expected.argsort(descending=True)
    assert torch.equal(found.rank, 1 + order.argsort()[rows, targets])
    assert torch.equal(found.top_ids, order[:, :20])
    if INSTRUCTIONS:
        reduced = head.low_precision()(hidden, rows, targets, Wanted()).logprob
        assert 1e-5 < (reduced - found.logprob).abs().max() < 5e-3


def test_the_temperature_divides_the_log_probabilities_of_the_whole_vocabulary():
    torch.manual_seed(0)
    plain = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 37, [10, 20], 2.0).requires_grad_(False)
    head = AdaptiveHead(plain.head.weight, [(t[0].weight, t[1].weight) for t in plain.tail])
    hidden, rows, targets = 3 * torch.randn(4, 16), torch.arange(37) // 10, torch.arange(37)
    expected = (plain.log_prob(hidden) / 2).log_softmax(1)[rows, targets]
    torch.testing.assert_close(head(hidden, rows, targets, Wanted(temperature=2)).logprob, expected)
