"""Whether quotation marks wrap cells or are text. Tab-separated files are written both ways."""

from collections import Counter
from dataclasses import dataclass, field, replace

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK
from pairscore.io.delimited import Records, read_records
from pairscore.io.shape import Shape
from pairscore.io.text import Text
from pairscore.settings import Dialect


@dataclass
class _Evidence:
    uses: Counter[str] = field(default_factory=Counter)  # cells by how they use marks and commas
    first_line: int = 0  # that has a mark
    rows: int = 0

    def add(self, records: Records, shape: Shape) -> None:
        self.rows += len(records.rows)
        for number, row in zip(records.lines, records.rows, strict=True):
            line = records.raw[number - records.first]
            if '"' not in line:
                self.uses["bare comma"] += "," in line
                continue
            self.first_line = self.first_line or number
            written = line.split(shape.delimiter)
            if number in records.faults:
                self.uses["unbalanced"] += len(written) == len(shape.header)
            elif len(written) != len(row):
                self.uses["escaped"] += 1
            else:
                self.uses.update(map(_use_of_marks, written, row))


def settle_quotes(text: Text, shape: Shape, dialect: Dialect, tabbed: bool) -> Shape:
    """`tabbed` says that the file's name leaves the question open, as `.csv` does not."""
    if dialect.quotes or not (tabbed or shape.delimiter == "\t"):
        return replace(shape, literal=dialect.quotes == "literal", trusted=dialect.quotes == "csv")
    with text.stream() as stream:
        if not any('"' in block for block in iter(lambda: stream.read(BLOCK), "")):
            return shape
    if shape.header_line and text.head[shape.body_line - 2].rstrip().endswith('"'):
        return shape
    evidence = _Evidence()
    for records in read_records(text, shape):
        evidence.add(records, shape)
    uses = evidence.uses
    if uses["escaped"] > 10 * uses["unbalanced"]:
        return shape
    if uses["unbalanced"] > 10 * uses["escaped"]:
        return replace(shape, literal=True)
    if not uses["escaped"]:
        # Writers that quote do so for a reason: an inner mark, or (Excel) a comma; or always.
        excel = uses["wrapped comma"] and not uses["wrapped"] and not uses["bare comma"]
        always = uses["wrapped comma"] + uses["wrapped"] >= evidence.rows
        if uses["bare mark"] or not (excel or always):
            return replace(shape, literal=True)
    raise PairscoreError(
        f"{text.name}, line {evidence.first_line}: the quotation marks may wrap the cell or belong "
        "to the sentence. Add --quotes csv to remove them, or --quotes literal to score them"
    )


def _use_of_marks(written: str, cell: str) -> str:
    if not written.lstrip(" ").startswith('"') or written == cell:
        return "bare mark" if '"' in cell else "bare comma" if "," in cell else "bare"
    if '"' in cell or "\n" in cell or not cell:
        return "escaped"
    return "wrapped comma" if "," in cell else "wrapped"
