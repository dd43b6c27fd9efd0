"""What to say of a table whose columns are not recognised.

Each command that is offered reads all of the table's text, and is shown with what it would score,
so that no advice drops a context unseen.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from pairscore.io.lists import STRINGS
from pairscore.names import OPTIONAL, plain_name
from pairscore.settings import Layout
from pairscore.stimuli.join import join_texts
from pairscore.stimuli.prose import Profile, profile, word_counts

_MOST_COLUMNS, _MOST_CHARACTERS = 30, 60
Profiles = Sequence[Profile]


@dataclass(frozen=True)
class _Offer:
    case: str  # completes "If ..."
    options: list[str]
    sentences: list[tuple[str, str]]  # the context and text of the first item's sentences


def explain_columns(sample: pl.DataFrame, layout: Layout) -> str:
    """The columns with their first cells, and the commands that fit them."""
    lines = ["Its columns, with their first cells:"]
    for column in sample.get_columns()[:_MOST_COLUMNS]:
        cells = " | ".join(
            _short("" if cell is None else str(cell)) for cell in column[:2].to_list()
        )
        lines.append(f"  {_short(column.name)!r}: {cells}")
    profiles = [found for column in sample if (found := profile(column))]
    if not layout.columns and any(map(_title_is_data, profiles)):
        longest = max(profiles, key=lambda each: each.words).name
        names = [f"column_{place}" for place in range(1, sample.width + 1)]
        names[sample.columns.index(longest)] = "text"
        lines.append("The first row looks like data. If there is no header, name the columns:")
        return "\n".join([*lines, f"  --columns {','.join(names)}"])

    given = {plain_name(name) for name in (*layout.context, *layout.item)}
    texts = _text_columns([p for p in profiles if plain_name(p.name) not in given | OPTIONAL])
    wanted = {plain_name(name) for name in layout.context} or {"context"}
    context = [p for p in profiles if plain_name(p.name) in wanted and not layout.no_context]
    has_item = bool(layout.item) or "item" in map(plain_name, sample.columns)
    for offer in _offers(context, texts, has_item):
        lines += [f"If {offer.case}:", "  " + shlex.join(offer.options)]
        for before, text in offer.sentences[:2]:
            after = f" after {_short(before)!r}" if before else ""
            lines.append(f"      scores {_short(text)!r}{after}")
    lines.append(
        "Other shapes take --variants with --context, --regions, --condition, --choices or "
        "--word-rows. --dry-run shows the first item as it will be scored"
    )
    return "\n".join(lines)


def _title_is_data(column: Profile) -> bool:
    """Whether a column of running text has a title that is about as long as its cells."""
    title_words = word_counts(pl.Series([column.name]))[0]
    return column.words >= 3 and title_words >= max(3, column.words - 2)


def _text_columns(profiles: Profiles) -> list[Profile]:
    """Leave out the labels, and the columns that only repeat a part of another."""

    def repeats(part: Profile, whole: Profile) -> bool:
        inside = whole.cells.str.contains(part.cells, literal=True)
        return part.words < whole.words and 10 * inside.sum() >= 9 * max(inside.count(), 1)

    own = [part for part in profiles if not any(repeats(part, whole) for whole in profiles)]
    places = [place for place, each in enumerate(own) if each.running or each.variety > 0.5]
    if not places:
        return [each for each in own if each.variety > 0.01]
    first, last = places[0], places[-1]
    if any(each.capital and each.closed for each in own) or first == last:
        return [own[place] for place in places]
    # Among the parts of a sentence, one may be the same in every row, as a first "The" is.
    if first and own[first - 1].capital and not own[first].capital:
        first -= 1
    if last + 1 < len(own) and own[last + 1].closed:
        last += 1
    return own[first : last + 1]


def _offers(context: Profiles, texts: Profiles, has_item: bool) -> Iterator[_Offer]:
    """`context` has the columns that are already read as the context."""
    if not texts:
        return
    *before, last = texts
    if last.first_list:
        choices = last.first_list
        options = [*_context_option(context, before), "--choices", last.name]
        opening = _joined([*context, *before])
        yield _Offer("each list holds alternatives", options, [(opening, one) for one in choices])
        options = [*_context_option(context, before), "--variants", last.name]
        yield _Offer("each list holds regions", options, [(opening, _joined([last]))])
        return
    if not context and not any(each.running for each in texts) and len(texts) == 1:
        words = " ".join(last.cells.drop_nulls()[:4]) + " ..."
        options = ["--word-rows", last.name, *([] if has_item else ["--item", "COL"])]
        case = "each row is a word" + ("" if has_item else ", and COL names its text")
        yield _Offer(case, options, [("", words)])
        return

    start, end = _alternatives(texts)
    opening, alternatives, ending = texts[:start], texts[start:end], texts[end:]
    if alternatives and not ending:
        yield _as_variants(context, opening, alternatives)
    elif alternatives:
        yield _as_conditions(context, opening, alternatives, ending)
    # Numbered columns may be parts as well as alternatives.
    stems = {re.sub(r"\d+", "", each.name) for each in alternatives}
    if len(stems) <= 1:
        yield _as_variants(context, before, [last])
    if len(stems) <= 1 and before:
        options = ["--regions", _listed(texts)]
        yield _Offer(
            "these are the regions of one text", options, [(_joined(context), _joined(texts))]
        )


def _alternatives(texts: Profiles) -> tuple[int, int]:
    """Where the last run of columns that could stand in for one another starts and ends."""
    alike = [_are_alike(one, other) for one, other in pairwise(texts)]
    if not any(alike):
        return 0, 0
    end = len(alike) - alike[::-1].index(True)
    start = end - 1
    while start and alike[start - 1]:
        start -= 1
    return start, end + 1


def _are_alike(one: Profile, other: Profile) -> bool:
    same_shape = (one.capital, one.closed) == (other.capital, other.closed)
    same_size = max(one.words, other.words) <= 2 * min(one.words, other.words)
    first, second = (re.sub(r"\d+", "_", plain_name(each.name)) for each in (one, other))
    shared_word = bool(set(filter(None, first.split("_"))) & set(second.split("_")))
    related_names = shared_word or first in second or second in first
    same_opening = (one.cells.str.head(4) == other.cells.str.head(4)).mean() == 1
    return same_shape and same_size and (related_names or same_opening or len(first + second) < 9)


def _as_variants(context: Profiles, opening: Profiles, variants: Profiles) -> _Offer:
    case = f"the text is in {variants[0].name!r}"
    if len(variants) > 1:
        case = f"{' and '.join(repr(each.name) for each in variants)} are alternatives"
    options = [*_context_option(context, opening), "--variants", _listed(variants)]
    before = _joined([*context, *opening])
    return _Offer(case, options, [(before, _joined([each])) for each in variants])


def _as_conditions(
    context: Profiles, opening: Profiles, alternatives: Profiles, ending: Profiles
) -> _Offer:
    """Alternatives that open the text are contexts of the rest. Others are one of its regions."""
    options, sentences = [], []
    if not opening and context:  # a condition with a bar does not imply the column `context`
        options += ["--context", _listed(context)]
    for each in alternatives:
        before, regions = ([], [*opening, each, *ending]) if opening else ([each], ending)
        columns = f"{_listed(before)}|{_listed(regions)}".removeprefix("|")
        options += ["--condition", f"{each.name}={columns}"]
        sentences.append((_joined([*context, *before]), _joined(regions)))
    names = " and ".join(repr(each.name) for each in alternatives)
    return _Offer(f"{names} are alternatives", options, sentences)


def _context_option(context: Profiles, more: Profiles) -> list[str]:
    return ["--context", _listed([*context, *more])] if more else []


def _listed(columns: Profiles) -> str:
    return ",".join(each.name for each in columns)


def _joined(columns: Profiles) -> str:
    """The first row's cells in these columns, as one text."""
    first_cells = pl.Series([[each.cells[0] for each in columns]], dtype=STRINGS)
    return join_texts(first_cells, None)[0] or ""


def _short(text: str) -> str:
    text = " ".join(text.split())
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS + 5 else f"{text[:half]} ... {text[-half:]}"
