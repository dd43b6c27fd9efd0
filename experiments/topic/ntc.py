"""Read instances from the NAIST Text Corpus 1.5, in its JUMAN (spaces) and IPA (tabs) layouts."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from pairscore.errors import PairscoreError
from pairscore.experiments.topic.instances import (
    PARTICLES,
    SENTENCE_NUMBERS,
    Instance,
    make_instance,
    marker_index,
    to_frame,
)

CORPUS = "NTC"
# The corpus ships in EUC-JP, and users convert it.
_ENCODINGS = ("utf-8-sig", "euc_jp", "euc_jis_2004", "cp932", "utf-16")
_BUNSETSU = re.compile(r"\*[ \t]+\d+[ \t]+(-?\d+)[DPAI]\b")
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')


@dataclass(frozen=True)
class Morpheme:
    surface: str
    pos: str
    subpos: str
    attributes: dict[str, str]
    offset: int  # in the sentence
    bunsetsu: int


@dataclass
class Sentence:
    text: str = ""
    morphemes: list[Morpheme] = field(default_factory=list)
    heads: list[int] = field(default_factory=list)  # of each bunsetsu

    def bunsetsu(self, index: int) -> list[Morpheme]:
        return [m for m in self.morphemes if m.bunsetsu == index]


@dataclass(frozen=True)
class Joined:
    """The voted instances that were found in a copy of the corpus, and what became of the rest."""

    instances: pl.DataFrame
    no_file: int
    no_particle: int
    meet_criteria: int  # of those found, how many `find_instances` would also have chosen


def article_files(folder: Path) -> dict[str, list[Path]]:
    """List the files of each article below `folder`: two where both layouts are there."""
    if not folder.is_dir():
        raise PairscoreError(f"the NTC folder {folder} does not exist")
    files = defaultdict(list)
    for path in sorted(folder.rglob("*.ntc")):
        if not path.name.startswith("."):  # macOS leaves ._ files beside copies
            files[path.stem].append(path)
    if not files:
        raise PairscoreError(f"there is no .ntc file in or below {folder}")
    return dict(files)


def read_article(path: Path) -> list[Sentence]:
    sentences, current = [], Sentence()
    # Only ASCII whitespace separates: U+3000 can be a surface form.
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", _decode(path)), 1):
        line = raw.strip(" \t")
        if line.startswith("# S-ID") and current.morphemes:
            raise PairscoreError(f"{path}, line {number}: a sentence starts before the last's EOS")
        if not line or (line.startswith("#") and not current.heads):
            continue
        if line == "EOS":
            sentences.append(current)
            current = Sentence()
        elif match := _BUNSETSU.match(line):
            current.heads.append(int(match[1]))
        else:
            current.morphemes.append(_morpheme(line, current, f"{path}, line {number}"))
            current.text += current.morphemes[-1].surface
    if current.morphemes:
        raise PairscoreError(f"{path} is cut short: its last sentence has no EOS")
    return sentences


def find_instances(article: str, sentences: list[Sentence]) -> list[Instance]:
    """Find the instances of one article, by the three criteria of the paper's section 3.2."""
    return [
        _instance(article, sentences[:number], particle)
        for number in SENTENCE_NUMBERS[: max(len(sentences) - 1, 0)]
        if (particle := _nominative_marker(sentences[number - 1]))
    ]


def join_votes(folder: Path, places: pl.DataFrame) -> Joined:
    """Give text to `places`: the `article`, `sentence` (from 1) and `offset` of each particle."""
    files = article_files(folder)
    instances, no_file, no_particle, meet_criteria = [], 0, 0, 0
    for article, number, offset in places.select("article", "sentence", "offset").iter_rows():
        if article not in files:
            no_file += 1
            continue
        # The layouts might differ in a character somewhere, so take the one where the offset fits.
        for path in files[article]:
            sentences = read_article(path)[:number]
            if len(sentences) == number and (particle := _particle_at(sentences[-1], offset)):
                instances.append(_instance(article, sentences, particle))
                meet_criteria += _nominative_marker(sentences[-1]) == particle
                break
        else:
            no_particle += 1
    if not instances:
        raise PairscoreError(
            f"none of the {places.height:,} voted instances is in {folder}: for {no_file:,} there "
            f"is no file (such as {places['article'][0]}.ntc), and {no_particle:,} have no は or "
            "が at the recorded place. The votes are on version 1.5 of the NAIST Text Corpus."
        )
    return Joined(to_frame(instances), no_file, no_particle, meet_criteria)


def _decode(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise PairscoreError(f"cannot read {path}: {error.strerror}") from error
    for encoding in _ENCODINGS:
        try:
            text = data.decode(encoding)
        except UnicodeError:
            continue
        if "詞" in text:  # in nearly every POS tag; a wrong encoding can decode without an error
            return text
    raise PairscoreError(f"{path} is not an NTC article in EUC-JP, UTF-8, Shift_JIS or UTF-16")


def _morpheme(line: str, sentence: Sentence, where: str) -> Morpheme:
    columns = line.split("\t" if "\t" in line else " ", 7)
    if len(columns) < 8:
        raise PairscoreError(f"{where}: a morpheme has 8 columns, but this line has {len(columns)}")
    if not sentence.heads:
        raise PairscoreError(f"{where}: a morpheme before any bunsetsu line, such as '* 0 1D'")
    # IPA joins the levels of a POS with hyphens; JUMAN gives the second a column of its own.
    pos, subpos, *_ = (*columns[3].split("-"), columns[4])
    attributes = dict(_ATTRIBUTE.findall(columns[7]))
    return Morpheme(
        columns[0], pos, subpos, attributes, len(sentence.text), len(sentence.heads) - 1
    )


def _particle_at(sentence: Sentence, offset: int) -> Morpheme | None:
    return next(
        (m for m in sentence.morphemes[1:] if m.offset == offset and m.surface in PARTICLES), None
    )


def _nominative_marker(sentence: Sentence) -> Morpheme | None:
    """Find the は or が of the last predicate's nominative argument, if it is in this sentence."""
    predicates = [
        m for m in sentence.morphemes if m.attributes.get("type") == "pred" and "ga" in m.attributes
    ]
    if not predicates:
        return None
    predicate = predicates[-1]
    # Coreferent mentions share an id: prefer one that depends on the predicate, then the nearest.
    argument = min(
        (m for m in sentence.morphemes if m.attributes.get("id") == predicate.attributes["ga"]),
        key=lambda m: (
            sentence.heads[m.bunsetsu] != predicate.bunsetsu,
            abs(m.offset - predicate.offset),
        ),
        default=None,
    )
    if argument is None:
        return None
    phrase = sentence.bunsetsu(argument.bunsetsu)
    index = marker_index([(m.surface, m.pos, m.subpos) for m in phrase])
    return None if index is None else phrase[index]


def _instance(article: str, sentences: list[Sentence], particle: Morpheme) -> Instance:
    *context, sentence = sentences
    before = [m for m in sentence.morphemes if m.offset < particle.offset]
    argument = [m for m in before if m.bunsetsu == before[-1].bunsetsu]
    head = next(
        (m.attributes for m in reversed(argument) if m.attributes.keys() & {"eq", "id"}), {}
    )
    identity = [(key, head[key]) for key in ("eq", "id") if key in head]
    mentions = sum(
        any(m.attributes.get(key) == value for key, value in identity)
        for earlier in context
        for m in earlier.morphemes
    )
    texts = [s.text for s in sentences]
    return make_instance(CORPUS, article, texts, argument[0].offset, particle.offset, mentions)
