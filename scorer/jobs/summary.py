"""What the commands say when they end."""

from collections.abc import Mapping
from pathlib import Path

from pairscore.jobs.estimate import Estimate
from pairscore.jobs.job import Summary
from pairscore.progress import duration

_FLAGS = {
    "n_unknown": "have unknown tokens",
    "same_tokens": "have the same tokens as another of their item",
    "crosses_boundary": "have a token across a boundary",
    "n_truncated": "had their context cut",
}
_SHOWN = ("revision", "tokenizer", "method", "dtype", "device", "start_token", "separator")


def _reuse(tokens: int, forward: int) -> str:
    line = f"{tokens:,} tokens, {forward:,} through the model"
    # A masked LM reads each sentence many times, so there is nothing to save.
    return f"{line}: reuse saved {1 - forward / tokens:.1%}" if tokens >= max(forward, 1) else line


def unscored_lines(unscored: Mapping[str, int]) -> list[str]:
    if not unscored:
        return []
    causes = [f"  {count:,} × {cause}" for cause, count in unscored.items()]
    return [f"{sum(unscored.values()):,} not scored; the column `status` says where:", *causes]


def describe(summary: Summary, output: Path | None) -> str:
    scored = summary.sentences - sum(summary.unscored.values())
    first = f"Scored {scored:,} of {summary.sentences:,} sentences in {duration(summary.seconds)}"
    if summary.resumed:
        first += f" ({summary.resumed:,} from an earlier run)"
    known = summary.provenance
    details = [f"{key.replace('_', ' ')} {known[key]!r}" for key in _SHOWN if key in known]
    return "\n".join(
        [
            f"{first}, into {output}" if output else first,
            _reuse(summary.tokens, summary.forward),
            f"{known['model']}: {', '.join(details)}; pairscore {known['version']}",
            *(f"{count:,} {_FLAGS[name]} (`{name}`)" for name, count in summary.flagged.items()),
            *unscored_lines(summary.unscored),
        ]
    )


def describe_estimate(estimate: Estimate) -> str:
    return (
        f"{estimate.sentences:,} rows, one for each sentence\n"
        f"{_reuse(estimate.tokens, estimate.forward)}\n"
        f"Estimated time: {duration(estimate.seconds)} on {estimate.device}, after loading"
    )
