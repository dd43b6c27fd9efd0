"""Which encoding a text file is in, judged from all of it.

General detectors always name something, and often the wrong thing for a short file. A wrong guess
here would score garbage without a sign, so only a few encodings are recognised, each on evidence.
"""

import codecs
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from pairscore.errors import PairscoreError
from pairscore.io.chunk import BLOCK

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1e]")
_KANA = re.compile("[ぁ-ゖァ-ヺ]")
# What Western text does not have: rare signs, four accented letters in a row, a capital or a sign
# inside a word. Other code pages read as Windows-1252 are full of these.
_NOT_WESTERN = re.compile(
    "[ƒ‚†‡ˆ‰˜¤¥¦¨¬¯¸¹ÿþÞÐ]|[À-ÿ]{4}|[a-z][À-ÖØ-ÝŒŠŽŸ]|[A-Za-z][¡-£§©®°-³µ¶¼-¿×÷™•€][A-Za-z]"
)
_SAMPLE_LINES = 4_000
_log = logging.getLogger("pairscore")


@dataclass
class _Census:
    lines: int = 0
    utf8: int = 0  # lines beyond ASCII that are valid UTF-8, in blocks that have invalid ones too
    invalid: int = 0
    first_invalid: int = 0
    sample: list[bytes] = field(default_factory=list)  # invalid lines from all over the file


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


def detect_encoding(stream: IO[bytes], name: str) -> str:
    """The codec of the stream, or an error that names `--encoding`."""
    head = stream.read(1 << 16)
    for mark, codec in _MARKS:
        if head.startswith(mark):
            return codec
    if wide := _unmarked_utf16(head):
        return wide
    if len(_CONTROL.findall(head.decode("latin-1").replace("\0", ""))) > 2 + len(head) // 50:
        raise PairscoreError(f"{name} is not text, nor a Parquet, Arrow or .xlsx file")
    if head.isascii() and b"\x1b$B" in head:
        return "iso2022_jp"
    stream.seek(0)
    census = _take_census(stream)
    if census.invalid <= census.utf8:
        return "utf-8"  # any invalid lines are damage, and each gets a status
    if legacy := _legacy(census.sample):
        _log.info("%s: read as %s; --encoding overrides that", name, legacy)
        return legacy
    if census.invalid * 20 <= census.lines:
        return "utf-8"
    raise PairscoreError(
        f"{name}, line {census.first_invalid}: this is not UTF-8, and the text does not show which "
        "encoding it is. Name it with --encoding, such as cp932, euc_jp, cp1252, gbk or cp949"
    )


def _unmarked_utf16(head: bytes) -> str | None:
    if b"\0" not in head:
        return None
    narrow = head.decode("utf-8", "replace").replace("\0", "")
    if (
        head.count(0) * 4 < len(head)
        and "\ufffd" not in narrow[:-1]
        and not _CONTROL.search(narrow)
    ):
        return None  # UTF-8 with a stray NUL
    texts = {codec: head.decode(codec, "replace")[:-2] for codec in ("utf-16-le", "utf-16-be")}
    best = max(texts, key=lambda codec: len(texts[codec].encode("ascii", "ignore")))
    return None if "\ufffd" in texts[best] or _CONTROL.search(texts[best]) else best


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    while block := stream.read(BLOCK):
        yield block + stream.readline(BLOCK)


def _take_census(stream: IO[bytes]) -> _Census:
    census = _Census()
    for block in _blocks(stream):
        if block.isascii() or _decodes(block, "utf-8"):
            count = block.count(b"\n")
            census.lines += count
            census.utf8 += 0 if block.isascii() else count
            continue
        invalid = []
        for line in block.splitlines():
            census.lines += 1
            if line.isascii():
                continue
            if _decodes(line, "utf-8"):
                census.utf8 += 1
            else:
                invalid.append(line)
                census.first_invalid = census.first_invalid or census.lines
        census.invalid += len(invalid)
        census.sample += [line for line in invalid[:200] if len(line) < 20_000] or invalid[:1]
        if len(census.sample) > _SAMPLE_LINES:
            del census.sample[::2]
    return census


def _decodes(data: bytes, codec: str) -> bool:
    try:
        data.decode(codec)
    except UnicodeDecodeError:
        return False
    return True


def _legacy(sample: list[bytes]) -> str | None:
    def readable(codec: str) -> list[str]:
        return [line.decode(codec) for line in sample if _decodes(line, codec)]

    enough = 0.9 * len(sample)
    # Chinese and Korean often decode as Japanese too, but never to kana.
    for codec in (max(("euc_jp", "euc_jis_2004"), key=lambda c: len(readable(c))), "cp932"):
        lines = readable(codec)
        text = "".join(lines)
        beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
        if len(lines) >= enough and len(_KANA.findall(text)) * 10 >= beyond_ascii:
            return codec
    western = [line for line in readable("cp1252") if not _NOT_WESTERN.search(line)]
    text = "".join(western)
    mostly_ascii = len(text.encode("ascii", "ignore")) >= 0.6 * len(text)
    return "cp1252" if len(western) >= enough and mostly_ascii else None
