"""Split the two open corpora by document, and make training text without evaluated sentences."""

import hashlib
import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments import steps
from pairscore.experiments.sources import Copy
from pairscore.experiments.topic import instances, knp, ntc
from pairscore.files import durable, move_into_place

log = logging.getLogger("pairscore")

OPEN_CORPORA = ("KWDLC", "WikipediaAnnotatedCorpus")
# Each document falls in one of 100 buckets, by a hash of its name. The corpora's own test sets
# hold too few instances.
HELD_OUT = range(24)
VALIDATION = range(24, 26)
TRAINING = range(26, 100)
# A shorter sentence, such as 「はい。」, says nothing about where a document came from.
_TELLING_LENGTH = 10
_PARENTHESES_AND_SPACES = re.compile(r"\([^()]*\)|\s+")
_SENTENCE_END = re.compile(r"[。!?]|\.(?![0-9A-Za-z])")  # after NFKC


def documents(corpora: Mapping[str, Copy], buckets: range) -> Iterator[tuple[str, Path]]:
    for name, copy in corpora.items():
        for path in sorted(copy.path.glob("knp/*/*.knp")):
            if int.from_bytes(hashlib.sha256(path.stem.encode()).digest()[:8]) % 100 in buckets:
                yield name, path


def open_instances(corpora: Mapping[str, Copy], buckets: range, cache: Path) -> pl.DataFrame:
    def build() -> steps.Result:
        log.info(f"building instances from {' and '.join(corpora)}")
        found = (knp.read_instances(path, name) for name, path in documents(corpora, buckets))
        return instances.to_frame(instance for group in found for instance in group), {}

    inputs = ({name: copy.digest for name, copy in corpora.items()}, list(buckets))
    return steps.cached(cache, "instances", inputs, build)[0]


def folder_instances(folders: Sequence[Path]) -> pl.DataFrame:
    """Read the instances in the .knp and .ntc files below these folders. A document counts once."""
    found: list[instances.Instance] = []
    seen: dict[str, Path] = {}
    for folder in folders:
        paths = [p for p in sorted(folder.rglob("[!.]*")) if p.suffix in (".knp", ".ntc")]
        if not paths:
            raise PairscoreError(f"there is no .knp or .ntc file in or below {folder}")
        for path in paths:
            if (earlier := seen.get(path.stem)) is not None:
                layouts = earlier.suffix == path.suffix == ".ntc"  # NTC has each article in two
                if layouts or earlier.read_bytes() == path.read_bytes():
                    continue
                raise PairscoreError(
                    f"{earlier} and {path} differ, but instances are named after their file; "
                    "rename one"
                )
            seen[path.stem] = path
            if path.suffix == ".knp":
                found += knp.read_instances(path, folder.resolve().name)
            else:
                found += ntc.find_instances(path.stem, ntc.read_article(path))
    return instances.to_frame(found)


def open_text(corpora: Mapping[str, Copy], buckets: range) -> Iterator[str]:
    """Write one document a line."""
    return ("".join(knp.plain_sentences(path)) for _, path in documents(corpora, buckets))


def write_user_text(corpus: Path, evaluated: set[str], folder: Path) -> tuple[Path, int, int]:
    """Apply `write_text` to a file. It may be huge, so an unchanged one is not read again."""

    def write() -> steps.Result:
        log.info(f"copying {corpus} without the evaluated sentences")
        path, kept, dropped = write_text(_lines(corpus), evaluated, folder)
        return pl.DataFrame({"file": [path.name], "kept": [kept], "dropped": [dropped]}), {}

    stat = corpus.stat()
    inputs = (str(corpus.resolve()), stat.st_size, stat.st_mtime_ns, sorted(evaluated))
    name, kept, dropped = steps.cached(folder, "corpus", inputs, write)[0].row(0)
    if not (folder / name).exists():  # deleted to free space
        name, kept, dropped = write()[0].row(0)
    return folder / name, kept, dropped


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield line.decode("utf-8-sig").rstrip("\r\n")
            except UnicodeError as error:
                raise PairscoreError(f"{path}, line {number}: the corpus must be UTF-8") from error


def evaluated_sentences(frames: Iterable[pl.DataFrame]) -> set[str]:
    """List the sentences of these instances and their contexts, in the form that is compared."""
    return {
        sentence
        for frame in frames
        for context, *variants in frame.select("context", "s_ha", "s_ga").iter_rows()
        for text in (context, *variants, *(context + variant for variant in variants))
        for sentence in _sentences(text)
        if len(sentence) >= _TELLING_LENGTH
    }


def _sentences(text: str) -> list[str]:
    # KNP corpora cut parentheses out, while a raw dump of the same page has them.
    bare = _PARENTHESES_AND_SPACES.sub("", unicodedata.normalize("NFKC", text))
    return _SENTENCE_END.split(bare)


def write_text(lines: Iterable[str], evaluated: set[str], folder: Path) -> tuple[Path, int, int]:
    """Write the lines that share no sentence with `evaluated`, to a file named by its content.

    Returns the file, and how many lines were kept and dropped.
    """
    folder.mkdir(parents=True, exist_ok=True)
    draft, digest, kept, dropped = folder / "text.partial", hashlib.sha256(), 0, 0
    with durable(draft) as file:
        for line in filter(str.strip, lines):
            if not evaluated.isdisjoint(_sentences(line)):
                dropped += 1
                continue
            digest.update(data := f"{line}\n".encode())
            file.write(data)
            kept += 1
    path = folder / f"text-{digest.hexdigest()[:16]}.txt"
    move_into_place(draft, path)
    return path, kept, dropped
