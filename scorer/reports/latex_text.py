"""Plain text as LaTeX that prints it, how wide it prints, and which engine can print it."""

import re
import unicodedata


def _greek(letter: str) -> str:
    """The command for a Greek letter, which is its Unicode name but for two spellings."""
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return "varsigma" if letter == "ς" else name.capitalize() if letter.isupper() else name


def _named(characters: str, names: str) -> dict[str, str]:
    return dict(zip(characters, names.split(), strict=True))


_MATHS = {
    **{letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωςΓΔΘΛΞΠΣΥΦΨΩ"},
    **_named("×±≠≤≥≈·∅∞∈∼√′", "times pm neq leq geq approx cdot emptyset infty in sim surd prime"),
    **_named("→←↔⇒", "rightarrow leftarrow leftrightarrow Rightarrow"),
}
# LaTeX's default font encoding lacks these. T1 has them, and needs no package.
_T1_SYMBOLS = {
    **_named("«»‹›", "guillemotleft guillemotright guilsinglleft guilsinglright"),
    **_named("„‚ðÐþÞđĐŋŊ", "quotedblbase quotesinglbase dh DH th TH dj DJ ng NG"),
}
# luatexja would set these as wide as a kanji.
_QUOTES = _named("“”‘’", "textquotedblleft textquotedblright textquoteleft textquoteright")
_COMMANDS = {
    **{character: rf"\{name}{{}}" for character, name in _QUOTES.items()},
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: rf"$\{name}$" for character, name in _MATHS.items()},
    **{character: rf"\UseTextSymbol{{T1}}{{\{name}}}" for character, name in _T1_SYMBOLS.items()},
    **{
        letter: rf"\UseTextAccent{{T1}}{{\k}}{{{unicodedata.normalize('NFD', letter)[0]}}}"
        for letter in "ąĄęĘįĮųŲ"
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # only the typewriter font has a straight quote in every encoding
    "−": "$-$",
    "▁": r"\textvisiblespace{}",  # SentencePiece's mark for a space
    "\N{NO-BREAK SPACE}": "~",
    # After a row's closing \\, LaTeX would read these as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_TRANSLATION = str.maketrans(_COMMANDS)
_LIGATURE = re.compile(r"([-',])(?=\1)")  # -- would print as a dash, and '' as a quote
# What pdfLaTeX prints as it is: Latin-1, most of Latin Extended-A, and common punctuation.
_KNOWN_TO_PDFLATEX = re.compile("[ -~¡-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žȘ-ț–—†‡•…‰€™]")
_JAPANESE = re.compile("[\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef]")

# Upper bounds, in ems, on the widths of Computer Modern and Latin Modern at 10 points.
_WIDTHS = {
    character: ems
    for ems, characters in (
        (0.28, "il.,:;!'[]|"),
        (0.34, "fj- \N{NO-BREAK SPACE}"),
        (0.40, "rstI()"),
        (0.45, "cez"),
        (0.50, "0123456789agoä/?*–"),
        (0.56, 'bdhknpquvxyJS"“”'),
        (0.79, "wABCDEFGHKLNOPQRTUVXYZ+−=<>_&@"),
    )
    for character in characters
}
_WIDEST = 1.03  # W; a kanji is 1


def escape(text: str) -> str:
    """LaTeX that prints one line of text as it is."""
    return _LIGATURE.sub(r"\1\\mbox{}", text.translate(_TRANSLATION))


def width_in_ems(text: str) -> float:
    """An upper bound on the printed width."""
    return sum(_WIDTHS.get(character, _WIDEST) for character in text)


def engine_needed(text: str) -> str | None:
    """What to compile the text with, if pdfLaTeX cannot print it."""
    unknown = [c for c in dict.fromkeys(_KNOWN_TO_PDFLATEX.sub("", text)) if c not in _COMMANDS]
    others = [character for character in unknown if not _JAPANESE.match(character)]
    needs = [r"\usepackage{luatexja}, for its Japanese"] if len(others) < len(unknown) else []
    if others:
        needs.append(rf"\usepackage{{fontspec}} and a font that has {' '.join(others[:8])}")
    return f"LuaLaTeX with {', and '.join(needs)}" if needs else None
