"""Which encoding a text file is in. Unless it is UTF-8 or has a byte-order mark, chardet says."""

import codecs
import logging
import re

from pairscore.errors import PairscoreError
from pairscore.io.block import BLOCK
from pairscore.io.file import InputFile

_ENCODINGS = (
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "iso2022_jp"),
    # What spreadsheets save, in the West, Central Europe, Russia, Turkey, Japan, China and Korea.
    *("cp1252", "cp1250", "cp1251", "cp1254", "cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them begins with one of UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_ASCII_BASED = re.compile(rb"\0|\x1b\$")  # as in UTF-16, UTF-32 and ISO-2022
_LATIN = ("cp1252", "cp1250", "cp1254")  # these share many letters, and are easily confused
_HEAD_BYTES = 1 << 16
_SAMPLE_LINES = 2_000
_NO_LANGUAGE = 0.015  # chardet's confidence in a line of damaged bytes stays below this
_WORD_BEYOND_ASCII = re.compile(r'[^\s,;"]{0,12}[^\0-\x7f][^\s,;"]{0,12}')


def choose_encoding(file: InputFile, named: str | None) -> str:
    """The file's codec. Unicode outranks `--encoding`, which may be meant for another table."""
    codec = _check_encoding(named) if named else None
    start = file.start(4)
    for mark, marked in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return marked
    if codec is None:
        return _detect_encoding(file)
    if not codecs.lookup(codec).name.startswith("utf"):
        lines = _lines_beyond_ascii(file)
        if lines and _is_all_utf8(file):
            word = _telling_word(b"".join(lines), "utf-8")
            message = (
                f"it is valid UTF-8, which gives {word!r}, so it is not read as {named}. If that "
                "is wrong, save it again as UTF-8"
            )
            file.notice(logging.WARNING, message)
            return "utf-8"
    return codec


def _check_encoding(name: str) -> str:
    """The codec for a name that the user gave."""
    try:
        b"\0\0\0\0".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise PairscoreError(
            f"--encoding {name} is not a text encoding that Python knows"
        ) from None
    # Windows calls its own extension Shift_JIS, and only the extension has ① and ㈱.
    return "cp932" if codecs.lookup(name).name == "shift_jis" else name


def _detect_encoding(file: InputFile) -> str:
    """The file's codec, with a notice unless it is Unicode; or an error that names the flag."""
    if not (sample := _text_that_is_not_utf8(file)):
        return "utf-8"
    import chardet

    if int(chardet.__version__.partition(".")[0]) < 7:  # installing lm-eval holds it back
        raise PairscoreError(
            f"{file.name} is not UTF-8, and guessing its encoding needs chardet 7. Name the "
            "--encoding, such as cp932 or cp1252, or run `pip install --upgrade chardet`"
        )
    guess = chardet.detect(
        sample, include_encodings=_ENCODINGS, no_match_encoding=None, compat_names=False
    )
    if (codec := guess["encoding"]) is None:
        raise PairscoreError(
            f"{file.name} is not text in UTF-8 or another common encoding, nor a Parquet, Arrow "
            "or .xlsx file. If it is text, name its --encoding, such as cp932 or mac_roman"
        )
    if sample.count(b"\n") <= 1 and guess["confidence"] < _NO_LANGUAGE:
        return "utf-8"  # one damaged line, which gets a status
    if not codec.startswith("utf"):
        word = _telling_word(sample, codec)
        message = f"read as {codec}, which gives {word!r}. If that is wrong, name the --encoding"
        file.notice(logging.WARNING, message)
    return codec


def _telling_word(sample: bytes, codec: str) -> str:
    """A word that shows whether the codec is right. `café` reads the same in several."""

    def other_readings(word: str) -> int:
        written = word.encode(codec, "replace")
        return sum(written.decode(other, "replace") != word for other in _LATIN)

    words = _WORD_BEYOND_ASCII.findall(sample[:_HEAD_BYTES].decode(codec, "replace"))
    return max(words, key=lambda word: (other_readings(word), len(word)), default="")


def _text_that_is_not_utf8(file: InputFile) -> bytes:
    """What to show chardet. It is empty for UTF-8, even with a few damaged lines."""
    if _NOT_ASCII_BASED.search(head := file.start(_HEAD_BYTES)):
        return head
    lines = _lines_beyond_ascii(file)
    invalid = [line for line in lines if not _is_utf8(line)]
    if 2 * len(invalid) <= len(lines):
        return b""
    # chardet expects prose, and is misled by a label that is repeated down a column.
    return b"".join({line.translate(None, bytes(range(128))): line for line in invalid}.values())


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


def _is_all_utf8(file: InputFile) -> bool:
    with file.open() as stream:
        try:
            for _ in codecs.iterdecode(iter(lambda: stream.read(BLOCK), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return False
    return True


def _is_utf8(line: bytes) -> bool:
    try:
        codecs.utf_8_decode(line, "strict", False)  # a very long line may be cut in a character
    except UnicodeDecodeError:
        return False
    return True
