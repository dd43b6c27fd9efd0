"""Read a benchmark's definition: a small TOML file with its source and its options."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pairscore.benchmarks.sources import HubDataset, Repository
from pairscore.errors import PairscoreError

BUNDLED = Path(__file__).parent / "definitions"
_CHOICES = {
    "average": ("pooled", "macro"),
    "shape": (None, "last-word", "two-contexts", "after-blank", "suites"),
    "masked_method": (None, "pll", "pll-word"),
}


@dataclass(frozen=True)
class Benchmark:
    name: str
    folder: Path  # of the definition, where its inputs lie if it has no source
    inputs: list[str]  # glob patterns
    exclude: list[str] = field(default_factory=list)  # names of files that the paper leaves out
    about: str = ""
    paper: str = ""
    licence: str = ""
    note: str = ""  # shown with its results
    items: int | None = None  # as published
    checked: bool = True  # its real files have been run
    source: Repository | HubDataset | None = None
    supply: str = ""  # how to get data that cannot be downloaded
    shape: str | None = None  # of data that no layout of `score` reads
    masked_method: str | None = None
    statistic: str = "accuracy"
    by: str | None = None  # the column of the breakdown
    merge: dict[str, str] = field(default_factory=dict)  # groups that the paper counts as another
    average: str = "pooled"
    score: dict[str, Any] = field(default_factory=dict)
    compare: dict[str, Any] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        return self.source.origin if self.source else "your own copy"

    @property
    def suits_fast(self) -> bool:
        """Tell whether it only orders whole texts by their sum or mean, which `--fast` protects."""
        plain = self.compare.keys() <= {"conditions", "gold", "gold_base", "measure"}
        measure = self.compare.get("measure", "sum")
        return plain and self.shape != "suites" and measure in ("sum", "mean")


def bundled() -> list[Benchmark]:
    return [read_definition(path) for path in sorted(BUNDLED.glob("*.toml"))]


def find_benchmark(name: str) -> Benchmark:
    """Read the bundled benchmark of this name, or the user's own definition at this path."""
    if name.lower().endswith(".toml"):
        return read_definition(Path(name))
    paths = {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}
    if (path := paths.get(name.lower().replace("_", "-"))) is None:
        raise PairscoreError(
            f"there is no benchmark {name!r}. Name a .toml file, or one of {', '.join(paths)}"
        )
    return read_definition(path)


def read_definition(path: Path) -> Benchmark:
    try:
        entries = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise PairscoreError(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise PairscoreError(f"{path} is not TOML in UTF-8: {error}") from error
    try:
        return _benchmark(entries, path)
    except ValueError as error:
        raise PairscoreError(f"{path}: {error}") from error


def _benchmark(entries: dict[str, Any], path: Path) -> Benchmark:
    texts = ("about", "paper", "licence", "note", "supply", "statistic", "by", *_CHOICES)
    kinds = {"inputs": list, "exclude": list, "items": int, "checked": bool}
    tables = ("source", "merge", "score", "compare")
    _check(entries, dict.fromkeys(texts, str) | kinds | dict.fromkeys(tables, dict), "inputs")
    for key, choices in _CHOICES.items():
        if entries.get(key, choices[0]) not in choices:
            raise ValueError(f"{key} must be one of {', '.join(filter(None, choices))}")
    if entries.get("average") == "macro" and "by" not in entries:
        raise ValueError("a macro average needs `by`, the column of its groups")
    for command in ("score", "compare"):
        given = entries.get(command, {})
        entries[command] = {flag.replace("-", "_"): value for flag, value in given.items()}
    if "source" in entries:
        entries["source"] = _source(entries["source"], entries)
    return Benchmark(path.stem, path.parent, **entries)


def _source(given: dict[str, Any], entries: dict[str, Any]) -> Repository | HubDataset:
    files = (*entries["inputs"], *given.get("also", ()))
    if "hub" in given:
        _check(given, {"hub": str, "revision": str}, "revision")
        return HubDataset(given["hub"], given["revision"], files)
    kinds = {"github": str, "commit": str, "digest": str, "also": list}
    _check(given, kinds, "github", "commit", "digest")
    found = re.fullmatch(r"([\w-]+)/(\w[\w.-]*)", given["github"])
    if not (found and re.fullmatch(r"[0-9a-f]{7,40}", given["commit"])):
        raise ValueError("github must be OWNER/NAME, and commit a commit's hash")
    credit = ", ".join(filter(None, map(entries.get, ("paper", "licence"))))
    return Repository(found[1], found[2], given["commit"], files, given["digest"], credit)


def _check(entries: dict[str, Any], kinds: dict[str, Any], *required: str) -> None:
    for key, value in entries.items():
        if key not in kinds:
            raise ValueError(f"there is no key {key!r}; the keys are {', '.join(kinds)}")
        if not isinstance(value, kinds[key]):
            raise ValueError(f"{key} must be of the type {kinds[key].__name__}, not {value!r}")
        if kinds[key] is list and not all(map(_is_pattern, value)):
            raise ValueError(f"{key} must list relative paths, such as 'data/*.csv'")
    for key in required:
        if not entries.get(key):
            raise ValueError(f"the key {key!r} is missing")


def _is_pattern(value: Any) -> bool:
    return isinstance(value, str) and bool(Path(value).parts) and not Path(value).is_absolute()
