"""`pairscore.train`: decides what a folder still needs, and does that."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pairscore.errors import PairscoreError
from pairscore.tokens.mecab import tagger
from pairscore.training.corpus import Text, prepare, survey
from pairscore.training.folder import (
    CHECKPOINT,
    MANIFEST,
    PIECES,
    WEIGHTS,
    WORK,
    read_manifest,
    write_manifest,
)
from pairscore.training.recipe import ADJUSTABLE, Recipe, recipe_of

log = logging.getLogger("pairscore")

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_LOCK = ".lock"


def train(
    corpus: Paths,
    out: str | os.PathLike[str],
    *,
    preset: str,
    valid: Paths | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
    **overrides: Any,
) -> dict[str, Any]:
    """Train a language model on UTF-8 text, one document a line, into the folder `out`.

    An unfinished run in `out` is resumed, and a finished one is returned as it is. A run with
    other text or settings is an error, or with `overwrite` is replaced. `overrides` replace the
    preset's settings. Returns the run's figures, `valid_perplexity` among them.
    """
    recipe, folder = recipe_of(preset, overrides), Path(out).expanduser()
    if not 0 <= seed < 2**63:
        raise PairscoreError(f"seed must be between 0 and 2**63 - 1, not {seed}")
    training = survey(_paths(corpus))
    validation = None if valid is None else survey(_paths(valid))
    texts = training, validation
    if validation is None and training.count < 2:
        raise PairscoreError("the corpus has one line, so none can be held out for validation")
    for path in (path for text in texts if text for path in text.paths):
        if path.resolve().is_relative_to((folder / WORK).resolve()):
            raise PairscoreError(f"{path} is among the files that training rewrites; copy it out")
    data = {"seed": seed, "corpus": training.digest, "valid": validation and validation.digest}

    changes = {name: getattr(recipe, name) for name in overrides if name not in ADJUSTABLE}

    def manifest_of(recipe: Recipe) -> dict[str, Any]:
        return {
            "preset": preset,
            "overrides": changes,
            "recipe": dataclasses.asdict(recipe),
            "data": data,
            "result": None,
        }

    try:
        found = _existing(folder)
        # The command that began a run finishes it, even if its preset has changed since.
        if found and not overwrite and _differences(found, manifest_of(recipe)):
            same_command = (found["preset"], found.get("overrides", changes)) == (preset, changes)
            if same_command:
                recipe = recipe_of(preset, overrides, found["recipe"])
        wanted = manifest_of(recipe)
        if found and not _differences(found, wanted):
            result = found["result"]
            whole = (folder / WEIGHTS).exists() and (folder / PIECES).exists()
            if result and whole and result["updates"] == recipe.updates:
                log.info("%s is already trained.", folder)
                return result
        fit_memory = "micro_tokens" not in overrides
        return _run(folder, recipe, texts, wanted, device, overwrite, fit_memory)
    except OSError as error:
        raise PairscoreError(f"cannot write to {folder}: {error.strerror or error}") from None


def _paths(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(path).expanduser() for path in listed]


def _existing(folder: Path) -> dict[str, Any] | None:
    if folder.is_file():
        raise PairscoreError(f"{folder} is a file; a model is written to a folder")
    names = {path.name for path in folder.glob("*") if not path.name.startswith(".")}
    if names and MANIFEST not in names:
        raise PairscoreError(f"{folder} holds other files; choose a new or empty folder")
    return read_manifest(folder / MANIFEST) if names else None


def _differences(found: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    old, new = (manifest["recipe"] | manifest["data"] for manifest in (found, wanted))
    texts = {"corpus": "another corpus", "valid": "other validation text"}
    return [
        texts.get(name, f"{name} {old.get(name)}, not {new[name]}")
        for name in new
        if old.get(name) != new[name] and name not in ADJUSTABLE
    ]


def _run(
    folder: Path,
    recipe: Recipe,
    texts: tuple[Text, Text | None],
    wanted: dict[str, Any],
    device: str,
    overwrite: bool,
    fit_memory: bool,
) -> dict[str, Any]:
    from pairscore.training.loop import fit
    from pairscore.training.processes import process_group

    if recipe.segmenter != "none":
        tagger(recipe.segmenter)
    with process_group(device) as group, contextlib.ExitStack() as stack:
        if recipe.batch_tokens // recipe.block < group.size:
            raise PairscoreError(
                f"{group.size} processes need batch_tokens of at least {group.size * recipe.block}"
            )
        if group.rank:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)

        def begin() -> None:
            stack.enter_context(_locked(folder))
            _claim(folder, wanted, overwrite)
            prepare(*texts, recipe, folder)

        group.on_rank_zero(begin)
        result = fit(folder, recipe, wanted["data"]["seed"], group, fit_memory)
        group.on_rank_zero(lambda: write_manifest(folder, wanted | {"result": result}))
    return result


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise PairscoreError(f"another process is training into {folder}") from None
    with lock:
        yield


def _claim(folder: Path, wanted: dict[str, Any], overwrite: bool) -> None:
    """Leave `folder` holding nothing but an earlier stage of the wanted run."""
    found = _existing(folder)
    conflicts = _differences(found, wanted) if found else []
    resumable = (folder / WORK / CHECKPOINT).exists() and (folder / PIECES).exists()
    result = found and found["result"]
    if result and not conflicts:
        done, updates = result["updates"], wanted["recipe"]["updates"]
        if done > updates:
            conflicts = [f"updates {done}, not {updates}"]
        elif not resumable:
            conflicts = ["no checkpoint or SentencePiece model to continue from"]
    # A run that never reached a checkpoint has nothing to lose.
    if conflicts and (result or resumable) and not overwrite:
        raise PairscoreError(
            f"{folder} holds a run with {'; '.join(conflicts)}. Choose another folder, or replace "
            "that run with --overwrite"
        )
    if conflicts:
        shutil.rmtree(folder / WORK, ignore_errors=True)
        for name in (WEIGHTS, PIECES):
            (folder / name).unlink(missing_ok=True)
    if conflicts or not result:  # a finished model stays usable while it is trained further
        write_manifest(folder, wanted)
    (folder / WORK).mkdir(exist_ok=True)
    for draft in (folder / WORK).glob(".pairscore-*"):  # of a run that was killed; they are large
        draft.unlink()
