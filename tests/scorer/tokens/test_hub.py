import pytest

from pairscore.tokens import hub
from tests.tiny import byte_tokenizer
from tests.tiny_japanese import strings


@pytest.mark.parametrize("count", [0, 3, 4, 10])
def test_encoding_in_steps_is_encoding_one_by_one(monkeypatch, count):
    monkeypatch.setattr(hub, "_STEP", 3)
    tokenizer = hub.HubTokenizer(byte_tokenizer().backend_tokenizer, "toy")
    texts = [f"the cat {n} 猫" * n for n in range(count)]
    tokens = tokenizer.encode(strings(texts), spans=True)
    alone = [tokenizer.backend.encode(text) for text in texts]
    assert tokens.ids.tolist() == [number for each in alone for number in each.ids]
    assert tokens.spans.tolist() == [list(span) for each in alone for span in each.offsets]
    assert (tokens.bounds[1:] - tokens.bounds[:-1]).tolist() == list(map(len, alone))
