"""The folder that training writes and scoring reads."""

import json
from pathlib import Path
from typing import Any

from pairscore import __version__
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.tokens.fairseq import SPECIALS
from pairscore.tokens.pieces import PieceTokenizer, read_processor

FORMAT = 2  # in format 1 the recipe has no `average`, which then is 0
MANIFEST = "pairscore.json"  # its `result` is null until the weights are there
WEIGHTS = "model.safetensors"
PIECES = "sentencepiece.model"
WORK = "training"  # a subfolder that only further training needs
CHECKPOINT = "checkpoint.pt"  # in WORK

EOS = SPECIALS.index("</s>")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    stamped = manifest | {"format": FORMAT, "pairscore": __version__}
    with atomic_write(folder / MANIFEST) as file:
        file.write(json.dumps(stamped, indent=2, ensure_ascii=False).encode() + b"\n")


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(path.read_text("utf-8"))
        if manifest["format"] > FORMAT:
            raise PairscoreError(
                f"{path} has format {manifest['format']}, and this pairscore reads up to "
                f"{FORMAT}: upgrade pairscore"
            )
        if not ({"recipe", "data", "result"} <= manifest.keys()):
            raise ValueError("it lacks a section")
        manifest["recipe"] = {"average": 0.0} | manifest["recipe"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PairscoreError(f"{path} is not a manifest of `pairscore train`: {error}") from None
    return manifest


def read_tokenizer(path: Path, segmenter: str) -> PieceTokenizer:
    """Read the pieces, with the ids of a fairseq dictionary that lists the pieces in order."""
    processor = read_processor(path)
    pieces = processor.id_to_piece(list(range(len(processor))))
    symbols = [*SPECIALS, *(piece for piece in pieces if piece not in SPECIALS)]
    tokenizer = PieceTokenizer(processor, "SentencePiece", segmenter=segmenter, symbols=symbols)
    tokenizer.start_id = EOS  # every line of the training stream follows one
    return tokenizer
