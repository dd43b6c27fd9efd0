"""Read CSV and TSV. A malformed record costs one row, and reading goes on with the next line.

pyarrow parses the cells. It would swallow the rows after a stray quotation mark, so lines are first
joined into records here, and every record is brought to the header's width.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl

from pairscore.errors import PairscoreError
from pairscore.io.block import MAX_ROW, Block, block_slices, check_width
from pairscore.io.header import HeaderHint, any_header, has_data, hinted_header, titled, titles_at
from pairscore.io.text import Text
from pairscore.settings import Dialect

_DELIMITERS = (",", "\t", ";", "|")
_NO_DELIMITER = "\x1f"  # for a single column, where a comma is part of the sentence
_INSIDE = r'(?:[^"]|"")*'  # what stands between a cell's quotation marks
_TEXT = pl.col("text")


@dataclass(frozen=True)
class Shape:
    header: list[str]
    delimiter: str
    header_line: int = 1  # 0 if the user named the columns
    body_line: int = 1  # the first below the header
    hinted: bool = False  # the header names the columns that the caller wants
    padded: bool = False  # a space follows each delimiter
    fields: int = 0  # in most rows, since some programs add empty ones
    quotes: str | None = None  # as `--quotes`; without it, marks wrap cells but may be stray

    @property
    def mark(self) -> str:
        """Spell the delimiter for a regular expression."""
        return rf"\x{{{ord(self.delimiter):x}}}"

    @property
    def cell(self) -> str:
        """Spell one cell as a regular expression."""
        rest = f"[^{self.mark}]*"
        return rest if self.quotes == "literal" else f'(?:"{_INSIDE}"|[^"{self.mark}]{rest}|)'


def find_shape(text: Text, dialect: Dialect, hint: HeaderHint, usual: str) -> Shape | None:
    """Find the delimiter and the header, or None in a blank file. `usual` is tried first."""
    marks = [usual, *_DELIMITERS]
    if re.fullmatch(r'"[\w.]+"( "[\w.]+")+', text.head[0]):  # as R's write.table begins
        marks = [" "]
    marks = [dialect.delimiter] if dialect.delimiter else marks
    heads = {mark: _first_records(text.head, mark, dialect.quotes) for mark in marks}
    rows = {mark: list(head.values()) for mark, head in heads.items()}
    if not any(map(str.strip, text.head)):
        return None
    if hint.names:
        return _headerless(text, rows, dialect, hint)
    named = {mark: found for mark in marks if (found := hinted_header(rows[mark], hint))}
    if named:
        mark = max(named, key=lambda mark: (named[mark].score, -named[mark].place))
    else:
        mark = max(marks, key=lambda mark: _regularity(rows[mark]))
    if not (found := named.get(mark) or any_header(rows[mark])):
        return None
    line, *below = list(heads[mark])[found.place :]
    header, written = titles_at(rows[mark], found.place, hint), text.head[line - 1]
    fields = _usual_width(rows[mark][found.place + 1 :])
    numbered = all(re.match(r'"[\d.]+"|$', text.head[number - 1]) for number in below)
    if fields == len(header) + 1 and written.startswith('"') and numbered:
        header = ["", *header]  # R's write.table gives its row names no title
    body_line = below[0] if below else len(text.head) + 1
    # A program that quotes the header, as R does, also escapes any stray mark.
    quoted = text.head[body_line - 2].rstrip().endswith('"')
    return Shape(
        header=header,
        delimiter=mark if len(header) > 1 or dialect.delimiter else _NO_DELIMITER,
        header_line=line,
        body_line=body_line,
        hinted=bool(named),
        padded=len(header) > 1 and written.count(f"{mark} ") >= len(header) - 1,
        fields=_usual_width(rows[mark][found.place :]),
        quotes=dialect.quotes or ("csv" if quoted else None),
    )


def _first_records(lines: list[str], mark: str, quotes: str | None) -> dict[int, list[str]]:
    """Split a file's first lines, to look for its header. Each record is keyed by its line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    records, at = {}, 0
    while at < len(lines):
        rest = (line + "\n" for line in lines[at : at + 1 if quotes == "literal" else None])
        reader = csv.reader(rest, delimiter=mark, skipinitialspace=mark != " ", strict=True)
        try:
            records[at + 1], at = next(reader), at + reader.line_num
        except csv.Error:
            records[at + 1], at = next(csv.reader(lines[at : at + 1], delimiter=mark)), at + 1
    return records


def _usual_width(rows: list[list[str]]) -> int:
    return next((width for width, _ in Counter(map(len, filter(None, rows))).most_common(1)), 0)


def _regularity(rows: list[list[str]]) -> int:
    """Count the rows of the commonest width above 1, if they are most rows or begin the file."""
    widths = [len(row) for row in rows if row]
    width, count = next(iter(Counter(w for w in widths if w > 1).most_common(1)), (0, 0))
    return count if 2 * count > len(widths) or widths[:1] == [width] else 0


def _headerless(
    text: Text, rows: dict[str, list[list[str]]], dialect: Dialect, hint: HeaderHint
) -> Shape:
    width = len(hint.names)
    widths = {mark: _usual_width(records) for mark, records in rows.items()}
    mark = max(rows, key=lambda mark: sum(len(row) == width for row in rows[mark]))
    if hint.score(first := next(filter(None, rows[mark]))) and not has_data(first):
        raise PairscoreError(
            f"{text.name} begins with a header, {first}, which --columns would make data. "
            "Leave out --columns, or delete that line"
        )
    if width == 1 and not dialect.delimiter and widths["\t"] == 1:
        mark = _NO_DELIMITER
    elif (width == 1 or widths[mark] != width) and (found := max(widths.values())) != width:
        raise PairscoreError(
            f"{text.name}: --columns names {width} column(s), and most rows have {found}. "
            "Name them all, or see --delimiter"
        )
    return Shape(list(hint.names), mark, header_line=0, quotes=dialect.quotes)


def settle_quotes(text: Text, shape: Shape) -> Shape:
    """Decide whether a TSV's quotation marks wrap cells or are text. Programs write both."""
    edge, plain = rf"(?:^|{shape.mark})", rf'[^"{shape.mark}]'
    signs = {
        "opens": f'{edge}"',
        "doubled": rf'{edge}"{plain}*""(?:[^"]|"")*"(?:$|{shape.mark})|{edge}""(?:$|{shape.mark})',
        "single": f'{plain}"{plain}',
    }
    found: dict[str, int] = {}  # the first line with each sign
    for lines in text.blocks(shape.body_line):
        for sign in signs.keys() - found if '"' in lines.text else ():
            if len(numbers := lines.frame().filter(_TEXT.str.contains(signs[sign]))["line"]):
                found[sign] = numbers[0]
    if "opens" not in found or ("doubled" in found) != ("single" in found):
        return shape if "doubled" in found else replace(shape, quotes="literal")
    raise PairscoreError(
        f"{text.name}, line {found['opens']}: the quotation marks may wrap the cell or belong "
        "to the sentence. Add --quotes csv to remove them, or --quotes literal to score them"
    )


def delimited_blocks(text: Text, shape: Shape) -> Iterator[Block]:
    """Yield at least one block, so that a header alone gives its columns."""
    if not text.exact:
        check_width(sum(bool(title.strip()) for title in shape.header), text.name)
    waiting = pl.DataFrame(schema={"text": pl.String, "line": pl.Int64})
    longest = 32 * MAX_ROW if text.exact else MAX_ROW
    any_block = False
    for lines in chain(text.blocks(shape.body_line), [None]):
        fresh = lines.frame() if lines else waiting.clear()
        if shape.padded:
            fresh = fresh.select(_TEXT.str.replace_all(_padding(shape), "$1$2"), "line")
        records, waiting = _records(pl.concat([waiting, fresh]), shape, longest if lines else -1)
        records = _fitted(_without_blanks(records, shape, text.exact), shape)
        if records.height or not (lines or any_block):
            any_block = True
            for rows in block_slices(records.height, len(shape.header)):
                yield _block(records[rows], shape, text)


def _padding(shape: Shape) -> str:
    return f'("{_INSIDE}")|({shape.mark}) +'


def _records(lines: pl.DataFrame, shape: Shape, room: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Join the lines of each quoted cell, and mark in `stray` the lines whose marks make no cell.

    Also return the lines of a cell that is still open, if they have at most `room` characters.
    """
    text, cell, mark = lines["text"], shape.cell, shape.mark
    unfinished = (~text.str.contains(f"^{cell}(?:{mark}{cell})*$")).arg_true()
    if not len(unfinished):
        return lines.with_columns(stray=False), lines.clear()
    opens = text.str.contains(f'^(?:{cell}{mark})*"{_INSIDE}$').to_numpy()
    closes = text.str.contains(f'^{_INSIDE}"(?:{mark}{cell})*$').to_numpy()
    stays_open = text.str.contains(f'^{_INSIDE}(?:"(?:{mark}{cell})*{mark}"{_INSIDE})?$')
    stops = np.append((~stays_open).arg_true(), len(text))
    # A comma before a space is prose, and divides no cells.
    dividers = text.str.count_matches(mark)
    if shape.delimiter in ",;":
        dividers -= text.str.count_matches(f"{mark} ")
    is_row = (dividers >= len(shape.header) - 1).to_numpy() & (shape.quotes != "csv")
    characters_left = text.str.len_chars().cum_sum(reverse=True).to_numpy()

    begins, stray, end = np.ones(len(text), bool), np.zeros(len(text), bool), len(text)
    for start in unfinished:
        if not begins[start]:
            continue
        stop = stops[np.searchsorted(stops, start, "right")]
        if opens[start] and stop == len(text) and characters_left[start] <= room:
            end = start
            break
        if not (opens[start] and stop < len(text) and closes[stop]):
            stray[start] = True
        elif is_row[start] and is_row[stop]:
            stray[start] = stray[stop] = True
        else:
            begins[start + 1 : stop + 1] = False
    marked = lines.with_columns(stray=stray, record=begins.cumsum())[:end]
    grouped = marked.group_by("record", maintain_order=True)
    return grouped.agg(_TEXT.str.join("\n"), pl.first("line", "stray")).drop("record"), lines[end:]


def _without_blanks(records: pl.DataFrame, shape: Shape, exact: bool) -> pl.DataFrame:
    wide = len(shape.header) > 1
    if exact:
        return records.filter(_TEXT != "") if wide else records
    blank = r'(?:\s*|"\s*")' if wide and shape.quotes != "literal" else r"\s*"
    return records.filter(~_TEXT.str.contains(f"^{blank}(?:{shape.mark}{blank})*$"))


def _fitted(records: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    """Give each record the header's number of cells, and a `fault` if it was malformed."""
    delimiter, width = shape.delimiter, len(shape.header)
    if records["stray"].any():
        quoted = '"' + pl.element().str.replace_all('"', '""') + '"'
        as_text = _TEXT.str.split(delimiter).list.eval(quoted).list.join(delimiter)
        records = records.with_columns(text=pl.when("stray").then(as_text).otherwise(_TEXT))
    pattern, count = shape.mark + shape.cell, pl.col("count")
    records = records.with_columns(count=(delimiter + _TEXT).str.count_matches(pattern))
    text, ragged = _TEXT, pl.lit(False)
    if (records["count"] != width).any():
        cells = (delimiter + _TEXT + delimiter * (width - 1)).str.extract_all(pattern)
        text = cells.list.head(width).list.join("").str.slice(1)
        needed = max(place for place, title in enumerate([".", *shape.header]) if title.strip())
        spare = cells.list.slice(width).list.join("").str.contains(rf'[^\s"{shape.mark}]')
        # A spare empty field in one row may be the last column, moved by a sentence's comma.
        moved = (count > max(width, shape.fields)) & (delimiter in ",;")
        ragged = (count < needed) | spare | moved
    fault = (
        pl.when("stray")
        .then(pl.lit("unbalanced quotation marks: see --quotes"))
        .when(ragged)
        .then(pl.format(f"malformed row: {{}} fields where the header has {width}", count))
    )
    return records.select("line", text=text, fault=fault)


def _block(records: pl.DataFrame, shape: Shape, text: Text) -> Block:
    columns = _parse(records["text"], shape, text)
    if text.exact:
        frame = pl.DataFrame(dict(zip(shape.header, columns, strict=True)))
        return Block(frame, records["line"], records["fault"])
    kept = pl.repeat(len(columns) == 1, records.height, eager=True)
    for column, title in zip(columns, shape.header, strict=True):  # drop a repeated header
        if not kept.all():
            kept |= column.fill_null("").str.strip_chars() != title.strip()
    frame = titled(shape.header, [column.filter(kept) for column in columns], text.name)
    return Block(frame, records["line"].filter(kept), records["fault"].filter(kept))


def _parse(records: pl.Series, shape: Shape, text: Text) -> list[pl.Series]:
    """Split well-formed records into columns. Only in a result does `""` differ from null."""
    import pyarrow as pa
    import pyarrow.csv

    names = list(map(str, range(len(shape.header))))
    mark = shape.delimiter if shape.delimiter.isascii() else _NO_DELIMITER  # pyarrow takes a byte
    # After a first line, a byte-order mark that begins the first cell is not removed.
    joined = "-\n" + (records + "\n").str.join("").item()
    data = joined.replace(shape.delimiter, mark).encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, skip_rows=1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=mark,
                quote_char=shape.quotes != "literal" and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not text.exact,
            ),
        )
    except pa.ArrowInvalid as error:
        raise PairscoreError(f"{text.name} is not a readable table: {error}") from error
    columns = pl.DataFrame(table).get_columns()
    if mark != shape.delimiter:
        return [column.str.replace_all(mark, shape.delimiter, literal=True) for column in columns]
    return columns
