import argparse
import collections
import shutil
import sys
import types

import numpy as np
import pytest
import torch

from pairscore import PairscoreError, Scorer
from pairscore.loaders.load import load_model
from pairscore.settings import ModelSettings
from pairscore.tokens.mecab import tagger
from tests.data import public_data
from tests.tiny_fairseq import checkpoint_of, ids_of, save_folder, token_logprobs

TEXTS = ["花子は猫を見た。", "花子が猫を見た。", "花子は鱧を食べた。", "雨が図書館を待っている。"]
GPT = "transformer_lm_gpt"
VARIANTS = {
    "lstm": ("lstm_lm", {}, {}),
    "lstm, untied": ("lstm_lm", {}, {"output": "fc_out"}),
    "lstm, residuals": ("lstm_lm", {"residuals": True}, {}),
    "lstm, adaptive": ("lstm_lm", {}, {"cutoffs": (12, 30)}),
    "lstm, add_bos_token": ("lstm_lm", {"add_bos_token": True}, {}),
    "transformer": (GPT, {}, {"output": "repeated"}),
    "transformer, untied": (
        "transformer_lm_gpt2_small",
        {},
        {"output": "output_projection.weight"},
    ),
    "transformer, adaptive": (GPT, {}, {"cutoffs": (20,)}),
    "transformer, 0.8": (GPT, {}, {"output": "embed_out", "extras": ["stacked"]}),
    "transformer, learned": (
        GPT,
        {"decoder_learned_pos": True, "no_scale_embedding": True, "activation_fn": "gelu_accurate"},
        {"extras": ["learned", "embedding norm"]},
    ),
    "transformer, bare": (
        "transformer_lm",
        {"no_token_positional_embeddings": True, "activation_fn": "relu"},
        {"extras": ["no final norm"]},
    ),
}


def assert_scores(model, folder, checkpoint, start=2, **settings):
    scores = Scorer(str(model), device="cpu", **settings).score({"text": TEXTS}, level="token")
    ids = [[start, *ids_of(folder, text)] for text in TEXTS]
    assert scores["token_id"].to_list() == [token for row in ids for token in row[1:]]
    expected = [value for row in ids for value in token_logprobs(checkpoint, row)]
    np.testing.assert_allclose(scores["logprob"], expected, atol=5e-5)


@pytest.mark.parametrize("name", VARIANTS)
def test_scores_match_fairseqs_arithmetic(tmp_path, name):
    arch, options, layout = VARIANTS[name]
    checkpoint = save_folder(tmp_path, arch, options, **layout)
    assert_scores(
        tmp_path, tmp_path, checkpoint, 0 if "add_bos_token" in options else 2, batch_tokens=5
    )


@pytest.mark.parametrize("arch", ["lstm_lm", GPT])
def test_settings_in_the_layout_of_0_12(tmp_path, arch):
    checkpoint = save_folder(tmp_path, arch)
    model = vars(checkpoint["args"]) | {"_name": arch, "add_bos_token": "${task.add_bos_token}"}
    del model["arch"]
    config = {
        "model": argparse.Namespace(**model) if arch == "lstm_lm" else model,
        "task": {"_name": "language_modeling", "add_bos_token": False},
    }
    torch.save(checkpoint | {"args": None, "cfg": config}, tmp_path / "checkpoint_last.pt")
    assert_scores(tmp_path, tmp_path, checkpoint)


def test_the_limit_and_the_count_of_a_tied_transformer(tmp_path):
    weights = save_folder(tmp_path, GPT, output="repeated")["model"]
    info = load_model(ModelSettings(str(tmp_path))).info
    counted = [t for key, t in weights.items() if "layer" in key or "embed_tokens" in key]
    assert (info.max_length, info.parameters) == (65, sum(t.numel() for t in counted))


def test_choosing_among_checkpoints(tmp_path):
    last = save_folder(tmp_path)
    early = checkpoint_of(len(last["model"]["decoder.embed_tokens.weight"]), GPT)
    torch.save(early, tmp_path / "checkpoint_1_1000.pt")
    assert_scores(tmp_path, tmp_path, last)
    assert_scores(tmp_path / "checkpoint_1_1000.pt", tmp_path, early)
    (tmp_path / "checkpoint_last.pt").rename(tmp_path / "checkpoint_1_2000.pt")
    with pytest.raises(PairscoreError, match="2 checkpoints; name one"):
        Scorer(str(tmp_path))


@pytest.mark.parametrize("zipped", [True, False])
def test_meters_numpy_and_half_precision_load_without_fairseq(tmp_path, monkeypatch, zipped):
    checkpoint = save_folder(tmp_path)
    checkpoint["model"] = {key: value.half() for key, value in checkpoint["model"].items()}
    module = types.ModuleType("fairseq_meters")
    module.AverageMeter = type("AverageMeter", (), {"__module__": module.__name__})
    meter = module.AverageMeter()
    meter.sum = torch.tensor(3.0)
    checkpoint["extra_state"] = {
        "train_meters": collections.OrderedDict(loss=meter),
        "best": np.float64(4.2),
        "seen": {1, 2},
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save(
            checkpoint, tmp_path / "checkpoint_last.pt", _use_new_zipfile_serialization=zipped
        )
    assert_scores(tmp_path, tmp_path, checkpoint)


class Copies:
    """Unpickling one copies a file, which shows whether a checkpoint's code ran."""

    def __init__(self, folder):
        self.paths = (str(folder / "dict.txt"), str(folder / "ran"))

    def __reduce__(self):
        return shutil.copyfile, self.paths


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_runs_only_if_allowed_and_needed(tmp_path, zipped):
    checkpoint, path = save_folder(tmp_path), tmp_path / "checkpoint_last.pt"
    stored = checkpoint | {"extra_state": Copies(tmp_path)}
    torch.save(stored, path, _use_new_zipfile_serialization=zipped)
    assert_scores(tmp_path, tmp_path, checkpoint)
    assert_scores(tmp_path, tmp_path, checkpoint, allow_pickle=True)

    stored["args"] = collections.UserDict(vars(checkpoint["args"]))
    torch.save(stored, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(PairscoreError, match="--allow-pickle"):
        Scorer(str(tmp_path))
    assert not (tmp_path / "ran").exists()
    assert_scores(tmp_path, tmp_path, checkpoint, allow_pickle=True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "tensors", "message"),
    [
        ({"adaptive_input": True}, {}, "option adaptive_input"),
        ({"scale_heads": True}, {}, "option scale_heads"),
        ({"output_dictionary_size": 20}, {}, "option output_dictionary_size"),
        ({"activation_fn": "swish"}, {}, "activation_fn is swish"),
        ({"decoder_attention_heads": 5}, {}, "decoder_attention_heads is 5"),
        ({"arch": "fconv_lm"}, {}, "architecture is fconv_lm"),
        ({"decoder_layers": 3}, {}, "lacks the tensor decoder.layers.2"),
        ({"share_decoder_input_output_embed": False}, {}, "no output layer"),
        ({"arch": "transformer"}, {"encoder.version": (1,)}, "encoder-decoder"),
        ({}, {"decoder.project_in_dim.weight": (12, 8)}, "decoder_input_dim"),
        ({}, {"decoder.layers.0.attn_ln.weight": (12,)}, "behind decoder.layers.0.attn_ln"),
        ({}, {"decoder.embed_out": (9, 12)}, "output layer is 9 × 12"),
        ({}, {"decoder.layers.1.fc2.bias": (5,)}, "layers.1.fc2.bias is .5,."),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, options, tensors, message):
    checkpoint = save_folder(tmp_path, GPT, options)
    checkpoint["model"] |= {key: torch.zeros(shape) for key, shape in tensors.items()}
    torch.save(checkpoint, tmp_path / "checkpoint_last.pt")
    with pytest.raises(PairscoreError, match=message):
        Scorer(str(tmp_path))


def test_a_post_norm_transformer_is_refused(tmp_path):
    save_folder(tmp_path, GPT, {"decoder_normalize_before": False}, extras=["no final norm"])
    with pytest.raises(PairscoreError, match="decoder_normalize_before"):
        Scorer(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("dict.txt", None, "no dict.txt"),
        ("pieces.model", None, "no SentencePiece model"),
        ("checkpoint_last.pt", None, "no checkpoint"),
        ("checkpoint_last.pt", lambda data: data[:2000], "not a whole torch checkpoint"),
        ("checkpoint_last.pt", lambda data: b"version https", "not a whole torch checkpoint"),
        ("dict.txt", lambda data: data + b"extra 1\n", "dict.txt does not fit"),
        ("dict.txt", lambda data: b"first 1\nsecond\n" + data, "line 2: expected a symbol"),
        ("dict.txt", lambda data: b"<unk> 1\n" + data, "line 1: '<unk>' .* twice"),
        ("dict.txt", lambda data: data.replace(b" 1", b"x 1"), "pieces.model does not fit"),
    ],
)
def test_a_damaged_folder_names_the_cause(tmp_path, name, change, message):
    save_folder(tmp_path)
    if change:
        (tmp_path / name).write_bytes(change((tmp_path / name).read_bytes()))
    else:
        (tmp_path / name).unlink()
    with pytest.raises(PairscoreError, match=message):
        Scorer(str(tmp_path))


@pytest.fixture(scope="module")
def kuribayashi(tmp_path_factory):
    """The released dictionary and SentencePiece model, around random weights."""
    released = public_data("surprisal_reading_time_en_ja") / "japanese-dict"
    folder = shutil.copytree(released, tmp_path_factory.mktemp("kuribayashi") / "model")
    torch.save(checkpoint_of(100_001, "lstm_lm"), folder / "checkpoint_last.pt")
    return str(folder)


def test_kuribayashis_ids_and_preprocessing(kuribayashi):
    scorer = Scorer(kuribayashi, segmenter="unidic-lite", bos="<s>")
    tokens = scorer.score({"text": ['絵文字（ｶﾞｽは"が']}, level="token")
    assert tokens["token"].to_list() == ["絵", "文字", "（", "ｶﾞｽ", "は", '"', "が"]
    assert tokens["piece"].to_list()[3:6] == ["▁ガス", "▁は", "▁”"]
    ids = tokens["token_id"].to_list()
    assert (ids[:3], ids[4], ids[6]) == ([1840, 3434, 23], 10, 11)  # as in the authors' notebook
    expected = token_logprobs(checkpoint_of(100_001, "lstm_lm"), [0, *ids])
    np.testing.assert_allclose(tokens["logprob"], expected, atol=5e-5)


def test_unidic_lite_is_never_substituted_silently(kuribayashi, monkeypatch):
    tagger.cache_clear()
    monkeypatch.setitem(sys.modules, "unidic", None)
    with pytest.raises(PairscoreError, match=r"unidic download.*--segmenter unidic-lite"):
        Scorer(kuribayashi)
