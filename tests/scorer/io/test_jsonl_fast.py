"""The fast path gives the careful reader's result, on clean blocks and by declining the others."""

import json
import random
import struct

import pytest

from pairscore import PairscoreError
from pairscore.io import jsonl, text
from pairscore.io.read import open_input
from pairscore.settings import Dialect, Layout
from pairscore.stimuli.headers import header_hint


def blocks(path, dialect):
    """Each row with its line, its fault and its types; or the refusal."""
    try:
        with open_input(path, dialect, header_hint(Layout())) as source:
            return [
                (
                    block.frame.schema,
                    repr(block.frame.rows()),
                    list(block.lines),
                    list(block.faults),
                )
                for block in source.blocks()
            ]
    except PairscoreError as error:
        return str(error)


@pytest.fixture
def fast_blocks(monkeypatch, tmp_path):
    """Compare both ways of reading some content, and count the blocks that took the fast path."""
    taken = []

    def counted(function):
        return lambda *args: taken.append(result := function(*args)) or result

    monkeypatch.setattr(jsonl, "_fast_frame", counted(jsonl._fast_frame))
    monkeypatch.setattr("pairscore.io.jsonl._SAMPLE_LINES", 2)
    monkeypatch.setattr(text, "BLOCK", 150)

    def compare(name, content, dialect):
        (path := tmp_path / name).write_bytes(content.encode())
        monkeypatch.setattr(jsonl, "_SMALLEST_FAST", 1 << 30)
        careful = blocks(path, dialect)
        monkeypatch.setattr(jsonl, "_SMALLEST_FAST", 0)
        assert blocks(path, dialect) == careful, content
        return sum(result is not None for result in taken)

    return compare


def a_float(draw):
    return repr(draw.choice([draw.random(), 1e-7 * draw.random(), 2.0, -0.0, 1e22, 3]))


VALUES = [
    lambda draw: json.dumps(draw.choice(["a", "", "猫😀", '"\\/\n\0', "2020-01-01", "\u2028"])),
    lambda draw: json.dumps(draw.choice(["猫😀", "1", "\x7f\ufeff"]), ensure_ascii=False),
    lambda draw: str(draw.choice([0, -1, 2**53 + 1, 10**18 - 1])),
    a_float,
    lambda draw: f"{struct.unpack('f', draw.randbytes(3) + b'=')[0]:.20f}",
    lambda draw: draw.choice(["true", "false"]),
    lambda draw: json.dumps(draw.choices(["a", "", "]"], k=draw.randrange(3))),
    lambda draw: "null",
]
ODD_VALUES = [
    *("NaN", "-0", "01", "1.", "1e999", str(2**63), str(2**53 + 1), "1.5", "true", '"1"', "{}"),
    *(r'"\ud83d"', r'"\ude00"', r'"\x"', '"\t"', "[1]", "[null]", '"', '1,"text":2', "1}\n{", ""),
]


def test_json_lines(fast_blocks, files=50):
    for seed in range(files):
        draw = random.Random(seed)
        keys = draw.sample(['"text"', '"a.b"', '"猫"', r'"\u72ac"', '"n"'], draw.randint(1, 3))
        makers = draw.choices(VALUES, k=len(keys))
        rows = [[draw.choice([make(draw)] * 5 + ["null"]) for make in makers] for _ in range(24)]
        for _ in range(draw.randrange(3)):
            draw.choice(rows)[draw.randrange(len(keys))] = draw.choice(ODD_VALUES)
        space = draw.choice(["", " "])
        pairs = [
            [f"{key}:{space}{value}" for key, value in zip(keys, row, strict=True)] for row in rows
        ]
        lines = ["{" + f",{space}".join(row) + "}" for row in pairs]
        if draw.random() < 0.3:
            lines.insert(draw.randrange(24), draw.choice(["", '{"late": 1}', "{}", lines[0] * 2]))
        taken = fast_blocks("in.jsonl", "\n".join(lines), Dialect())
    assert taken > files
