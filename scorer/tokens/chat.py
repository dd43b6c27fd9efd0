"""Turns a conversation into the text before the reply, by a model's chat template."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

Messages = list[dict[str, str]]

_REPLY = "\ue000reply\ue000"  # private-use characters, so that no message holds it
# Some templates write today's date, and scores must not depend on the day. transformers passes no
# function to a template, so this macro hides its `strftime_now`.
_FIELDS = "".join(f"|replace('%{c}', '{datetime(2024, 7, 26):%{c}}')" for c in "aAbBdHmMSyY")
_FIXED_DATE = "{% macro strftime_now(f) %}{{ f|replace('%-', '%')" + _FIELDS + " }}{% endmacro %}\n"


class TemplateRefusal(Exception):
    """The template does not take this conversation."""


def begun_reply(messages: Messages) -> str:
    """Give what the assistant has written so far, if the last message is its own."""
    return messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""


@dataclass(frozen=True)
class ChatTemplate:
    source: str  # in Jinja
    special_tokens: dict[str, str]  # by the names that templates use, such as `eos_token`

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.source.encode()).hexdigest()[:32]}"

    def reads(self, argument: str) -> bool:
        return re.search(rf"\b{re.escape(argument)}\b", self.source) is not None

    def prompt(self, messages: Messages, arguments: Mapping[str, Any] | None = None) -> str:
        """Render all that the template writes before the rest of the assistant's reply.

        That can be more than its generation prompt, such as a space or an empty thinking block.
        A reply that the last message has begun is continued.
        """
        from transformers.utils.chat_template_utils import render_jinja_template

        *earlier, last = messages
        if last["role"] != "assistant":
            earlier, last = messages, {"role": "assistant", "content": ""}
        conversation = [*earlier, last | {"content": last["content"] + _REPLY}]
        try:
            rendered, _ = render_jinja_template(
                conversations=[conversation],
                chat_template=_FIXED_DATE + self.source,
                **{**self.special_tokens, **(arguments or {})},
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise TemplateRefusal(str(error)) from error
        prompt, reply, _ = rendered[0].rpartition(_REPLY)
        if not reply:
            raise TemplateRefusal("it does not write the reply")
        return str(prompt)
