"""Makes what stands before each text: its context and a separator, or a chat template's prompt."""

import json

import polars as pl

from pairscore.engine.rules import Rules
from pairscore.settings import Request
from pairscore.stimuli.join import separators
from pairscore.tokens.chat import ChatTemplate, TemplateRefusal, begun_reply


def with_prompts(rows: pl.DataFrame, request: Request, rules: Rules) -> pl.DataFrame:
    """Add `_prompt`, which is only read, and `_gap`, the whitespace that is scored with the text.

    A word's leading space belongs to the word, and so does a separator's trailing whitespace.
    """
    if request.chat:
        assert rules.tokenizer.chat_template is not None
        return _with_chat_prompts(rows, rules.tokenizer.chat_template, request, rules.separator)
    context = rows["_context"].fill_null("")
    separator = separators(context, rows["_body"], rules.separator)
    if request.leading_space:
        separator = separator.set(context == "", " ")
    if rules.separator is None:  # then it is a space or nothing
        return rows.with_columns(_prompt=context, _gap=separator)
    solid = separator.str.strip_chars_end()
    return rows.with_columns(_prompt=context + solid, _gap=separator.str.strip_prefix(solid))


def _with_chat_prompts(
    rows: pl.DataFrame, template: ChatTemplate, request: Request, separator: str | None
) -> pl.DataFrame:
    """Run the template once for each distinct conversation, since it is a Python program."""
    arguments = request.chat_arguments

    def render(messages: str | None, context: str) -> tuple[str, str, str | None]:
        turns = json.loads(messages) if messages else [{"role": "user", "content": context}]
        try:
            return template.prompt(turns, arguments), begun_reply(turns), None
        except TemplateRefusal as error:
            return "", "", f"the chat template refuses its messages: {error}"

    keys = ["_messages", "_context"]
    conversations = rows.select(keys).unique()
    rendered = pl.DataFrame(
        [render(*conversation) for conversation in conversations.iter_rows()],
        schema={"whole": pl.String, "begun": pl.String, "refusal": pl.String},
        orient="row",
    )
    rows = rows.join(conversations.hstack(rendered), keys, nulls_equal=True, maintain_order="left")
    whole = rows["whole"] + separators(rows["begun"], rows["_body"], separator)
    prompt = whole.str.strip_chars_end(" ")
    return rows.with_columns(
        _prompt=prompt,
        _gap=whole.str.strip_prefix(prompt).set(rows["_body"] == "", ""),
        _status=pl.coalesce("_status", "refusal"),
    ).drop("whole", "begun", "refusal")
