import math

import pytest

from bench.throughput import best_batch


@pytest.mark.parametrize("fastest", [1, 2, 8, 16, 256])
def test_a_peer_gets_its_fastest_batch_size(fastest):
    tried = []

    def seconds(batch):
        tried.append(batch)
        return abs(math.log2(batch / fastest))

    assert best_batch(seconds, 8) == fastest
    assert len(tried) == len(set(tried))
