"""The lm-eval back end, against lm-eval's own `hf`."""

import json

import pytest
from click.testing import CliRunner

from pairscore import PairscoreError
from pairscore.cli import main
from tests.tiny import Reference, byte_tokenizer, save_model

pytest.importorskip("lm_eval")
from lm_eval import simple_evaluate
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from pairscore import harness
from pairscore.harness import PairscoreLM

LONG = "the cat sleeps on the mat, and the owls hunt. " * 5
PAIRS = [
    ("", " the cat sleeps."),
    ("", "<s>the cat sleeps."),
    ("<s>the cat", " sleeps."),
    ("the cat ", "sleeps."),  # lm-eval moves the space
    ("the cat", "s sleep."),  # and cuts by the number of the context's tokens
    ("猫が", "鳴いた。"),
    (LONG, " the cat"),
    (LONG, " the owls"),
]


def requests(kind, arguments):
    return [Instance(kind, {}, one, number) for number, one in enumerate(arguments)]


def greedy_pair(folder):
    """A context, and the token that the model likes best after it."""
    reference = Reference(folder)
    for context in (LONG[:size].strip() for size in range(1, 40)):
        ids = reference.tokenizer.encode(context)
        best = int(reference.distributions(ids)[-1].argmax())
        continuation = reference.tokenizer.decode(best)
        if reference.tokenizer.encode(context + continuation) == [*ids, best]:
            return context, continuation


@pytest.mark.parametrize(
    ("family", "template", "options"),
    [
        ("gpt2", "$A", {}),
        ("gpt2", "$A", {"prefix_token_id": 2, "max_length": 20}),
        ("llama", "<s> $A", {}),
        ("llama", "<s> $A", {"add_bos_token": False}),
        ("gpt_neo", "$A", {}),  # in plain batches, with a table of positions
    ],
)
def test_the_numbers_are_hfs(tmp_path, family, template, options, monkeypatch):
    monkeypatch.setattr(harness, "_CHUNK_TOKENS", 50)
    folder = str(save_model(family, tmp_path, byte_tokenizer(template), max_position_embeddings=32))
    ours = PairscoreLM(folder, **options)
    # With its cache, `hf` reads the wrong logits where two requests cut the same tokens apart at
    # different places.
    theirs = HFLM(folder, device="cpu", logits_cache=False, **options)

    pairs = requests("loglikelihood", [*PAIRS, greedy_pair(folder)])
    (found, greedy), (right, right_greedy) = (
        zip(*lm.loglikelihood(pairs), strict=True) for lm in (ours, theirs)
    )
    assert found == pytest.approx(right, abs=1e-3)
    assert greedy == right_greedy
    assert options or {*greedy} == {True, False}

    texts = requests("loglikelihood_rolling", [(LONG,), ("the cat",), (LONG[4:],)])
    right = theirs.loglikelihood_rolling(texts)
    assert ours.loglikelihood_rolling(texts) == pytest.approx(right, abs=1e-3)


def test_the_command_gives_hfs_accuracies(tmp_path, local_tasks):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}"
    model = save_model("gpt2", tmp_path / "model", tokenizer)
    tasks = local_tasks.all_subtasks

    for chat in (False, True):
        out = tmp_path / f"out-{chat}"
        words = ["lm-eval", "--model_args", f"pretrained={model}", "--tasks", ",".join(tasks)]
        words += ["--output_path", str(out), *["--apply_chat_template"] * chat]
        assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
        ours = json.loads(next(out.rglob("results*.json")).read_text())
        theirs = simple_evaluate(
            HFLM(str(model), device="cpu"),
            tasks=tasks,
            task_manager=local_tasks,
            apply_chat_template=chat,
        )
        assert ours["config"]["model"] == "pairscore"
        assert ours["results"] == theirs["results"]
        assert ours["results"].keys() == {"local_blimp", "local_choice"}


def test_refusals(tiny_model, tmp_path):
    lm = PairscoreLM(tiny_model, max_length=8)
    asked = Instance("generate_until", {}, ("the", {}), 0, ("gsm8k", 0, 1))
    with pytest.raises(PairscoreError, match=r"does not generate.*gsm8k with --model hf"):
        lm.generate_until([asked])
    with pytest.raises(PairscoreError, match="continuation of 1 to 8"):
        lm.loglikelihood(requests("loglikelihood", [("the", LONG)]))
    with pytest.raises(PairscoreError, match="no argument load_in_4bit"):
        PairscoreLM(tiny_model, load_in_4bit=True)
    with pytest.raises(PairscoreError, match="the model takes 512"):
        PairscoreLM(tiny_model, max_length=513)
    with pytest.raises(PairscoreError, match="masked LM"):
        PairscoreLM(str(save_model("bert", tmp_path)))
