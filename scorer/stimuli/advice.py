"""What to say of a table whose columns are not recognised.

Each command that is offered reads all of the table's text or names what it leaves out, and is shown
with what it would score, so that no advice drops a context unseen.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from statistics import median

import polars as pl

from pairscore.io.lists import STRINGS
from pairscore.names import OPTIONAL, plain_name
from pairscore.settings import Layout
from pairscore.stimuli.cells import without_labels
from pairscore.stimuli.join import join_texts
from pairscore.stimuli.prose import Profile, profile

_MOST_COLUMNS, _MOST_CHARACTERS, _COMPARED_ROWS = 30, 60, 10
Profiles = Sequence[Profile]


@dataclass(frozen=True)
class _Offer:
    case: str  # completes "If ..."
    options: list[str]
    sentences: list[tuple[str, str]]  # the context and text of the first item's sentences

    def lines(self, first_options: list[str]) -> list[str]:
        lines = [f"If {self.case}:", "  " + shlex.join([*first_options, *self.options])]
        for context, text in self.sentences[:2]:
            after = f" after {_short(context)!r}" if context else ""
            lines.append(f"      scores {_short(text)!r}{after}")
        return lines


def explain_columns(sample: pl.DataFrame, layout: Layout) -> str:
    """The columns with their first cells, and the commands that fit them."""
    lines = ["Its columns, with their first cells:"]
    for column in sample.get_columns()[:_MOST_COLUMNS]:
        cells = " | ".join(
            _short("" if cell is None else str(cell)) for cell in column[:2].to_list()
        )
        lines.append(f"  {_short(column.name)!r}: {cells}")
    naming: list[str] = []
    if not layout.columns and _header_is_data(sample):
        lines.append(
            "The first row looks like data, so the commands below name the columns. If each line "
            "is one whole sentence, use --input-format txt instead."
        )
        sample = _with_plain_names(sample)
        naming = ["--columns", ",".join(sample.columns)]
        if "text" in sample.columns:
            return "\n".join([*lines, *_as_named_text(sample, naming)])

    # With more columns than are shown, a command would leave out whatever text the others have.
    profiles = _profiles(sample) if sample.width <= _MOST_COLUMNS else []
    given = {plain_name(name) for name in (*layout.context, *layout.item)}
    candidates = [each for each in profiles if plain_name(each.name) not in given | OPTIONAL]
    texts = _text_columns(candidates)
    wanted = {plain_name(name) for name in layout.context} or {"context"}
    context = [each for each in profiles if plain_name(each.name) in wanted]
    has_item = bool(layout.item) or "item" in map(plain_name, sample.columns)
    if layout.no_context:
        context = []
    if not context and _are_lone_words(texts):
        texts = [max(texts, key=lambda each: each.variety)]  # the others are tags of the words
        offers = [_as_word_rows(texts[0], has_item)]
    else:
        offers = list(_offers(context, texts))
    for offer in offers:
        lines += offer.lines(naming)
    return "\n".join([*lines, *_closing_lines(candidates, texts)])


def _as_named_text(sample: pl.DataFrame, naming: list[str]) -> list[str]:
    """For a table without a header, whose one column of sentences `naming` calls `text`."""
    profiles = _profiles(sample)
    texts = [each for each in profiles if each.name == "text"]
    offer = _Offer("one column holds the whole text", [], [("", _joined(texts))])
    return [*offer.lines(naming), *_closing_lines(profiles, texts)]


def _closing_lines(candidates: Profiles, read: Profiles) -> Iterator[str]:
    names = {each.name for each in read}
    if labels := [repr(each.name) for each in candidates if each.name not in names]:
        yield f"Taken for labels, and not read: {', '.join(labels)}."
    yield (
        "For other shapes, see --variants with --context, --regions, --condition, --alternate, "
        "--choices and --word-rows. --dry-run shows the first item as it will be scored"
    )


def _profiles(sample: pl.DataFrame) -> list[Profile]:
    columns = map(without_labels, sample.get_columns()[:_MOST_COLUMNS])
    return [found for column in columns if (found := profile(column))]


def _header_is_data(sample: pl.DataFrame) -> bool:
    """Whether what was read as the header is a row, which every other command would drop."""
    numbers = [name for name in sample.columns if name.isdecimal()]
    # Programs number columns from 0, and people number regions from 1.
    counted = len(numbers) > 1 and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    texts = [column for column in sample if column.dtype == pl.String]
    over_numbers = any(
        column.name in numbers and column.str.contains(r"^\d+$").all() for column in texts
    )
    profiles = _profiles(sample)
    if any(map(_title_is_text, profiles)):
        return True
    titled = any(each.running and each.name.isascii() and each.name.isalpha() for each in profiles)
    return over_numbers and not counted and not titled


def _title_is_text(column: Profile) -> bool:
    """Whether a column's title ends as its sentences do, or is about as long as they are."""
    title = profile(pl.Series([column.name]))
    if title is None:
        return False
    as_long = column.words >= 3 and title.words >= max(3, column.words - 2)
    return as_long or (title.closed and column.closed)


def _with_plain_names(sample: pl.DataFrame) -> pl.DataFrame:
    """The columns numbered, except that the only one with sentences is `text`."""
    names = {name: f"column_{place}" for place, name in enumerate(sample.columns, 1)}
    texts = _text_columns(_profiles(sample))
    if len(texts) == 1 and not _are_lone_words(texts):
        names[texts[0].name] = "text"
    return sample.rename(names)


def _are_lone_words(texts: Profiles) -> bool:
    """Whether these may be a corpus's words and their tags, as opposed to alternatives."""
    lone = all(each.words <= 1 and not each.closed and not each.first_list for each in texts)
    return bool(texts) and lone and not _alternatives(texts)


def _alternatives(texts: Profiles) -> range:
    return _last_run(texts, _share_their_words) or _last_run(texts, _are_named_as_opposites)


def _text_columns(profiles: Profiles) -> list[Profile]:
    """Leave out the labels, and the columns that only repeat a part of another."""

    def repeats(part: Profile, whole: Profile) -> bool:
        inside = whole.cells.str.contains(pl.lit(part.cells), literal=True)
        return part.words < whole.words and 10 * inside.sum() >= 9 * max(inside.count(), 1)

    own = [part for part in profiles if not any(repeats(part, whole) for whole in profiles)]
    # A few small words after a whole sentence or a list only describe it.
    while len(own) > 1 and not own[-1].running and _is_label_after(own[-1], own[:-1]):
        own.pop()
    places = [place for place, each in enumerate(own) if each.running or each.variety > 0.5]
    if not places:
        return own
    first, last = places[0], places[-1]
    if any(each.capital and each.closed for each in own) or first == last:
        return [own[place] for place in places]
    # Among the parts of a sentence, one may be the same in every row, as a first "The" is.
    if first and own[first - 1].capital and not own[first].capital:
        first -= 1
    if last + 1 < len(own) and own[last + 1].closed:
        last += 1
    return own[first : last + 1]


def _is_label_after(column: Profile, earlier: Profiles) -> bool:
    nearest_text = next(
        (each for each in reversed(earlier) if each.running or each.first_list), None
    )
    if nearest_text is None or column.first_list or column.capital or column.closed:
        return False
    return nearest_text.closed or bool(nearest_text.first_list)


def _offers(context: Profiles, texts: Profiles) -> Iterator[_Offer]:
    """`context` has the columns that are already read as the context."""
    if not texts:
        return
    *before, last = texts
    if last.first_list:
        yield _as_choices(context, texts, len(before))
        options = [*_context_option(context, before), "--variants", last.name]
        whole = (_joined([*context, *before]), _joined([last]))
        yield _Offer("each list holds regions", options, [whole])
        return
    for place, each in enumerate(before):
        if each.first_list and (place or context):  # answers may have a key or a reason after them
            yield _as_choices(context, texts, place)
    if similar := _alternatives(texts):
        yield _as_alternatives(context, texts, similar)
    else:
        yield from _uncertain_offers(context, texts)


def _uncertain_offers(context: Profiles, texts: Profiles) -> Iterator[_Offer]:
    """Columns of the same shape may be alternatives, or the parts of one text."""
    run = _last_run(texts, _are_numbered_alike) or _last_run(texts, _have_one_shape)
    if run.start > 0 and run.stop < len(texts):
        yield _as_alternatives(context, texts, run)
    endings = run if run.stop == len(texts) else range(len(texts) - 1, len(texts))
    yield _as_alternatives(context, texts, endings)
    if len(endings) == len(texts) > 1:
        yield _as_alternatives(context, texts, endings[1:])
    end = next((place + 1 for place, each in enumerate(texts) if each.closed), len(texts))
    if end > 1:
        regions, question = texts[:end], texts[end:]
        case = "these are the regions of one text" + _leaving_out(question)
        whole = (_joined(context), _joined(regions))
        yield _Offer(case, ["--regions", _listed(regions)], [whole])


def _last_run(texts: Profiles, alike: Callable[[Profile, Profile], bool]) -> range:
    """The places of the last run of neighbours that are alike. It is empty if no two are."""
    linked = [place for place, pair in enumerate(pairwise(texts)) if alike(*pair)]
    if not linked:
        return range(0)
    start = linked[-1]
    while start - 1 in linked:
        start -= 1
    return range(start, linked[-1] + 2)


def _have_one_shape(one: Profile, other: Profile) -> bool:
    same_size = max(one.words, other.words) <= 2 * min(one.words, other.words)
    return same_size and (one.capital, one.closed) == (other.capital, other.closed)


def _are_numbered_alike(one: Profile, other: Profile) -> bool:
    return _stem(one) == _stem(other) and _have_one_shape(one, other)


def _stem(column: Profile) -> str:
    return re.sub(r"\d+", "", plain_name(column.name))


def _share_their_words(one: Profile, other: Profile) -> bool:
    """As the sentences of a minimal pair do."""
    pairs = zip(one.cells[:_COMPARED_ROWS], other.cells[:_COMPARED_ROWS], strict=True)
    ratios = [SequenceMatcher(None, a[:200], b[:200]).ratio() for a, b in pairs if a and b]
    return _have_one_shape(one, other) and bool(ratios) and median(ratios) > 0.7


def _are_named_as_opposites(one: Profile, other: Profile) -> bool:
    """Such as `good_word` and `bad_word`. Numbered columns may as well be parts."""
    first, second = _stem(one), _stem(other)
    shared_word = bool(set(first.split("_")) & set(second.split("_")))
    related = first != second and (shared_word or first in second or second in first)
    return related and _have_one_shape(one, other)


def _as_word_rows(column: Profile, has_item: bool) -> _Offer:
    opening = " ".join(column.cells.drop_nulls()[:4]) + " ..."
    options = ["--word-rows", column.name, *([] if has_item else ["--item", "COL"])]
    case = "each row is a word" + ("" if has_item else ", and COL names its text")
    return _Offer(case, options, [("", opening)])


def _as_choices(context: Profiles, texts: Profiles, place: int) -> _Offer:
    before, choices = texts[:place], texts[place]
    case = "each list holds alternatives" + _leaving_out(texts[place + 1 :])
    options = [*_context_option(context, before), "--choices", choices.name]
    question = _joined([*context, *before])
    return _Offer(case, options, [(question, choice) for choice in choices.first_list])


def _leaving_out(columns: Profiles) -> str:
    names = " and ".join(repr(each.name) for each in columns)
    return f", and the model should not read {names}" if columns else ""


def _as_alternatives(context: Profiles, texts: Profiles, places: range) -> _Offer:
    opening, alternatives = texts[: places.start], texts[places.start : places.stop]
    if ending := texts[places.stop :]:
        return _as_conditions(context, opening, alternatives, ending)
    return _as_variants(context, opening, alternatives)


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
