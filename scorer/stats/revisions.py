"""Says where in training a model's revisions stand, as far as their names say."""

import re
from collections.abc import Iterable

# step1000, stage1-step1000-tokens5B, checkpoint-500 and 1000; but no commit such as 3e56b06.
_STEP = re.compile(
    r"(?:^|step|checkpoint|ckpt|epoch|iter|iteration|update)s?[-_ ]?(\d{1,12})(?![\w.])|"
    r"step[-_]?(\d{1,12})(?=_)",
    re.IGNORECASE,
)
_STAGE = re.compile(r"stage[-_]?(\d{1,12})", re.IGNORECASE)  # each counts its steps from 0


def step_of(revision: str) -> int | None:
    """Read the number of training steps in a revision's name."""
    found = _STEP.search(revision)
    return int(found[1] or found[2]) if found else None


def in_training_order(revisions: Iterable[str]) -> list[str]:
    """Sort by stage and step. Those without a step, such as `main`, follow in the order given."""
    steps = {revision: step_of(revision) for revision in revisions}
    numbered = [name for name, step in steps.items() if step is not None]
    numbered.sort(key=lambda name: (_stage_of(name), steps[name], name))
    return numbered + [name for name, step in steps.items() if step is None]


def _stage_of(revision: str) -> int:
    found = _STAGE.search(revision)
    return int(found[1]) if found else 0
