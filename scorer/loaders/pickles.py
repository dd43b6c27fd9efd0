"""Reads a torch checkpoint without running any of its code."""

import argparse
import pickletools
import zipfile
from pathlib import Path
from typing import Any

import torch

from pairscore.errors import PairscoreError

# The modules whose tensors and containers torch's restricted unpickler builds itself.
_NATIVE = ("torch.", "collections.OrderedDict", "collections.Counter", "argparse.Namespace")
_PLAIN = ("builtins.set", "builtins.bytearray", "builtins.complex", "_codecs.encode")
ADVICE = "If you trust the file, pass --allow-pickle, which lets it run any code"


class NeedsPickle(PairscoreError):
    """Marks a failure that `--allow-pickle` would get past."""


class Opaque:
    """Stands for an object of any class that is not loaded, such as fairseq's meters."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def _foreign_names(path: Path) -> list[str]:
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    else:
        # The format before torch 1.6: three pickles of header, then the object's.
        with path.open("rb") as file:
            steps = [step for _ in range(4) for step in pickletools.genops(file)]
        names = [str(name).replace(" ", ".") for code, name, _ in steps if code.name == "GLOBAL"]
    names = [name.replace("__builtin__.", "builtins.") for name in names]
    return [name for name in set(names) if not name.startswith(_NATIVE) and name not in _PLAIN]


def read_safely(path: Path) -> Any:
    """Build tensors, plain containers and `argparse.Namespace`, and an `Opaque` for the rest."""
    try:
        stubs: list[Any] = [(Opaque, name) for name in _foreign_names(path)]
        with torch.serialization.safe_globals([argparse.Namespace, *stubs]):
            # Mapped, so that the optimiser's state, two thirds of the file, is never read.
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged file can fail in any way
        if "weights only load failed" in str(error).lower():
            raise NeedsPickle(
                f"{path} holds objects that cannot be loaded safely. {ADVICE}"
            ) from None
        raise _damaged(path, error) from None


def read_unsafely(path: Path) -> Any:
    try:
        return torch.load(path, "cpu", weights_only=False)
    except ImportError as error:
        raise PairscoreError(f"unpickling {path} needs the package {error.name}") from None
    except Exception as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> PairscoreError:
    cause = str(error).partition("\n")[0][:120] or type(error).__name__
    return PairscoreError(f"{path} is not a whole torch checkpoint ({cause})")
