"""What the commands say when they end."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pairscore.columns import COLUMNS
from pairscore.jobs.estimate import Forecast
from pairscore.jobs.job import Summary
from pairscore.jobs.preview import describe_item
from pairscore.models.base import Placement
from pairscore.progress import duration

_SHOWN = ("revision", "tokenizer", "method", "dtype", "device", "path", "start_token", "separator")
_STAGES = {
    "staging": "reading and sorting",
    "preparing": "tokenizing and planning",
    "committing": "summing and saving",
    "writing": "writing the result",
}


def _reuse(tokens: int, forward: int) -> str:
    line = f"{tokens:,} tokens, {forward:,} through the model"
    # A masked LM reads each sentence many times, so there is nothing to save.
    return f"{line}: reuse saved {1 - forward / tokens:.1%}" if tokens >= max(forward, 1) else line


def unscored_lines(unscored: Mapping[str, int]) -> list[str]:
    if not unscored:
        return []
    causes = [f"  {count:,} × {cause}" for cause, count in unscored.items()]
    return [f"{sum(unscored.values()):,} not scored; the column `status` says where:", *causes]


def describe(summary: Summary, output: Path | None, unit: str) -> str:
    scored = summary.sentences - sum(summary.unscored.values())
    first = f"Scored {scored:,} of {summary.sentences:,} {unit} in {duration(summary.seconds)}"
    if summary.resumed:
        first += f" ({summary.resumed:,} from an earlier run)"
    models = summary.provenance.get("models", [summary.provenance])
    return "\n".join(
        [
            f"{first}, into {output}" if output else first,
            _reuse(summary.tokens, summary.forward),
            *(line for model in models for line in _model_lines(model)),
            *_waiting_lines(summary.waited),
            *(f"{n:,} {COLUMNS[name].flags} (`{name}`)" for name, n in summary.flagged.items()),
            *unscored_lines(summary.unscored),
        ]
    )


def _model_lines(known: dict[str, Any]) -> Iterator[str]:
    details = [f"{key.replace('_', ' ')} {known[key]!r}" for key in _SHOWN if key in known]
    yield f"{known['model']}: {', '.join(details)}; pairscore {known['version']}"
    if known.get("quantization"):
        yield f"Its weights are quantized, as {known['quantization']}"
    if known.get("streamed"):
        yield "Its weights streamed from the checkpoint, as they do not all fit in memory"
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


def describe_forecast(forecast: Forecast, n_models: int, unit: str) -> str:
    each = f", for each of {n_models} models like the first" if n_models > 1 else ""
    lines = [
        f"{forecast.sentences:,} {unit}",
        _reuse(forecast.tokens, forecast.forward),
        f"Estimated time: {duration(forecast.seconds)} on {forecast.device}, after loading{each}",
    ]
    if forecast.placement:
        lines.append(_placement_line(forecast.placement))
    if forecast.first_item.height:
        lines += ["", describe_item(forecast.first_item)]
    return "\n".join(lines)


def _placement_line(placement: Placement) -> str:
    streamed = f"{placement.streamed_layers} of {placement.layers} layers"
    how = (
        f"{streamed}{' and the head' * placement.streamed_head} stream from the checkpoint"
        if placement.streamed_layers or placement.streamed_head
        else "the model stays resident"
    )
    return f"Memory: {placement.memory / 1e9:.1f} GB of {placement.allowance / 1e9:.1f} GB; {how}"
