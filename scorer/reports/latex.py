"""A table as LaTeX that fits the page of an `article`, and needs no package but booktabs.

A table that is too wide gets smaller type, then wrapped cells, and last is cut into panels, one
below the other, which each repeat the columns that name a row. One that is too tall continues in
further floats. Lengths are in points, and every estimate errs on the large side.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from pairscore.reports.latex_text import engine_needed, escape, width_in_ems

# The text block of `article` at 10 points is 345 by 550. At 11 and 12 points it is no narrower.
_TEXT_WIDTH = 344
_TEXT_HEIGHT = 530
_RULES_HEIGHT = 24  # a panel's three rules, and the space after it
_ROW_GAP = 2  # between rows that may have several lines
_WIDEST_WORD = 76  # a longer word may be broken
_FLOATS_AT_ONCE = 10  # LaTeX can hold back only so many before it must print them
_LABEL_WIDTH = 66  # a label gets this much, unless it then needs fewer than two lines
_PROSE_WIDTH = 114  # and prose this much, unless it then needs fewer than five
# Where a line may end. Each rule is for the pieces that those before it leave too wide.
_BREAKS = (
    re.compile(r"(?<= )(?! )|(?<=[\u3041-\u9fff])(?=\w)"),  # after a space, a kana or a kanji
    re.compile(r"(?<=[/_-])(?=\w)|(?<=[a-z])(?=[A-Z][a-z])"),  # inside a name or a path
    re.compile(r"(?<=.)(?=.)"),
)
_INTERVAL = re.compile(r"(\S+) \[(\S+), (\S+)\]")
_SIGN = re.compile(r"(?<!\w)-(?=\d)")


@dataclass(frozen=True)
class Font:
    """A type size. It is set in points, so that the document's own size has no effect."""

    size: int
    leading: int
    em: float  # small sizes of Computer Modern are wider than in proportion
    gap: int  # between columns

    def width(self, text: str) -> float:
        return width_in_ems(text) * self.em

    def pieces(self, text: str) -> list[str]:
        """The parts of the text between which a line may end."""
        pieces = _BREAKS[0].split(text)
        for rule in _BREAKS[1:]:
            split = (rule.split(p) if self.width(p) > _WIDEST_WORD else [p] for p in pieces)
            pieces = list(chain.from_iterable(split))
        return pieces

    def count_lines(self, text: str, width: float) -> int:
        lines, used = 1, 0.0
        for piece in self.pieces(text):
            if used and used + self.width(piece.rstrip()) > width:
                lines, used = lines + 1, 0.0
            used += self.width(piece)
        return lines


_NORMAL = Font(size=9, leading=11, em=9.35, gap=10)
_SMALL = Font(size=8, leading=10, em=8.6, gap=6)
_CAPTION = Font(size=12, leading=15, em=12, gap=0)  # the document's own size, at its largest


@dataclass(frozen=True)
class Column:
    """A header and the cells below it. With a `width` they wrap."""

    cells: Sequence[str]
    numeric: bool
    width: float | None = None

    def natural_width(self, font: Font) -> float:
        return max(map(font.width, self.cells))

    def least_width(self, font: Font) -> float:
        """As narrow as the column can be and still read well."""
        natural = self.natural_width(font)
        pieces = [piece.rstrip() for cell in self.cells for piece in self._pieces(cell, font)]
        readable = max(min(natural / 2, _LABEL_WIDTH), min(natural / 5, _PROSE_WIDTH))
        return max(readable, *map(font.width, pieces))

    def _pieces(self, cell: str, font: Font) -> list[str]:
        if self.numeric and _INTERVAL.fullmatch(cell):
            return cell.split(" ", 1)
        return font.pieces(cell)

    def count_lines(self, row: int, font: Font) -> int:
        if self.width is None:
            return 1
        cell = self.cells[row]
        stacked = self.numeric and _INTERVAL.fullmatch(cell)
        return 2 if stacked else font.count_lines(cell, self.width)

    def latex(self, row: int, font: Font) -> str:
        cell = self.cells[row]
        if self.width is None or not cell:
            return escape(cell)
        if self.numeric and _INTERVAL.fullmatch(cell):  # the interval goes below its estimate
            value, interval = map(escape, cell.split(" ", 1))
            return rf"\raggedleft {value}\par\mbox{{{interval}}}"
        return (r"\raggedleft " if self.numeric else r"\raggedright ") + _breakable(cell, font)

    @property
    def specifier(self) -> str:
        if self.width is None:
            return "r" if self.numeric else "l"
        return f"p{{{self.width:.1f}pt}}"


def _breakable(text: str, font: Font) -> str:
    *pieces, last = font.pieces(text)
    # Japanese has its own rules for where a line may end.
    joined = (
        escape(piece) + ("" if re.search("[ \u3041-\u9fff]$", piece) else r"\allowbreak{}")
        for piece in pieces
    )
    return "".join(joined) + escape(last)


def _spare_room(widths: Sequence[float], font: Font) -> float:
    return _TEXT_WIDTH - sum(widths) - font.gap * (len(widths) - 1)


def _fitted(columns: Sequence[Column], font: Font) -> list[Column]:
    """The columns, wrapped as little as the page allows."""
    natural = [column.natural_width(font) for column in columns]
    widths = [column.least_width(font) for column in columns]
    # Unwrap the columns that cost least, for as long as each takes no more than its share.
    wrapped = sorted(range(len(columns)), key=lambda place: natural[place] - widths[place])
    while wrapped:
        place = wrapped[0]
        if natural[place] - widths[place] > _spare_room(widths, font) / len(wrapped):
            break
        widths[place] = natural[place]
        wrapped.pop(0)
    prose = [place for place in wrapped if not columns[place].numeric] or wrapped
    spare = _spare_room(widths, font)
    for place in prose:
        widths[place] = min(natural[place], widths[place] + spare / len(prose))
    return [
        replace(column, width=width) if width < full else column
        for column, width, full in zip(columns, widths, natural, strict=True)
    ]


@dataclass(frozen=True)
class Panel:
    """Columns that fit side by side, and the rows in which they have something to show."""

    columns: Sequence[Column]
    rows: Sequence[int]  # 0 is the header, and is not listed

    def height(self, row: int, font: Font) -> float:
        lines = max(column.count_lines(row, font) for column in self.columns)
        return font.leading * lines + (_ROW_GAP if self.wraps else 0)

    @property
    def wraps(self) -> bool:
        return any(column.width for column in self.columns)

    def latex(self, font: Font) -> list[str]:
        # In a cell with \raggedright, \\ ends a line of the cell and not the row.
        end = r"\tabularnewline" if self.columns[-1].width else r"\\"
        header, *body = (
            f"{' & '.join(column.latex(row, font) for column in self.columns)} {end}"
            for row in (0, *self.rows)
        )
        if self.wraps:
            body[:-1] = [rf"{row}\addlinespace[{_ROW_GAP}pt]" for row in body[:-1]]
        specifiers = "".join(column.specifier for column in self.columns)
        return [
            rf"\begin{{tabular}}{{@{{}}{specifiers}@{{}}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}\par\medskip",
        ]


def _panels(columns: list[Column], font: Font) -> list[Panel]:
    def fit(some: Sequence[Column]) -> bool:
        return _spare_room([column.least_width(font) for column in some], font) >= 0

    rows = range(1, len(columns[0].cells))
    if fit(columns):
        return [Panel(_fitted(columns, font), rows)]
    first_number = next((place for place, column in enumerate(columns) if column.numeric), 1)
    labels, values = columns[: first_number or 1], columns[first_number or 1 :]
    if not all(fit([*labels, column]) for column in values):
        labels, values = [Column(["row", *map(str, rows)], numeric=True)], columns
    groups: list[list[Column]] = [[]]
    for column in values:
        if not fit([*labels, *groups[-1], column]):
            groups.append([])
        groups[-1].append(column)
    panels: list[Panel] = []
    for group in groups:
        filled = [row for row in rows if not panels or any(column.cells[row] for column in group)]
        panels.append(Panel(_fitted([*labels, *group], font), filled))
    return panels


def _pages(panels: Sequence[Panel], font: Font, room: float) -> Iterator[list[Panel]]:
    """The panels, cut between rows into floats that are at most `room` high."""
    page: list[Panel] = []
    left = room
    for panel in panels:
        head = panel.height(0, font) + _RULES_HEIGHT
        rows: list[int] = []
        left -= head
        for row in panel.rows:
            height = panel.height(row, font)
            if height > left and (page or rows):
                yield [*page, replace(panel, rows=rows)] if rows else page
                page, rows, left = [], [], room - head
            rows.append(row)
            left -= height
        page.append(replace(panel, rows=rows))
    yield page


def latex_table(
    title: str, note: str, header: list[str], rows: list[list[str]], numeric: list[bool]
) -> str:
    """One or more `table` floats. Each text is one line. A first comment says what they need."""

    def composed(text: str) -> str:  # pdfLaTeX knows é, but not e with a combining accent
        return unicodedata.normalize("NFC", text)

    title, note = composed(title.rstrip(".")), composed(note)
    columns = [
        Column([composed(_SIGN.sub("−", cell) if right else cell) for cell in cells], right)
        for cells, right in zip(zip(header, *rows, strict=True), numeric, strict=True)
    ] or [Column([""], numeric=False)]
    roomy = _spare_room([column.natural_width(_NORMAL) for column in columns], _NORMAL) >= 0
    font = _NORMAL if roomy else _SMALL
    caption_height = _CAPTION.leading * (
        1 + _CAPTION.count_lines(f"Table 100: {title} (continued).", _TEXT_WIDTH)
    )
    room = _TEXT_HEIGHT - caption_height - font.leading * font.count_lines(note, _TEXT_WIDTH)
    pages = list(_pages(_panels(columns, font), font, room))

    engine = engine_needed("".join([title, note, *(c for column in columns for c in column.cells)]))
    lines = [r"% Needs \usepackage{booktabs}" + (f", and {engine}." if engine else ".")]
    for number, page in enumerate(pages, 1):
        lines += [r"\begin{table}[htbp]", r"\centering"]
        if number == 1:
            lines.append(rf"\caption{{{_breakable(title, _SMALL)}.}}")
        else:
            lines.append(r"\addtocounter{table}{-1}")
            lines.append(rf"\caption[]{{{_breakable(title, _SMALL)} (continued).}}")
        lines.append(rf"\fontsize{{{font.size}}}{{{font.leading}}}\selectfont")
        lines.append(rf"\setlength{{\tabcolsep}}{{{font.gap / 2:g}pt}}\smallskip")
        lines += [line for panel in page for line in panel.latex(font)]
        if note and number == len(pages):
            lines.append(rf"\raggedright {_breakable(note, font)}\par")
        lines.append(r"\end{table}")
        if number % _FLOATS_AT_ONCE == 0:
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"
