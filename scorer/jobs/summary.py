"""What the commands say when they end."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pairscore.jobs.estimate import Forecast
from pairscore.jobs.job import Summary
from pairscore.progress import duration

_FLAGS = {
    "n_unknown": "have unknown tokens",
    "same_tokens": "have the same tokens as another of their item",
    "crosses_boundary": "have a token across a boundary",
    "n_truncated": "had their context cut",
}
_SHOWN = ("revision", "tokenizer", "method", "dtype", "device", "start_token", "separator")
_STAGES = {
    "staging": "reading and sorting",
    "preparing": "tokenizing and planning",
    "committing": "summing and saving",
    "writing": "writing the result",
}
_PREVIEW_ROWS = 12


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
    models = summary.provenance.get("models", [summary.provenance])
    return "\n".join(
        [
            f"{first}, into {output}" if output else first,
            _reuse(summary.tokens, summary.forward),
            *(line for model in models for line in _model_lines(model)),
            *_waiting_lines(summary.waited),
            *(f"{count:,} {_FLAGS[name]} (`{name}`)" for name, count in summary.flagged.items()),
            *unscored_lines(summary.unscored),
        ]
    )


def _model_lines(known: dict[str, Any]) -> Iterator[str]:
    details = [f"{key.replace('_', ' ')} {known[key]!r}" for key in _SHOWN if key in known]
    yield f"{known['model']}: {', '.join(details)}; pairscore {known['version']}"
    fast = known.get("fast")
    if fast and fast["sampled"]:
        yield (
            f"--fast: the largest error was {fast['largest_error']:.2g} nats in a sample of "
            f"{fast['sampled']:,} sentences; {fast['rescored_share']:.1%} were close, and scored "
            "again in float32"
        )
    if fast and fast["obstacle"]:
        yield f"--fast gave way to float32: {fast['obstacle']}"


def _waiting_lines(waited: Mapping[str, float]) -> Iterator[str]:
    if waited:
        longest_first = sorted(waited.items(), key=lambda entry: -entry[1])
        causes = [f"{duration(seconds)} for {_STAGES[stage]}" for stage, seconds in longest_first]
        yield f"The device waited {duration(sum(waited.values()))}: {', '.join(causes)}"


def describe_forecast(forecast: Forecast, n_models: int) -> str:
    each = f", for each of {n_models} models like the first" if n_models > 1 else ""
    lines = [
        f"{forecast.sentences:,} rows, one for each sentence",
        _reuse(forecast.tokens, forecast.forward),
        f"Estimated time: {duration(forecast.seconds)} on {forecast.device}, after loading{each}",
    ]
    if forecast.first_item.height:
        lines += ["", "The first item, as it will be scored:"]
    for row in forecast.first_item.head(_PREVIEW_ROWS).iter_rows(named=True):
        lines += ["", *(f"  {label:10}{value}" for label, value in _preview(row))]
    if (others := forecast.first_item.height - _PREVIEW_ROWS) > 0:
        lines += ["", f"  and {others:,} more conditions"]
    return "\n".join(lines)


def _preview(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The labelled lines that show one text. Quotation marks make its spaces visible."""
    if row["condition"] is not None:
        yield "condition", row["condition"]
    yield "context", "none" if row["_context"] is None else repr(row["_context"])
    yield "text", repr(row["_text"])
    if row["_region_starts"]:
        spans = zip(row["_region_starts"], row["_region_ends"], strict=True)
        yield "regions", " | ".join(repr(row["_text"][start:end]) for start, end in spans)
    if row["status"] in (None, "ok"):
        yield "read", " ".join(row["read"]) or "nothing"
        yield "scored", " ".join(row["scored"])
    else:
        yield "status", row["status"]
