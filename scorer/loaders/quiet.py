"""Calls transformers' loaders quietly, and turns their errors into ours."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from pairscore.errors import PairscoreError
from pairscore.loaders.source import Source, brief


@contextlib.contextmanager
def loading(source: Source, what: str) -> Iterator[None]:
    """Silence transformers' reports, which we check ourselves, and shorten its errors."""
    logs = transformers.utils.logging
    verbosity, hook = logs.get_verbosity(), logs.set_tqdm_hook(_no_bar)
    logs.set_verbosity_error()
    try:
        yield
    except PairscoreError:
        raise
    except torch.OutOfMemoryError:
        raise PairscoreError(
            f"the device ran out of memory for {source.name}; set a lower --max-memory"
        ) from None
    except Exception as error:  # a damaged file fails with its own parser's error type
        cause = brief(error)
        if "trust_remote_code" in str(error):
            cause = "it needs to run its own code. If you trust it, pass --trust-remote-code"
        elif "weights_only" in str(error):
            cause = "it holds pickled objects. If you trust it, pass --allow-pickle"
        elif "ignore_mismatched_sizes" in str(error):
            cause = "their shapes do not fit config.json"
        raise PairscoreError(f"cannot load the {what} of {source.name}: {cause}") from error
    finally:
        logs.set_verbosity(verbosity)
        logs.set_tqdm_hook(hook)


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **{**kwargs, "disable": True})
