"""Which encoding a text file is in: UTF-8 if its lines are, and else what chardet says."""

import codecs
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK
from pairscore.io.file import InputFile

# What spreadsheets save, in the West, Central Europe, Russia, Turkey, Japan, China and Korea.
_LEGACY = ("cp1252", "cp1250", "cp1251", "cp1254", "cp932", "euc_jp", "gb18030", "big5", "cp949")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# These cannot be judged line by line. They show in NUL bytes, or in an escape.
_WHOLE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "iso2022_jp")
_SIGN_OF_WHOLE = re.compile(rb"\0|\x1b\$")
_HEAD_BYTES = 1 << 16
_SAMPLE_LINES = 2_000
# To chardet, a lone ï or à in Western text looks a little more like Czech or Russian.
_WEIGHTS = {"cp1250": 0.5, "cp1251": 0.5}
# Nearly any bytes are text in these, and below this confidence they are no language.
_WEAK = dict.fromkeys(("cp1250", "cp1251", "cp1254"), 0.03)
_BETWEEN_CELLS = re.compile(rb'[\t\r\n,;"]+')  # no part of a character in any of the encodings
_ASCII = bytes(range(128))
_WORD_BEYOND_ASCII = re.compile(r'[^\s,;"]{0,12}[^\0-\x7f][^\s,;"]{0,12}')


class _Guess(NamedTuple):
    codec: str | None
    confidence: float


def check_encoding(name: str) -> str:
    """The codec for a name that the user gave."""
    try:
        b"\0\0\0\0".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise PairscoreError(
            f"--encoding {name} is not a text encoding that Python knows"
        ) from None
    # Windows calls its own extension Shift_JIS, and only the extension has ① and ㈱.
    return "cp932" if codecs.lookup(name).name == "shift_jis" else name


def detect_encoding(file: InputFile) -> str:
    """The file's codec, with a notice unless it is Unicode; or an error that names the flag."""
    head = file.start(_HEAD_BYTES)
    if marked := next(filter(head.startswith, _MARKS), None):
        return _MARKS[marked]
    if _SIGN_OF_WHOLE.search(head) and (codec := _guess(head, _WHOLE, file.name).codec):
        return _announced(codec, head, file)

    lines = _lines_beyond_ascii(file)
    foreign = [line for line in lines if not _is_utf8(line)]
    if 2 * len(foreign) <= len(lines):
        return "utf-8"  # any other lines are damaged, and each gets a status
    sample = _distinct_cells(foreign)
    codec, confidence = _guess(sample, _LEGACY, file.name)
    if codec is None:
        raise PairscoreError(
            f"{file.name} is not text in UTF-8 or another common encoding, nor a Parquet, Arrow "
            "or .xlsx file. If it is text, name its --encoding, such as cp932 or mac_roman"
        )
    if len(foreign) == 1 and confidence < _WEAK.get(codec, 0):
        return "utf-8"  # likewise: one line that reads like no language
    return _announced(codec, sample, file)


def _guess(sample: bytes, among: Sequence[str], name: str) -> _Guess:
    import chardet

    if int(chardet.__version__.partition(".")[0]) < 7:  # installing lm-eval holds it back
        raise PairscoreError(
            f"{name} is not plain UTF-8, and chardet {chardet.__version__} often guesses wrongly. "
            "Name the --encoding, such as cp932 or cp1252, or run `pip install --upgrade chardet`"
        )
    found = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=among,
        no_match_encoding=None,
        compat_names=False,
    )
    guesses = (_Guess(each["encoding"], each["confidence"]) for each in found)
    return max(guesses, key=lambda guess: guess.confidence * _WEIGHTS.get(guess.codec or "", 1))


def _announced(codec: str, sample: bytes, file: InputFile) -> str:
    if not codec.startswith("utf"):
        words = _WORD_BEYOND_ASCII.findall(sample[:_HEAD_BYTES].decode(codec, "replace"))
        word = max(words[:20], key=len, default="")
        message = f"read as {codec}, which gives {word!r}. If that is wrong, name the --encoding"
        file.notice(logging.WARNING, message)
    return codec


def _lines_beyond_ascii(file: InputFile) -> list[bytes]:
    """The first such lines, wherever they are."""
    lines: list[bytes] = []
    size = 0
    with file.open() as stream:
        while len(lines) < _SAMPLE_LINES and size < BLOCK and (block := stream.read(BLOCK)):
            block += stream.readline(BLOCK)
            if not block.isascii():
                found = [line for line in block.splitlines(keepends=True) if not line.isascii()]
                lines += found
                size += sum(map(len, found))
    return lines[:_SAMPLE_LINES]


def _distinct_cells(lines: list[bytes]) -> bytes:
    """chardet expects prose, and is misled by columns of ASCII and by a repeated label."""
    cells = _BETWEEN_CELLS.split(b"".join(lines))
    distinct = {cell.translate(None, _ASCII): cell for cell in cells if not cell.isascii()}
    return b"\n".join(distinct.values()) + b"\n"


def _is_utf8(line: bytes) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", False)  # a very long line may be cut in a character
    except UnicodeDecodeError:
        return False
    return True
