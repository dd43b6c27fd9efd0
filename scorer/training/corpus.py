"""Text files to a vocabulary and two streams of token ids, in bounded memory."""

import hashlib
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from tqdm import tqdm

from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.tokens.morphemes import spaced_morphemes
from pairscore.tokens.pieces import PieceTokenizer
from pairscore.training.folder import EOS, PIECES, WORK, read_tokenizer
from pairscore.training.recipe import Recipe

log = logging.getLogger("pairscore")

TRAIN_IDS, VALID_IDS = "train.ids", "valid.ids"  # int32; every line ends in EOS
HELD_OUT = "valid.txt"
_HOLD_EVERY, _HOLD_AT_MOST = 50, 5_000
_CHUNK_CHARACTERS = 1 << 19
_SAMPLE_BYTES = 1 << 29  # of the text that SentencePiece sees; it holds all of that in memory


@dataclass(frozen=True)
class Text:
    """Describes some files' non-blank lines, end to end."""

    paths: tuple[Path, ...]
    count: int
    digest: str


def lines_of(paths: Iterable[Path]) -> Iterator[str]:
    for path in paths:
        try:
            with path.open("rb") as file:
                for number, raw in enumerate(file, 1):
                    try:
                        line = raw.decode("utf-8").removeprefix("\ufeff").strip()
                    except UnicodeDecodeError:
                        raise PairscoreError(f"{path}, line {number}: not UTF-8 text") from None
                    if line:
                        yield line
        except OSError as error:
            raise PairscoreError(f"cannot read {path}: {error.strerror}") from None


def survey(paths: Sequence[Path]) -> Text:
    """Read everything once, so that a bad file fails before anything is written."""
    for path in paths:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise PairscoreError(f"{path} is a pipe or a device; training reads its text twice")
    digest, count = hashlib.sha256(), 0
    for line in lines_of(paths):
        digest.update(line.encode() + b"\n")
        count += 1
    if not count:
        raise PairscoreError(f"there is no text in {', '.join(map(str, paths)) or 'the corpus'}")
    return Text(tuple(paths), count, digest.hexdigest())


def prepare(corpus: Text, valid: Text | None, recipe: Recipe, folder: Path) -> None:
    """Write whichever of the SentencePiece model and the two streams are not there yet."""
    work = folder / WORK
    if all(path.exists() for path in (folder / PIECES, work / TRAIN_IDS, work / VALID_IDS)):
        return
    every = max(min(_HOLD_EVERY, corpus.count), -(-corpus.count // _HOLD_AT_MOST))
    held = range(0) if valid else range(every - 1, corpus.count, every)

    segmented = work / "train.segmented"
    if not segmented.exists():
        kept = (line for i, line in enumerate(lines_of(corpus.paths)) if i not in held)
        total = corpus.count - len(held)
        shown = tqdm(kept, "segmenting", total, unit="line", leave=False, disable=no_bar())
        with atomic_write(segmented) as file:
            for chunk in _chunks(shown):
                if recipe.segmenter != "none":
                    chunk = spaced_morphemes(pl.Series(chunk), recipe.segmenter).texts.to_list()
                file.write("\n".join(chunk).encode() + b"\n")
    if not (folder / PIECES).exists():
        with atomic_write(folder / PIECES) as file:
            file.write(_train_pieces(segmented, recipe))

    if valid is None:
        with atomic_write(work / HELD_OUT) as file:
            lines = enumerate(lines_of(corpus.paths))
            file.writelines(line.encode() + b"\n" for i, line in lines if i in held)
    for paths, segmenter, name in (
        (valid.paths if valid else [work / HELD_OUT], recipe.segmenter, VALID_IDS),
        ([segmented], "none", TRAIN_IDS),
    ):
        _write_ids(lines_of(paths), read_tokenizer(folder / PIECES, segmenter), work / name)
    segmented.unlink()


def no_bar() -> bool | None:
    """Give tqdm's `disable`: a bar only on a terminal, and only where notices are wanted."""
    return None if log.isEnabledFor(logging.INFO) else True


def _chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        size += len(line)
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _train_pieces(segmented: Path, recipe: Recipe) -> bytes:
    from sentencepiece import SentencePieceTrainer

    log.info("Training a SentencePiece model of %s pieces.", f"{recipe.vocab_size:,}")
    every = segmented.stat().st_size // _SAMPLE_BYTES + 1
    sample = (line for i, line in enumerate(lines_of([segmented])) if i % every == 0)
    # SentencePiece would drop a line of over 4,192 bytes, so long ones are cut, at spaces if any.
    parts = re.compile(r".{1,1000}$|.{1,1000} |.{1,1000}")
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=(part for line in sample for part in parts.findall(line)),
            model_writer=model,
            model_type="unigram",
            vocab_size=recipe.vocab_size,
            character_coverage=recipe.coverage,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise PairscoreError(
                f"vocab_size {recipe.vocab_size} cannot hold the corpus's characters: it must be "
                f"at least {needed[1]}, or coverage lower"
            ) from None
        raise PairscoreError(f"SentencePiece could not train on this corpus: {error}") from None
    return model.getvalue()


def _write_ids(lines: Iterable[str], tokenizer: PieceTokenizer, target: Path) -> None:
    with atomic_write(target) as file:
        for chunk in _chunks(lines):
            tokens = tokenizer.encode(pl.Series(chunk), spans=False)
            file.write(np.insert(tokens.ids, tokens.bounds[1:], EOS).astype("<i4").tobytes())


def read_ids(folder: Path, name: str) -> np.ndarray:
    return np.memmap(folder / WORK / name, "<i4", "r")
