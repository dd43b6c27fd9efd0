"""Finds a folder or a repository on the hub, and says which version of its files it holds."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairscore.cache import cached_answer
from pairscore.errors import PairscoreError
from pairscore.files import atomic_write
from pairscore.settings import ModelSettings

log = logging.getLogger("pairscore")
ADAPTER_CONFIG = "adapter_config.json"
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt"}
_MODEL_WORDS = ("config", "token", "vocab", "merges", "dict", "pairscore.json")
_TRAINER_STATE = {"optimizer.pt", "optimizer.bin", "scheduler.pt", "scaler.pt", "training_args.bin"}


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None  # a folder, or a checkpoint file in one; None on the hub
    revision: str  # the hub's commit, or a digest of the local files
    files: frozenset[str]
    ref: str | None = None  # the branch or tag that the hub has just resolved to this commit
    offline: bool = False  # the hub did not answer, so `files` are those of an earlier download

    @property
    def location(self) -> dict[str, Any]:
        """Give the arguments that point transformers' `from_pretrained` at these very files."""
        folder = self.path
        if self.offline and "config.json" not in self.files:
            # transformers 5.17 would take the absent file for one that it cannot download.
            folder = _cache_folder(self.name) / "snapshots" / self.revision
        return {
            "pretrained_model_name_or_path": folder or self.name,
            "revision": None if folder else self.revision,
            "local_files_only": self.offline,
        }

    @property
    def gguf(self) -> str | None:
        """Name the GGUF file that is the model: the one given, or the only weights there are."""
        if self.path is not None and self.path.is_file():
            return self.path.name if self.path.suffix == ".gguf" else None
        found = sorted(name for name in self.files if name.endswith(".gguf"))
        if any(Path(name).suffix in _WEIGHT_SUFFIXES for name in self.files):
            return None
        if len(found) > 1:
            raise PairscoreError(
                f"{self.name} holds {len(found)} GGUF files, such as {found[0]} and {found[1]}; "
                "give the path of one on this machine"
            )
        return found[0] if found else None

    def file(self, name: str) -> Path:
        """Return the path of one of `files`, which is downloaded if need be."""
        if name not in self.files:
            raise PairscoreError(f"model {self.name} has no file {name}")
        if self.path is not None:
            return (self.path if self.path.is_dir() else self.path.parent) / name
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the hub's client has many unrelated error types
            raise PairscoreError(f"cannot get {name} of {self.name}: {brief(error)}") from error

    def keep_for_offline(self) -> None:
        """Once a hub model has loaded, let the hub's cache alone give the same one again."""
        if self.path is not None or self.offline:
            return
        try:
            # Loaders choose by which of these files exist, even those that they never open.
            for name in sorted(self.files):
                if _is_listed(name) and (_describes_model(Path(name)) or name.endswith(".jinja")):
                    self.file(name)
            # Files are fetched by commit, and the hub's client then notes no branch or tag.
            ref = _cache_folder(self.name) / "refs" / (self.ref or "")
            if self.ref and not (ref.is_file() and ref.read_text("utf-8") == self.revision):
                ref.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(ref) as file:
                    file.write(self.revision.encode())
        except (OSError, PairscoreError) as error:
            log.warning("%s may not load offline: %s", self.name, brief(error))


def brief(error: BaseException) -> str:
    """Return the first line of another library's message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def locate(settings: ModelSettings) -> Source:
    """Find what `-m` and `--revision` name."""
    return locate_model(settings.model, settings.revision)


def locate_model(name: str, revision: str | None = None) -> Source:
    return _locate("model", name, revision, _defines_model)


def locate_tokenizer(name: str) -> Source:
    """Find a tokenizer. A local one's digest leaves out any weights that lie beside it."""
    source = _locate("tokenizer", name, None, lambda file, _: _describes_model(file))
    if source.path is not None and source.path.is_file():
        raise PairscoreError(f"{name} is a file; give --tokenizer the folder that holds it")
    return source


def _locate(
    what: str, name: str, revision: str | None, counts: Callable[[Path, Path], bool]
) -> Source:
    """Find a folder or a repository. `counts(file, path)` picks the files of a local digest."""
    if not name.strip():
        raise PairscoreError(f"the {what}'s name is empty")
    path = Path(name).expanduser()
    if not path.exists():
        return _on_hub(what, name, revision)
    if revision is not None:
        raise PairscoreError(f"{path} is a local {what}, so a revision does not apply to it")
    folder = path if path.is_dir() else path.parent
    try:
        files = _listing(folder)
        chosen = [file for file in sorted(files) if counts(folder / file, path)]
        digest = hashlib.sha256(repr([(file, _digest(folder / file)) for file in chosen]).encode())
    except OSError as error:
        raise PairscoreError(f"cannot read the {what} {path}: {error}") from error
    return Source(name, path, f"sha256:{digest.hexdigest()[:32]}", files)


def _is_listed(name: str) -> bool:
    """Skip subfolders, which hold other checkpoints, but for a SentencePiece model in one."""
    return "/" not in name or (name.count("/") == 1 and name.endswith(".model"))


def _listing(folder: Path) -> frozenset[str]:
    found = [*folder.glob("*"), *folder.glob("*/*.model")]
    return frozenset(file.relative_to(folder).as_posix() for file in found if file.is_file())


def _describes_model(file: Path) -> bool:
    """Say whether this is a configuration or a part of a tokenizer."""
    named = file.suffix in (".json", ".txt") and any(word in file.name for word in _MODEL_WORDS)
    return file.suffix == ".model" or (named and file.suffixes[-2:-1] != [".meta"])


def _defines_model(file: Path, model: Path) -> bool:
    """Say whether a file enters the revision. Results and logs beside the weights must not."""
    if model.is_file() and model.suffix in (file.suffix, ".gguf"):
        return file == model
    if file.suffix == ".gguf":  # beside other weights, it is a conversion of them, and is not read
        return not any(other.suffix in _WEIGHT_SUFFIXES for other in file.parent.iterdir())
    # Stored jobs rest on the digests of whole models, in which a Trainer's state does count.
    if file.name in _TRAINER_STATE and (model / ADAPTER_CONFIG).is_file():
        return False
    return file.suffix in (*_WEIGHT_SUFFIXES, ".py") or _describes_model(file)


def _digest(file: Path) -> str:
    def read() -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    stat = file.stat()
    if stat.st_size < 2**24:
        return read()
    return cached_answer((file.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns), read)


def _cache_folder(name: str) -> Path:
    """Find a repository's folder in the hub's cache, which holds `refs/` and `snapshots/`."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    return Path(constants.HF_HUB_CACHE) / repo_folder_name(repo_id=name, repo_type="model")


def _on_hub(what: str, name: str, revision: str | None) -> Source:
    import huggingface_hub as hub
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError:
        raise PairscoreError(f"unknown {what} {name!r}: there is no such folder") from None
    try:
        info = hub.model_info(name, revision=revision, timeout=20)
    except Exception as error:  # offline, refused or unknown: an earlier download will do
        return _downloaded(what, name, revision or "main", brief(error))
    files = frozenset(sibling.rfilename for sibling in info.siblings or ())
    ref = None if revision == info.sha else revision or "main"
    return Source(name, None, str(info.sha), files, ref)


def _downloaded(what: str, name: str, revision: str, failure: str) -> Source:
    cache = _cache_folder(name)
    ref = cache / "refs" / revision
    commit = ref.read_text("utf-8").strip() if ref.is_file() else revision
    snapshots = {path.name: path for path in cache.glob("snapshots/*")}
    if commit in snapshots:
        return Source(name, None, commit, _listing(snapshots[commit]), offline=True)
    if snapshots:  # any of them may be a checkpoint from early in training, so none is guessed
        raise PairscoreError(
            f"the hub did not supply revision {revision!r} of {name} ({failure}), and its cache "
            f"holds only the commits {', '.join(sorted(snapshots)[:3])}"
            f"{' and more' if len(snapshots) > 3 else ''}"
        )
    raise PairscoreError(
        f"unknown {what} {name!r}: there is no such folder, and the hub did not supply it "
        f"({failure})"
    )
