"""Read instances from corpora in KNP format, such as KWDLC and the Wikipedia Annotated Corpus.

These corpora cut parentheses out of a sentence and store them as blocks of their own. We leave
them out of the text, but follow coreference links through them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from scipy.cluster.hierarchy import DisjointSet

from pairscore.errors import PairscoreError
from pairscore.experiments.topic.instances import (
    SENTENCE_NUMBERS,
    Instance,
    make_instance,
    marker_index,
)

if TYPE_CHECKING:
    from rhoknp import BasePhrase, Sentence
    from rhoknp.cohesion import RelTag

_FRAGMENT = "括弧始:"
_IDENTITY = ("=", "=構", "=役")  # those with ≒ are loose matches, such as class and member
_PREDICATE_POS = ("動詞", "形容詞", "判定詞")


def plain_sentences(path: Path) -> list[str]:
    """Read a document's sentences for training text, many times faster than a full parse."""
    sentences = []
    for block in _read(path).split("\nEOS")[:-1]:
        header, *lines = block.lstrip("\n").split("\n")
        if _FRAGMENT not in header:
            # A morpheme's second field is its reading; that of a * or + line is a head, like -1D.
            fields = [line.split(" ", 2) for line in lines if line]
            sentences.append(
                "".join(f[0] for f in fields if f[0] not in "*+" or f[1][-1] not in "DPIA")
            )
    return sentences


def read_instances(path: Path, corpus: str) -> list[Instance]:
    """Find the instances of one document, by the three criteria of the paper's section 3.2."""
    blocks = _parse(path)
    sentences = [block for block in blocks if _FRAGMENT not in block.misc_comment]
    texts = ["".join(m.text for m in sentence.morphemes) for sentence in sentences]
    entities = _entities(blocks)
    instances = []
    for number in SENTENCE_NUMBERS[: max(len(sentences) - 1, 0)]:
        sentence = sentences[number - 1]
        earlier = {s.sid for s in sentences[: number - 1]}
        for argument in _nominatives(sentence):
            index = marker_index([(m.text, m.pos, m.subpos) for m in argument.morphemes])
            if index is None:
                continue
            mentions = sum(
                sid in earlier for sid, _ in entities.subset((sentence.sid, argument.index))
            )
            # A compound noun spans several base phrases, so the argument is the whole bunsetsu.
            start = argument.phrase.morphemes[0].span[0]
            offset = argument.morphemes[index].span[0]
            instances.append(
                make_instance(corpus, path.stem, texts[:number], start, offset, mentions)
            )
    return instances


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise PairscoreError(f"cannot read {path} as UTF-8 text: {error}") from error


def _parse(path: Path) -> list["Sentence"]:
    try:
        from rhoknp import Sentence
    except ImportError as error:
        raise PairscoreError(
            "reading KNP corpora needs rhoknp: pip install '.[ja]' in pairscore's folder"
        ) from error
    *blocks, rest = _read(path).split("\nEOS")
    if rest.strip():
        raise PairscoreError(f"{path} is not in KNP format, or is cut short: no EOS at its end")
    try:
        # post_init would build rhoknp's own graph of arguments and entities, which is slow, and
        # which counts loose matches and later mentions too.
        sentences = [Sentence.from_knp(f"{block}\nEOS\n", post_init=False) for block in blocks]
    except (ValueError, AssertionError) as error:
        raise PairscoreError(f"{path} is not in KNP format: {error}") from error
    return sentences


def _nominatives(sentence: "Sentence") -> Iterator["BasePhrase"]:
    """List the sentence's own ガ arguments of its last predicate."""
    phrases = sentence.base_phrases
    for phrase in reversed(phrases):
        relations = [tag for tag in phrase.rel_tags if tag.type == "ガ"]
        if relations and any(m.pos in _PREDICATE_POS for m in phrase.morphemes):
            targets = {tag.base_phrase_index for tag in relations if tag.sid == sentence.sid}
            yield from (phrase for phrase in phrases if phrase.index in targets)
            return


def _certain(tag: "RelTag") -> bool:
    return tag.mode is None or tag.mode.value not in ("OR", "？")


def _entities(blocks: list["Sentence"]) -> DisjointSet:
    """Make classes of coreferent (sentence id, base phrase index)."""
    entities = DisjointSet((s.sid, phrase.index) for s in blocks for phrase in s.base_phrases)
    for sentence in blocks:
        for phrase in sentence.base_phrases:
            for tag in phrase.rel_tags:
                target = (tag.sid, tag.base_phrase_index)
                if tag.type in _IDENTITY and _certain(tag) and target in entities:
                    entities.merge((sentence.sid, phrase.index), target)
    return entities
