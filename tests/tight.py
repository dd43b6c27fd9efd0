"""Memory limits that make tiny models stream."""

from pairscore.loaders import pretrained
from pairscore.loaders.allowance import Allowance
from pairscore.loaders.load import load_model
from pairscore.settings import ModelSettings

BATCH = 8  # tokens, few enough that a tiny model's weights outweigh its activations


def limit_memory(monkeypatch, folder, short_by=1, **options):
    """Allow `short_by` bytes less than the model needs whole, with `batch_tokens=BATCH`.

    With None, allow the least that the decoder takes. It then cuts each tree into short spans.
    A real `max_memory` counts the test process too, whose size drifts by more than a tiny model.
    """

    def allow(total):
        monkeypatch.setattr(pretrained, "allowance", lambda *_: Allowance(0, total, "the test"))

    allow(2**40)
    whole = load_model(ModelSettings(str(folder), batch_tokens=BATCH, **options))
    needed = whole.info.placement.memory
    allow(whole.body.plan.needs.least if short_by is None else needed - short_by)
