"""An instance is a nominative argument marked by は or が, in its sentence and context."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import polars as pl

# What is shown: context, sentence and argument; sentence and argument; the argument alone.
SETTINGS = ("C+S+A", "S+A", "A")
PARTICLES = {"は": "TOP", "が": "NOM"}
SENTENCE_NUMBERS = (2, 3, 4)
_BRACKETS = {"「": "」", "『": "』", "（": "）", "“": "”", "【": "】"}

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("item", "corpus", "context", "s_ha", "s_ga"), pl.String()),
        **dict.fromkeys(("argument", "original"), pl.String()),
        "mentions": pl.Int64(),
    }
)


@dataclass(frozen=True)
class Instance:
    item: str
    corpus: str
    context: str
    s_ha: str
    s_ga: str
    argument: str
    original: str  # TOP or NOM
    mentions: int  # of the argument's referent, in the context


def item_name(document: str, number: int, offset: int) -> str:
    return f"{document}:{number}:{offset}"


def make_instance(
    corpus: str, document: str, sentences: Sequence[str], start: int, offset: int, mentions: int
) -> Instance:
    """Make the instance in the last of `sentences`, whose argument is [start, offset)."""
    *context, sentence = sentences
    before, after = sentence[:offset], sentence[offset + 1 :]
    argument = sentence[start:offset].strip()
    # A quotation may open in the argument's bunsetsu and close long after it.
    while argument[:1] in _BRACKETS and _BRACKETS[argument[0]] not in argument:
        argument = argument[1:]
    return Instance(
        item=item_name(document, len(sentences), offset),
        corpus=corpus,
        context="".join(context),
        s_ha=f"{before}は{after}",
        s_ga=f"{before}が{after}",
        argument=argument,
        original=PARTICLES[sentence[offset]],
        mentions=mentions,
    )


def marker_index(morphemes: Sequence[tuple[str, str, str]]) -> int | None:
    """Find which of a phrase's (surface, POS, sub-POS) is its closing topic は or nominative が.

    None for には, では and conjunctive が. Both JUMAN's and IPA's tags are understood.
    """
    words = [i for i, (_, pos, _) in enumerate(morphemes) if pos not in ("特殊", "記号")]
    if len(words) < 2:
        return None
    *_, previous, index = words
    surface, pos, subpos = morphemes[index]
    marks = (surface, subpos) in (("は", "副助詞"), ("は", "係助詞"), ("が", "格助詞"))
    return index if marks and pos == "助詞" and morphemes[previous][1] != "助詞" else None


def to_frame(instances: Iterable[Instance]) -> pl.DataFrame:
    return pl.DataFrame([asdict(instance) for instance in instances], schema=SCHEMA)


def stimuli(instances: pl.DataFrame) -> pl.DataFrame:
    """Six rows an instance, side by side so that one job shares their prefixes."""
    rows = []
    for instance in instances.iter_rows(named=True):
        for setting in SETTINGS:
            for (particle, condition), column in zip(
                PARTICLES.items(), ("s_ha", "s_ga"), strict=True
            ):
                rows.append(
                    {
                        "instance": instance["item"],
                        "setting": setting,
                        "item": f"{instance['item']} {setting}",
                        "condition": condition,
                        "context": instance["context"] if setting == "C+S+A" else None,
                        "text": instance["argument"] + particle
                        if setting == "A"
                        else instance[column],
                    }
                )
    return pl.DataFrame(rows, schema_overrides={"context": pl.String})


def particle_place(s_ha: str, s_ga: str) -> int | None:
    """Find where one sentence has は and the other が; None unless the two differ in just that."""
    differing = [i for i, (a, b) in enumerate(zip(s_ha, s_ga, strict=False)) if a != b]
    if len(s_ha) != len(s_ga) or [s_ha[i] + s_ga[i] for i in differing] != ["はが"]:
        return None
    return differing[0]


def blanked(s_ha: str, s_ga: str, blank: str) -> str | None:
    """Give the sentence with `blank` for its particle, if it has a `particle_place`."""
    place = particle_place(s_ha, s_ga)
    return None if place is None else s_ha[:place] + blank + s_ha[place + 1 :]
