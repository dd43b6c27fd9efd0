"""Tries a fast path: gives strings to compare it on, and a call that survives its failure."""

import logging
import random
from collections.abc import Callable, Sequence
from typing import TypeVar

log = logging.getLogger("pairscore")

Result = TypeVar("Result")
PLAIN = (
    "The owls weren't hunting, and I'LL say it's 12,345.67 (or so)!",
    "Kočka spí; naïve café. Ёж спит. 고양이가 잔다",
    "花子がガスの会社で猫を見た。",
    "a",
)
AWKWARD = (
    *("", " ", " a", "a ", "a  b   c", "a\tb\n\nc\r\n d \n", "a\xa0b\u3000c\u2009d\u200be"),
    *("a\0b\x04c\x1fd\x7fe\x85f", "a▁b Ġc", "1234567 ２０２４年 ½ x²", "DVD İß ſ'ſ 'S"),
    *(
        "e\u0301 か\u3099 a\u0301\u0323 \u212b \uf900 ᄀ\u1161",
        "ｶﾞｽ㍿…ﬁ（Ａ）！",
        "𩸽𩸽を鱧😀👩\u200d🔬",
    ),
    *("مرحبا بالعالم", "नमस्ते दुनिया", "แมวนอน", "...!?--  ##a @b /c\\d", "ーーーー aaaaaaa"),
)


def or_none(attempt: Callable[[], Result]) -> Result | None:
    """Run a fast path, and give None if it fails in any way."""
    try:
        return attempt()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        log.debug("A fast tokenizer is not used: %s", error)
        return None


def recombined(words: Sequence[str], count: int = 200) -> list[str]:
    """Make strings of a vocabulary's own words, some run together, to exercise its merges."""
    draw = random.Random(0)

    def one() -> str:
        return "".join(word + draw.choice(("", " ")) for word in draw.choices(words, k=6)).strip()

    return [one() for _ in range(count if words else 0)]
