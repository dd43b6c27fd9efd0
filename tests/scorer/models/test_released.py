"""Released models, downloaded from the hub, against their own forward."""

import pytest

from pairscore import Scorer
from tests.tiny import Reference

ROWS = [
    ("", "Who did the baker say that she had thanked?"),
    ("", "Who did the baker say who had thanked?"),
    ("The lake froze early this year.", " No skater has ever crossed it."),
    ("昨日、花瓶を割った。", "花瓶は部屋にあった。"),
    ("昨日、花瓶を割った。", "花瓶が部屋にあった。"),
]


# pythia-70m is badly conditioned: transformers' own float32 results differ by 0.003 between its
# two attention routines. See docs/performance.md.
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("openai-community/gpt2", 1e-3),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 1e-3),
        ("EleutherAI/pythia-70m", 2e-2),
    ],
)
def test_matches_transformers(name, tolerance, caplog):
    found = Scorer(name, batch_tokens=64).score([{"context": c, "text": t} for c, t in ROWS])
    reference = Reference(name)
    assert found["logprob"].to_list() == pytest.approx(
        [reference.score(t, c) for c, t in ROWS], abs=tolerance
    )
    assert "plain batches" not in caplog.text
