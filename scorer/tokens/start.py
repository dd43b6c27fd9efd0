"""Decides which token goes in front of plain text."""

import re
from collections.abc import Iterable

from pairscore.tokens.chat import ChatTemplate

# What vocabularies call the token between documents, most telling first.
SEPARATOR_NAMES = ("<|endoftext|>", "<|begin_of_text|>", "<|end_of_text|>", "<bos>", "<s>", "</s>")
_DOCUMENT_MARKER = re.compile(r"of.?(text|sentence|document)|\b[be]os(\b|_)|^</?s>$", re.IGNORECASE)
_TURN_MARKER = re.compile(
    r"im_(start|end)|turn|\|eo[tm](_id)?\||header|user|assistant|system|\[/?INST]|<\|(start|end)\|>",
    re.IGNORECASE,
)


def is_turn_marker(piece: str, template: ChatTemplate | None) -> bool:
    """Tell whether the token is named as one, or a template writes it under a neutral name."""
    if _TURN_MARKER.search(piece):
        return True
    if template is None or _DOCUMENT_MARKER.search(piece):
        return False
    names = [name for name, token in template.special_tokens.items() if token == piece]
    return any(written in template.source for written in (piece, *names))


def start_token(
    prepended: str | None, named: Iterable[str | None], template: ChatTemplate | None
) -> str | None:
    """Take what the tokenizer prepends, else the first token `named`, but no turn marker."""
    if prepended is not None and not is_turn_marker(prepended, None):
        return prepended
    return next((piece for piece in named if piece and not is_turn_marker(piece, template)), None)
