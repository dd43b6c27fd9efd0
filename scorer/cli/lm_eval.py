"""Wraps lm-eval's own command as `pairscore lm-eval`, since it cannot discover a back end."""

import importlib.util
import sys

import click

from pairscore.errors import PairscoreError


@click.command(
    "lm-eval",
    context_settings={"ignore_unknown_options": True},
    short_help="Run lm-eval's log-likelihood tasks on pairscore.",
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def lm_eval(arguments: tuple[str, ...]) -> None:
    """Run lm-eval's log-likelihood tasks on pairscore.

    ARGUMENTS are those of `lm_eval run`, with `--model pairscore` as the default.

    \b
    pairscore lm-eval --model_args pretrained=openai-community/gpt2 --tasks blimp
    """
    if importlib.util.find_spec("lm_eval") is None:
        raise PairscoreError(
            "this command needs lm-eval. In your clone, run: pip install '.[lm-eval]'"
        )
    from lm_eval.__main__ import cli_evaluate

    import pairscore.harness  # noqa: F401 - registers the back end

    given = arguments[1:] if arguments[:1] == ("run",) else arguments
    # lm-eval reads its arguments only from there. Of two `--model`s it takes the later.
    own, sys.argv = sys.argv, ["lm-eval", "run", "--model", "pairscore", *given]
    try:
        cli_evaluate()
    finally:
        sys.argv = own
