import numpy as np
import pytest
import torch

from pairscore.models.base import Wanted
from pairscore.models.head import LinearHead
from pairscore.models.lstm import LstmBody, schedule
from pairscore.models.tree import TreeModel
from pairscore.networks.lstm import Lstm, LstmShape
from pairscore.plan.tree import build_tree
from tests.tiny_trees import branching, sequences_of


def network_of(layers=3, residuals=False):
    torch.manual_seed(0)
    network = Lstm(LstmShape(50, 12, 20, layers, 12, residuals)).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.mul_(6)  # so that the state matters
    return network


@pytest.mark.parametrize("batch_tokens", [1, 2, 7, 64, None])
def test_tree_scores_match_a_plain_lstm(batch_tokens):
    network, plain = network_of(), torch.nn.LSTM(12, 20, 3).requires_grad_(False)
    for name, parameter in plain.named_parameters():
        parameter.copy_(getattr(network.layers[int(name[-1])], name[:-1] + "0"))
    lists = branching(0, 40, 25)
    first = [1 + i % (len(ids) - 1) for i, ids in enumerate(lists)]
    expected = []
    for ids, start in zip(lists, first, strict=True):
        hidden = network.projection(plain(network.embedding(torch.tensor(ids)))[0])
        logprobs = (hidden @ network.embedding.weight.T).log_softmax(1)
        expected += [np.nan] * start + [logprobs[t - 1, ids[t]] for t in range(start, len(ids))]

    head = LinearHead(network.embedding.weight)
    model = TreeModel(None, None, LstmBody(network, batch_tokens), head)
    scores = model.run(model.plan(sequences_of(lists, first), Wanted()), lambda share: None)
    scored = ~np.isnan(expected)
    np.testing.assert_allclose(scores.logprob[scored], np.array(expected)[scored], atol=2e-5)


@pytest.mark.parametrize("residuals", [False, True])
def test_every_node_is_computed_once_and_as_in_training(residuals):
    network, lists = network_of(residuals=residuals), branching(1, 30, 20)
    sequences = sequences_of(lists)
    tree = build_tree(sequences, after_last=True)
    expected = torch.cat([network(torch.tensor([ids]))[0] for ids in lists])

    body, rows = LstmBody(network, 8), []
    body.cells[0].recurrent.register_forward_hook(lambda _, x, out: rows.append(len(out)))
    nodes, hidden = zip(*body.walk(tree), strict=True)
    assert sorted(np.concatenate(nodes)) == list(range(len(tree)))
    assert sum(rows) == len(tree) < len(sequences.ids)
    by_node = torch.cat(hidden)[np.argsort(np.concatenate(nodes))]
    torch.testing.assert_close(by_node[tree.node_of], expected, atol=2e-5, rtol=0)


def test_the_states_held_do_not_grow_with_the_tree(monkeypatch):
    lists = np.random.default_rng(0).integers(50, size=(2_000, 6)).tolist()
    tree, body, held = build_tree(sequences_of(lists)), LstmBody(network_of(1), 64), []
    assert np.diff(schedule(tree, 32)[1]).max() == 32
    monkeypatch.setattr(body.cells[0], "fill", lambda gates, h, *rest: held.append(len(h)))
    list(body.walk(tree))
    assert 64 < max(held) <= 64 + 32 + 6
