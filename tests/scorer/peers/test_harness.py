"""The lm-eval back end, against lm-eval's own `hf`."""

import json

import pytest
import torch
from click.testing import CliRunner

from bench import census
from pairscore import PairscoreError
from pairscore.cli import main
from tests.scorer.models.test_seq2seq import save_seq2seq
from tests.tiny import FAMILIES, Reference, byte_tokenizer, random_model, save_model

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


def saved(family, folder, template="$A", **changes):
    tokenizer = byte_tokenizer(template)
    if family.endswith("+hooks"):  # the decoder lacks this activation
        family, changes = family.removesuffix("+hooks"), changes | {"hidden_act": "tanh"}
    if family in FAMILIES:
        return str(save_model(family, folder, tokenizer, **changes))
    for part in (census.build(family, vocab_size=len(tokenizer), **changes), tokenizer):
        part.save_pretrained(folder)
    return str(folder)


def logprobs(lm, pairs=PAIRS[2:6]):
    return [logprob for logprob, _ in lm.loglikelihood(requests("loglikelihood", pairs))]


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
        ("openai-gpt", "$A", {}),  # in plain batches, with a table of positions
        ("phi3", "$A", {"max_length": 20}),  # whose rotation switches past 20 tokens
        ("phi3", "$A", {"max_length": 21}),
        ("phi3+hooks", "$A", {"max_length": 20}),
    ],
)
def test_the_numbers_are_hfs(tmp_path, family, template, options, monkeypatch):
    monkeypatch.setattr(harness, "_CHUNK_TOKENS", 50)
    folder = saved(family, tmp_path, template, max_position_embeddings=32)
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


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoders_numbers_are_hfs(tmp_path, family):
    folder, pairs = save_seq2seq(family, tmp_path), [PAIRS[0], *PAIRS[3:]]
    right = logprobs(HFLM(folder, device="cpu", max_length=20), pairs)
    assert logprobs(PairscoreLM(folder, max_length=20), pairs) == pytest.approx(right, abs=1e-3)


@pytest.mark.parametrize("family", ["mpt", "phi3+hooks", "mamba"])  # plain, plain if long, hooks
def test_a_four_way_choice_reads_no_more_tokens_than_in_hf(tmp_path, family, monkeypatch):
    monkeypatch.setattr(harness, "_CHUNK_TOKENS", 50)
    folder = saved(family, tmp_path)
    pairs = [(LONG[start:80], answer) for start in (0, 4, 8) for answer in "ABCD"]
    lms, counts, found = (PairscoreLM(folder), HFLM(folder, device="cpu")), [], []

    def count(module, inputs):
        counts[-1] += inputs[0].numel() if isinstance(module, torch.nn.Embedding) else 0

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        for lm in lms:
            counts.append(0)
            found.append(logprobs(lm, pairs))
    assert 0 < counts[0] <= counts[1]
    assert found[0] == pytest.approx(found[1], abs=1e-3)


def test_a_model_in_memory_is_scored_as_it_is_at_each_call(tiny_model):
    model, tokenizer = random_model("llama"), byte_tokenizer()
    ours = PairscoreLM(model, tokenizer=tokenizer, dtype="auto")
    first = logprobs(ours)
    model.lm_head.weight.data *= 2
    right = logprobs(HFLM(model.eval(), tokenizer=tokenizer))
    assert logprobs(ours) == pytest.approx(right, abs=1e-3) != first
    loaded = PairscoreLM(Reference(tiny_model).model)  # with the tokenizer of its folder
    assert logprobs(loaded) == pytest.approx(logprobs(PairscoreLM(tiny_model)), abs=1e-4)


def test_the_arguments_are_the_models_settings(tmp_path):
    for part in (random_model("llama").bfloat16(), byte_tokenizer()):
        part.save_pretrained(tmp_path)
    lm = PairscoreLM.create_from_arg_string(f"pretrained={tmp_path},dtype=auto,max_memory=20GB")
    assert lm.get_model_info()["model_dtype"] == "bfloat16"
    assert logprobs(lm) == pytest.approx(logprobs(PairscoreLM(tmp_path)), rel=0.02)
    with pytest.raises(PairscoreError, match="max_memory must be a size"):
        PairscoreLM(tmp_path, max_memory="lots")


def test_a_generative_task_is_refused_before_any_other_is_scored(
    tiny_model, local_tasks, tmp_path, monkeypatch
):
    from lm_eval.api.task import ConfigurableTask

    (tmp_path / "asks.jsonl").write_text('{"question": "the cat"}\n')
    config = {"task": "asks", "output_type": "generate_until", "test_split": "test"}
    config |= {"dataset_path": "json", "doc_to_text": "question", "doc_to_target": "question"}
    files = {"data_files": {"test": str(tmp_path / "asks.jsonl")}, "cache_dir": str(tmp_path)}
    tasks = ["local_blimp", ConfigurableTask(config=config | {"dataset_kwargs": files})]
    lm, answered = PairscoreLM(tiny_model), []
    monkeypatch.setattr(lm.cache_hook, "add_partial", lambda *answer: answered.append(answer))
    with pytest.raises(PairscoreError, match="Run asks with --model hf"):
        simple_evaluate(lm, tasks=tasks, task_manager=local_tasks)
    assert answered == []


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
