"""Write a table as LaTeX that fits the page of an `article` and needs no package but booktabs.

A table that is too wide has its cells wrapped, and then its columns dealt over several floats, each
of which repeats the columns that name a row. One that is too tall continues in further floats.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest

import wcwidth
from pylatexenc.latexencode import unicode_to_latex

Column = list[list[str]]  # the header and each cell below it, as lines

_PAGE_WIDTH, _PAGE_HEIGHT = 82, 49  # in digits and in lines, of 8-point type
# In characters. The first that lets the table fit is taken; if none does, the last.
_CELL_WIDTHS = (70, 50, 36, 26, 20, 14, 20)
_STACKED_BELOW = 30  # in narrower cells, an interval goes below its estimate
_WIDTHS = {
    **dict.fromkeys(" .,:[]ijlf-", 0.67),
    **dict.fromkeys("0123456789acegorstz_/()", 1.0),
    **dict.fromkeys("bdhknpquvxy", 1.12),
    **dict.fromkeys("mw−<ABCDEFGHIJKLNOPQRSTUVXYZ", 1.67),
}
_WIDEST = 2.15  # W, and a kanji
_FLOATS_AT_ONCE = 10  # LaTeX can hold back only so many before it must print them

# Only these go through pylatexenc. For others it needs further packages, or prints a look-alike.
_SYMBOLS = "#$%&_{}\\~^<>“”‘’−×±≠≤≥≈·∞∈∼→←↔⇒\xa0αβγδεζηθικλμνξπρστυφχψωςΓΔΘΛΞΠΣΥΦΨΩ"
_COMMANDS = {
    **{symbol: unicode_to_latex(symbol) for symbol in _SYMBOLS},
    # LaTeX's default font encoding lacks these, and T1 has them.
    **{c: rf"{{\fontencoding{{T1}}\selectfont{c}}}" for c in "«»‹›„‚ðÐþÞđĐŋŊąĄęĘįĮųŲ"},
    **{c: f"{{{c}}}" for c in "[]*"},  # a row's closing \\ would read these as its arguments
    "`": r"\textasciigrave{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "∅": r"$\emptyset$",
    "√": r"$\surd$",
    "′": "$'$",
    "▁": r"\textvisiblespace{}",
}
_TRANSLATION = str.maketrans(_COMMANDS)
_LIGATURE = re.compile(r"([-',])(?=\1)")  # -- would print as a dash, and '' as a quote
# What pdfLaTeX prints as it is: Latin-1, most of Latin Extended-A, and common punctuation.
_KNOWN_TO_PDFLATEX = re.compile("[\n -~¡-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žȘ-ț–—†‡•…‰€™]")
_JAPANESE = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef]")


def escape(text: str) -> str:
    """Write LaTeX that prints one line of text as it is."""
    composed = unicodedata.normalize("NFC", text)  # pdfLaTeX knows é, but no combining accent
    return _LIGATURE.sub(r"\1\\mbox{}", composed.translate(_TRANSLATION))


def engine_needed(text: str) -> str | None:
    """Say what to compile the text with, if pdfLaTeX cannot print it."""
    unknown = [c for c in dict.fromkeys(_KNOWN_TO_PDFLATEX.sub("", text)) if c not in _COMMANDS]
    others = [character for character in unknown if not _JAPANESE.match(character)]
    needs = [r"\usepackage{luatexja}, for its Japanese"] if len(others) < len(unknown) else []
    if others:
        needs.append(rf"\usepackage{{fontspec}} and a font that has {' '.join(others[:8])}")
    return f"LuaLaTeX with {', and '.join(needs)}" if needs else None


def _prose(text: str) -> str:
    """Escape a caption or note, and let a line end inside a long name or path."""
    pieces = re.sub(r"\S{20,}", lambda word: "\n".join(wcwidth.wrap(word[0], 10)), text)
    return escape(pieces).replace("\n", r"\allowbreak{}")


def _wrap(cell: str, numeric: bool, width: int) -> list[str]:
    """Break a cell into lines. A number stays whole, but its interval may go below it."""
    if numeric:
        cell = re.sub(r"(?<!\w)-(?=\d)", "−", cell)
        return re.split(r" (?=\[)", cell) if width < _STACKED_BELOW else [cell]
    lines = [""]
    for part in re.findall(r"[^ :/_-]*[ :/_-]*", cell):  # a name breaks best at its joints
        for piece in wcwidth.wrap(part, width, drop_whitespace=False):
            if wcwidth.wcswidth(lines[-1] + piece.rstrip()) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _width(line: str) -> float:
    """Estimate the printed width, in digits."""
    return sum(_WIDTHS.get(character, _WIDEST) for character in line)


def _panels(widths: list[float], numeric: list[bool]) -> list[list[int]]:
    """Group the columns so that each group fits the page, and begins with the row's labels."""
    labels = list(range(numeric.index(True) if any(numeric) else 1)) or [0]
    while labels and sum(widths[: len(labels)]) + max([0, *widths[len(labels) :]]) > _PAGE_WIDTH:
        labels.pop()
    panels = [list(labels)]
    for place in range(len(labels), len(widths)):
        if panels[-1] and sum(widths[p] for p in (*panels[-1], place)) > _PAGE_WIDTH:
            panels.append(list(labels))
        panels[-1].append(place)
    return panels


def _tabulars(columns: list[Column], numeric: list[bool], height: int) -> Iterator[str]:
    """Set the columns side by side, in as many tabulars as `height` lines each call for."""
    header, *rows = (
        [" & ".join(map(escape, line)) + r" \\" for line in zip_longest(*row, fillvalue="")]
        for row in zip(*columns, strict=True)
    )
    room = max(height - len(header), 1)
    pages: list[list[str]] = [[]]
    for part in (row[top : top + room] for row in rows for top in range(0, len(row), room)):
        if len(pages[-1]) + len(part) > room:
            pages.append([])
        pages[-1] += part
    alignment = "".join("r" if right else "l" for right in numeric)
    for page in pages:
        lines = [r"\toprule", *header, r"\midrule", *page, r"\bottomrule"]
        yield "\n".join([rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", *lines, r"\end{tabular}"])


def latex_table(
    title: str, note: str, header: list[str], rows: list[list[str]], numeric: list[bool]
) -> str:
    """Write one or more `table` floats, below a comment that says what they need."""
    for width in _CELL_WIDTHS:
        columns = [
            [_wrap(name, False, width), *(_wrap(row[place], right, width) for row in rows)]
            for place, (name, right) in enumerate(zip(header, numeric, strict=True))
        ]
        widths = [2 + max(_width(line) for cell in column for line in cell) for column in columns]
        if sum(widths) <= _PAGE_WIDTH:
            break
    height = _PAGE_HEIGHT - round(_width(title) / 30 + _width(note) / 70) - 2
    tabulars = [
        tabular
        for panel in _panels(widths, numeric)
        for tabular in _tabulars([columns[p] for p in panel], [numeric[p] for p in panel], height)
    ]
    caption, lines = _prose(title.rstrip(".")), []
    for number, tabular in enumerate(tabulars, 1):
        continued = rf"\addtocounter{{table}}{{-1}}\caption[]{{{caption} (continued).}}"
        lines += [
            r"\begin{table}[htbp]\centering",
            rf"\caption{{{caption}.}}" if number == 1 else continued,
            r"\fontsize{8}{10}\selectfont\setlength{\tabcolsep}{4pt}\smallskip",
            tabular,
            rf"\par\medskip\raggedright {_prose(note)}\par" if number == len(tabulars) else "",
            r"\end{table}" + (r"\clearpage" if number % _FLOATS_AT_ONCE == 0 else ""),
        ]
    body = "\n".join(filter(None, lines))
    engine = engine_needed(body)
    return r"% Needs \usepackage{booktabs}" + (f", and {engine}" if engine else "") + f".\n{body}\n"
