"""What the engine needs of a tokenizer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Tokens:
    """The tokens of several strings, flat. String i has tokens `bounds[i]:bounds[i + 1]`."""

    ids: np.ndarray  # int32 [tokens]
    bounds: np.ndarray  # int64 [strings + 1]
    # int32 [tokens, 2]: start and end in code points of the original string, before any
    # normalisation. Starts never decrease. The tokens of one character all span that character.
    spans: np.ndarray | None


class Tokenizer(Protocol):
    name: str
    start_id: int | None  # what `--bos auto` puts in front
    eos_id: int | None
    unk_id: int | None

    def encode(self, texts: list[str], spans: bool) -> Tokens:
        """Tokenize, adding no special token. Spans may be left out unless asked for."""

    def pieces(self) -> list[str]:
        """The vocabulary by id. A piece that begins with a space starts with `▁` or `Ġ`."""
