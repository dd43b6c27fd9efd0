"""`pairscore train`."""

import os
from typing import Any

import click

from pairscore.settings import SEGMENTERS
from pairscore.training.recipe import PRESETS, recipe_of


def _assignments(_ctx: click.Context, _param: click.Parameter, values: tuple[str, ...]) -> dict:
    for value in values:
        if "=" not in value:
            raise click.BadParameter(f"{value!r} is not of the form NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument("corpus", nargs=-1, required=True)
@click.option("-o", "--out", required=True, metavar="FOLDER", help="Where the model goes.")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    required=True,
    help="The -small ones train in minutes on a CPU.",
)
@click.option(
    "--valid",
    multiple=True,
    metavar="FILE",
    help="Validation text. [default: every 50th line, held out]",
)
@click.option("--updates", type=int, help="How long to train. [default: the preset's]")
@click.option("--vocab-size", type=int, help="SentencePiece pieces. [default: the preset's]")
@click.option(
    "--segmenter",
    type=click.Choice(SEGMENTERS),
    help="Morphemes before subwords; none if the text is not Japanese. [default: juman]",
)
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_assignments,
    help="Change any other setting, such as lr=1e-3.",
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--device", default="auto", help="cpu, cuda or cuda:N. [default: cuda, else cpu]")
@click.option("--overwrite", is_flag=True, help="Replace a different run in FOLDER.")
def train(
    corpus: tuple[str, ...],
    out: str,
    preset: str,
    valid: tuple[str, ...],
    changes: dict[str, Any],
    seed: int,
    device: str,
    overwrite: bool,
    **named: Any,
) -> None:
    """Train a Transformer or an LSTM on plain text.

    CORPUS is UTF-8, with one document or paragraph a line. `pairscore score -m FOLDER` loads the
    result. The same command resumes an interrupted run. For several GPUs, start it with
    `torchrun --nproc-per-node N -m pairscore train ...`.
    """
    from pairscore.training import job

    overrides = changes | {name: value for name, value in named.items() if value is not None}
    recipe_of(preset, overrides)  # refuses a name such as `seed` before it can collide below
    result = job.train(
        corpus,
        out,
        preset=preset,
        valid=valid or None,
        seed=seed,
        device=device,
        overwrite=overwrite,
        **overrides,
    )
    if os.environ.get("RANK", "0") == "0":
        click.echo(
            f"{out}: {result['parameters']:,} parameters, {result['updates']:,} updates\n"
            f"validation perplexity {result['valid_perplexity']:.2f} "
            f"({result['valid_loss']:.4f} nats a token over {result['valid_tokens']:,} tokens); "
            f"a unigram model has {result['unigram_perplexity']:.2f}"
        )
