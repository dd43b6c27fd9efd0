"""Finds a model's files, in a folder or on the hub, and says which version they are."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from pairscore.cache import cached_answer
from pairscore.errors import PairscoreError
from pairscore.settings import ModelSettings

_MODEL_SUFFIXES = {".safetensors", ".bin", ".pt", ".model", ".py"}
_MODEL_WORDS = ("config", "token", "vocab", "merges", "dict", "pairscore.json")


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None  # a folder, or a checkpoint file in one; None on the hub
    revision: str  # the hub's commit, or a digest of the local files
    files: frozenset[str]

    def file(self, name: str) -> Path:
        """One of `files`, downloaded if need be."""
        if name not in self.files:
            raise PairscoreError(f"model {self.name} has no file {name}")
        if self.path is not None:
            return (self.path if self.path.is_dir() else self.path.parent) / name
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the hub's client has many unrelated error types
            raise PairscoreError(f"cannot get {name} of {self.name}: {brief(error)}") from error


def brief(error: BaseException) -> str:
    """The first line of another library's message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def locate(settings: ModelSettings) -> Source:
    path = Path(settings.model).expanduser()
    if not settings.model.strip():
        raise PairscoreError("the model's name is empty")
    if not path.exists():
        return _on_hub(settings.model, settings.revision)
    if settings.revision is not None:
        raise PairscoreError(f"{path} is a local model, so a revision does not apply to it")
    folder = path if path.is_dir() else path.parent
    try:
        files = _listing(folder)
        chosen = [name for name in sorted(files) if _defines_model(folder / name, path)]
        digest = hashlib.sha256(repr([(name, _digest(folder / name)) for name in chosen]).encode())
    except OSError as error:
        raise PairscoreError(f"cannot read the model {path}: {error}") from error
    return Source(settings.model, path, f"sha256:{digest.hexdigest()[:32]}", files)


def _listing(folder: Path) -> frozenset[str]:
    found = [*folder.glob("*"), *folder.glob("*/*.model")]
    return frozenset(file.relative_to(folder).as_posix() for file in found if file.is_file())


def _defines_model(file: Path, model: Path) -> bool:
    """Results and logs kept beside the weights must not change the revision."""
    if model.is_file() and file.suffix == model.suffix:
        return file == model
    named = file.suffix in (".json", ".txt") and any(word in file.name for word in _MODEL_WORDS)
    return file.suffix in _MODEL_SUFFIXES or (named and file.suffixes[-2:-1] != [".meta"])


def _digest(file: Path) -> str:
    def read() -> str:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    stat = file.stat()
    if stat.st_size < 2**24:
        return read()
    return cached_answer((file.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns), read)


def _on_hub(name: str, revision: str | None) -> Source:
    import huggingface_hub as hub
    from huggingface_hub.utils import validate_repo_id

    try:
        validate_repo_id(name)
    except ValueError:
        raise PairscoreError(f"unknown model {name!r}: there is no such folder") from None
    try:
        info = hub.model_info(name, revision=revision, timeout=20)
        files = frozenset(sibling.rfilename for sibling in info.siblings or ())
        return Source(name, None, str(info.sha), files)
    except Exception as error:  # offline, refused or unknown: an earlier download will do
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config, str):
            raise PairscoreError(
                f"unknown model {name!r}: there is no such folder, and the hub did not supply it "
                f"({brief(error)})"
            ) from error
        snapshot = Path(config).parent
        return Source(name, None, snapshot.name, _listing(snapshot))
