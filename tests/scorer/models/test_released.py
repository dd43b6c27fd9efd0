"""Released models, downloaded from the hub, against their own forward."""

import pytest
import torch

from pairscore import Scorer
from pairscore.models.decoder import Decoder
from tests.hub import hub_model
from tests.tiny import Reference

ROWS = [
    ("", "Who did the baker say that she had thanked?"),
    ("", "Who did the baker say who had thanked?"),
    ("The lake froze early this year.", " No skater has ever crossed it."),
    ("昨日、花瓶を割った。", "花瓶は部屋にあった。"),
    ("昨日、花瓶を割った。", "花瓶が部屋にあった。"),
]


# On pythia-70m, transformers' own float32 pass is up to 0.01 nats from its float64 pass.
@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("openai-community/gpt2", torch.float32),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.float32),
        ("EleutherAI/pythia-70m", torch.float64),
    ],
)
def test_matches_transformers(name, precision, caplog):
    scorer = Scorer(hub_model(name), batch_tokens=64)
    assert isinstance(scorer._engine.model.body, Decoder)
    found = scorer.score([{"context": c, "text": t} for c, t in ROWS])
    reference = Reference(name)
    reference.model.to(precision)
    reference.tokenizer.bos_token = "<|endoftext|>"  # the Instruct model's own is a turn marker
    assert found["logprob"].to_list() == pytest.approx(
        [reference.score(t, c) for c, t in ROWS], abs=1e-3
    )
    assert "plain batches" not in caplog.text
