"""`--chat`, against transformers' own `apply_chat_template`."""

import json

import polars as pl
import pytest
from sentencepiece import SentencePieceProcessor

from pairscore import PairscoreError, Scorer
from pairscore.engine.engine import Engine
from pairscore.settings import ModelSettings, Request
from pairscore.tokens.chat import ChatTemplate
from tests.scorer.stimuli.reading import stimuli
from tests.tiny import Reference, byte_tokenizer, save_model
from tests.tiny_japanese import piece_model, save_gpt2

CHATML = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "<|im_start|>{{ m.role + '\\n' + m.content }}<|im_end|>"
    "{% if enable_thinking is false and m.role == 'user' %}/no_think{% endif %}{% endfor %}"
)
# As Llama 2's: it writes the start token, and a space before the reply.
INST = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
QUESTION = {"role": "user", "content": "Do owls hunt at night?"}
DIALOGUE = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}, QUESTION]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    def save(template):
        tokenizer = byte_tokenizer("<s> $A")
        tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
        tokenizer.chat_template = template
        return save_model("gpt2", tmp_path_factory.mktemp("chat"), tokenizer)

    return {CHATML: save(CHATML), INST: save(INST)}


@pytest.fixture(scope="module")
def scorer(folders):
    return Scorer(folders[CHATML])


@pytest.mark.parametrize(("template", "space"), [(CHATML, ""), (INST, " ")], ids=["ChatML", "INST"])
def test_the_reply_alone_is_scored(folders, template, space):
    scorer, reference = Scorer(folders[template]), Reference(folders[template])

    def right(messages, reply):
        turns = [*messages, {"role": "assistant", "content": reply}]
        ids = reference.tokenizer.apply_chat_template(turns, return_dict=False)
        return sum(reference.token_scores(ids[:-1])[-len(reference.ids(space + reply)) :])

    replies = ["the cat sleeps", "No."]
    for context, messages in ((DIALOGUE, DIALOGUE), (QUESTION["content"], [QUESTION])):
        found = scorer.score([{"context": context, "text": text} for text in replies], chat=True)
        assert found["logprob"].to_list() == pytest.approx(
            [right(messages, reply) for reply in replies], abs=1e-4
        )
        assert not found["crosses_boundary"].any()
    record = scorer.provenance
    assert record["start_token"] == ("<s>" if template == INST else None)
    assert record["chat_template"].startswith("sha256:")


def test_shared_turns_pass_through_the_model_once(folders):
    table = pl.DataFrame([{"context": DIALOGUE, "text": text} for text in "wxyz"])
    batch = Engine(ModelSettings(folders[CHATML])).prepare(stimuli(table), Request(chat=True))
    assert batch.n_forward == batch.n_tokens // 4 - 1


@pytest.mark.parametrize("begun", ["Yes, and", "Yes, and "])
def test_a_begun_reply_is_continued(folders, scorer, begun):
    reference, turns = (
        Reference(folders[CHATML]),
        [QUESTION, {"role": "assistant", "content": begun}],
    )
    prompt = reference.tokenizer.apply_chat_template(
        turns, tokenize=False, continue_final_message=True
    )
    found = scorer.score([{"context": turns, "text": "the cat"}], chat=True)
    right = reference.token_scores(reference.ids(prompt.rstrip() + " the cat"))[-2:]
    assert found["logprob"].item() == pytest.approx(sum(right), abs=1e-4)


def test_arguments_reach_the_template_or_are_refused(folders, scorer):
    reference, table = Reference(folders[CHATML]), [{"context": QUESTION["content"], "text": "x"}]
    turns = [QUESTION, {"role": "assistant", "content": "x"}]
    ids = reference.tokenizer.apply_chat_template(turns, return_dict=False, enable_thinking=False)
    found = scorer.score(table, chat=True, chat_arg="enable_thinking=false")["logprob"].item()
    assert found == pytest.approx(reference.token_scores(ids)[-2], abs=1e-4)
    assert found != pytest.approx(scorer.score(table, chat=True)["logprob"].item(), abs=1e-3)
    with pytest.raises(PairscoreError, match="has no argument 'enable_think'"):
        scorer.score(table, chat=True, chat_arg={"enable_think": False})


def test_rows_that_do_not_fit_get_a_status(scorer):
    contexts = [json.dumps([QUESTION]), json.dumps([{"role": "tool", "content": "7"}]), None]
    table = {"context": contexts, "text": ["Yes."] * 3}
    assert scorer.score(table, chat=True)["status"].to_list() == [
        "ok",
        "the chat template refuses its messages: no tools",
        "no context, which --chat takes for the user's turn",
    ]
    plain = scorer.score(table)
    assert plain["status"].str.contains("needs --chat").to_list() == [True, True, False]
    assert plain["logprob"].is_null().to_list() == [True, True, False]
    assert scorer.score({"text": ["Yes."]}, chat=True).schema == plain.drop("context").schema


def test_a_model_without_a_template_is_refused(tiny_model):
    with pytest.raises(PairscoreError, match="--chat needs"):
        Scorer(tiny_model).score({"context": ["a"], "text": ["b"]}, chat=True)


def test_a_template_does_not_see_todays_date():
    template = ChatTemplate("{{ strftime_now('%d %b %Y') }}{{ messages[-1].content }}", {})
    assert template.prompt([QUESTION]) == "26 Jul 2024"


def test_sentencepiece_reads_the_templates_special_tokens(tmp_path):
    save_gpt2(tmp_path, "LlamaTokenizer", {"add_dummy_prefix": False})
    template = "{% for m in messages %}{{ bos_token + m.content + eos_token }}{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    own, engine = (
        SentencePieceProcessor(model_proto=piece_model(add_dummy_prefix=False)),
        Engine(ModelSettings(tmp_path)),
    )

    work = stimuli(pl.DataFrame({"context": ["猫が見た"], "text": ["雨を見た"]}))
    read, scored = engine.preview(work, Request(chat=True)).select("read", "scored").row(0)
    assert read == ["<s>", *own.encode("猫が見た", out_type=str), "</s>", "<s>"]
    assert scored == own.encode("雨を見た", out_type=str)
