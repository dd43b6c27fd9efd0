"""Models that do not fit their allowance, against their own forward and against resident ones."""

import gc
import threading
import weakref

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from pairscore import PairscoreError, Scorer
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.loaders import allowance
from pairscore.loaders.load import load_model
from pairscore.models.base import Wanted, low_precision
from pairscore.models.streaming_tensor import Mapped, loaded
from pairscore.plan.sequences import Sequences
from pairscore.settings import ModelSettings
from tests.tight import BATCH, limit_memory
from tests.tiny import DECODER_FAMILIES, Reference, byte_tokenizer, random_model, save_model
from tests.tiny_adapters import adapted_scores, save_adapter

TEXTS = ["the cat sleeps on the mat.", "the cat sleep on the mat.", "The owls hunt.", "the"]
CPU = torch.device("cpu")


def streamed_scores(folder, monkeypatch):
    limit_memory(monkeypatch, folder, short_by=None)
    scorer = Scorer(folder, batch_tokens=BATCH)
    assert (scorer.provenance["streamed"], scorer.provenance["path"]) == (True, "decoder")
    return scorer.score(TEXTS)["logprob"].to_list()


def own_scores(folder):
    return pytest.approx([*map(Reference(folder).score, TEXTS)], abs=1e-4)


@pytest.mark.parametrize("family", DECODER_FAMILIES)
def test_every_family_streams_from_bfloat16(family, tmp_path, monkeypatch):
    random_model(family).bfloat16().save_pretrained(tmp_path, max_shard_size="30KB")
    byte_tokenizer().save_pretrained(tmp_path)
    assert streamed_scores(tmp_path, monkeypatch) == own_scores(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_checkpoint_streams(zipped, tmp_path, monkeypatch):
    model = random_model("gpt2").half()
    model.config.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    file = tmp_path / "pytorch_model.bin"
    torch.save(model.state_dict(), file, _use_new_zipfile_serialization=zipped)
    assert streamed_scores(tmp_path, monkeypatch) == own_scores(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_is_merged_into_each_layer_as_it_streams(tmp_path, monkeypatch):
    base = save_model("llama", tmp_path / "base")
    adapter = save_adapter(base, tmp_path / "adapter", target_modules="all-linear")
    right = adapted_scores(base, adapter, TEXTS)
    assert streamed_scores(adapter, monkeypatch) == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "path", "settings"),
    [("cohere", "hooks", {"intermediate_size": 96}), ("rwkv", "plain", {"rescale_every": 1})],
)
def test_a_family_off_the_decoder_is_offloaded(family, path, settings, tmp_path, monkeypatch):
    shape = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "vocab_size": 304}
    config = transformers.AutoConfig.for_model(family, **shape, **settings)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    limit_memory(monkeypatch, tmp_path, short_by=150_000)
    info = load_model(ModelSettings(str(tmp_path), batch_tokens=BATCH)).info
    assert info.placement.streamed_layers >= 2 and info.path == path
    found = Scorer(tmp_path, batch_tokens=BATCH).score(TEXTS)["logprob"].to_list()
    assert found == pytest.approx([*map(Reference(tmp_path).score, TEXTS)], abs=2e-3)


def test_a_masked_lm_is_offloaded(tmp_path, monkeypatch):
    folder = save_model("bert", tmp_path, num_hidden_layers=4)
    whole = Scorer(folder).score(TEXTS)["logprob"].to_list()
    limit_memory(monkeypatch, folder, short_by=200_000)
    scorer = Scorer(folder, batch_tokens=BATCH)
    assert scorer.provenance["streamed"]
    assert scorer.score(TEXTS)["logprob"].to_list() == pytest.approx(whole, abs=1e-4)


def test_words_and_predictors_are_those_of_a_resident_model(tiny_model, monkeypatch):
    def scored():
        scorer = Scorer(tiny_model, batch_tokens=BATCH)
        words = scorer.score(TEXTS, level="word")
        tokens = scorer.score(TEXTS, level="token", predictors=["entropy", "rank"], top_k=3)
        return scorer.provenance["streamed"], words, tokens.drop(pl.selectors.nested())

    whole = scored()
    limit_memory(monkeypatch, tiny_model)
    streamed = scored()
    assert (whole[0], streamed[0]) == (False, True)
    for ours, right in zip(streamed[1:], whole[1:], strict=True):
        assert_frame_equal(ours, right, abs_tol=1e-4)


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    """Twelve layers of 2.4 MB each."""
    shape = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 12}
    return str(save_model("llama", tmp_path_factory.mktemp("m"), initializer_range=0.03, **shape))


def run(model, progress=lambda share: None):
    ids = np.random.default_rng(0).integers(4, 7, (30, 12), np.int32)
    sequences = Sequences(ids.ravel(), np.arange(31) * 12, np.arange(30) % 11 + 1)
    return model.run(model.plan(sequences, Wanted()), progress).logprob


def test_as_many_layers_stay_as_fit(larger, monkeypatch):
    settings, kept = ModelSettings(larger, batch_tokens=BATCH), []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # more would want a larger tree
    whole = load_model(settings)
    assert (whole.info.streamed, whole.info.min_chunk_nodes) == (False, 0)
    for short_by in (1, 10**7, 25 * 10**6):
        limit_memory(monkeypatch, larger, short_by)
        model, shares = load_model(settings), []
        np.testing.assert_allclose(run(model, shares.append), run(whole), atol=1e-5)
        assert sum(shares) == pytest.approx(1) and max(shares) < 0.02
        placement = model.info.placement
        assert placement.memory <= placement.allowance and model.info.min_chunk_nodes > 0
        kept.append(placement.layers - placement.streamed_layers)
    assert 12 > kept[0] > kept[1] > kept[2] == 0


@pytest.mark.skipif(not INSTRUCTIONS, reason="needs the int16 kernels")
def test_the_16_bit_twin_streams_in_what_memory_is_left(larger, monkeypatch):
    settings = ModelSettings(larger, batch_tokens=BATCH)
    resident = low_precision(load_model(settings))
    for short_by in (-5 * 10**6, 25 * 10**6):  # the exact model is whole, then streamed too
        limit_memory(monkeypatch, larger, short_by)
        twin = low_precision(exact := load_model(settings))
        assert twin.info.streamed and twin.arithmetic == "int16" and not resident.info.streamed
        np.testing.assert_allclose(run(twin), run(resident), atol=2e-3)
        assert twin.body.plan.kept <= exact.body.plan.spare


def test_a_run_that_is_stopped_midway_spoils_nothing(larger, monkeypatch):
    limit_memory(monkeypatch, larger, 25 * 10**6)
    model, shares = load_model(ModelSettings(larger, batch_tokens=BATCH)), []

    def stop(share):
        shares.append(share)
        if sum(shares) > 0.3:
            raise KeyboardInterrupt

    before = run(model)
    with pytest.raises(KeyboardInterrupt):
        run(model, stop)
    for thread in threading.enumerate():
        if thread.name.startswith("pairscore-weights"):
            thread.join(20)
            assert not thread.is_alive()
    np.testing.assert_array_equal(run(model), before)


def test_a_tree_that_overflows_in_several_spans_is_run_again_once(tiny_model, monkeypatch):
    limit_memory(monkeypatch, tiny_model, short_by=None)
    model, shares = load_model(ModelSettings(str(tiny_model), batch_tokens=BATCH)), []
    right, wider = run(model), model.body.arithmetic

    class Overflowing:
        def __getattr__(self, name):
            return getattr(wider, name)

        def widened(self):
            return wider

        def finish(self, *given):
            return wider.finish(*given) * torch.nan

    def count(share):
        shares.append(share)
        assert sum(shares) < 2.5

    model.body.arithmetic = Overflowing()
    np.testing.assert_array_equal(run(model, count), right)


def test_a_model_is_freed_with_its_last_reference(tiny_model):
    gc.disable()
    try:
        body = weakref.ref(load_model(ModelSettings(str(tiny_model))).body)
        assert body() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_too_little_memory_is_refused_with_the_need(family, tmp_path):
    with pytest.raises(PairscoreError, match=r"needs \d+\.\d GB.*--max-memory allows 0\.1 GB"):
        Scorer(save_model(family, tmp_path), max_memory="100MB")


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/hidden", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_cgroups_limit_counts_but_not_its_cached_files(
    line, folder, limit, usage, prefix, tmp_path, monkeypatch
):
    (tmp_path / "membership").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / folder).mkdir()
    stat = f"{prefix}active_file 300000\n{prefix}inactive_file 200000\n"
    for name, text in {limit: "3000000\n", usage: "2500000\n", "memory.stat": stat}.items():
        (tmp_path / folder / name).write_text(text)
    monkeypatch.setattr(allowance, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(allowance, "_CGROUPS", tmp_path)
    found = allowance.allowance(CPU, None)
    assert found.room == 900_000 and "container" in found.cause


def test_slurms_limit_counts(tiny_model, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "50")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    with pytest.raises(PairscoreError, match="Slurm"):
        Scorer(tiny_model)


REARRANGEMENTS = [
    lambda x: x.transpose(0, -1).contiguous(),
    lambda x: x.transpose(-1, -2),
    lambda x: x.permute(*range(1, x.ndim), 0),
    lambda x: x[len(x) // 2 :],
    lambda x: x[::2],
    lambda x: x[..., ::2],
    lambda x: x[-1] if x.ndim > 2 else x[None],
    lambda x: x[:, 0] if x.ndim > 2 else x[:, None],
    lambda x: x.reshape(len(x), -1),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: torch.cat([x, x[:1]]),
    lambda x: torch.cat([x[..., -1:], x], -1),
    lambda x: torch.stack(x.unbind()[::-1]) if x.ndim > 2 else x,
    lambda x: torch.stack([x, x], 1),
    lambda x: x.chunk(2, -1)[-1],
    lambda x: x.to(torch.float16).to(torch.float32),
]


@given(st.lists(st.sampled_from(REARRANGEMENTS), max_size=5), st.booleans())
def test_a_mapped_weight_is_rearranged_as_a_tensor_is(changes, inference):
    right = torch.randn(4, 6, 5, generator=torch.Generator().manual_seed(0))
    weight = Mapped.of(right)
    with torch.inference_mode(inference):
        for change in changes:
            weight, right = change(weight), change(right)
        assert isinstance(weight, Mapped)
        for rows in (slice(None), slice(len(right) // 2, None), torch.tensor([len(right) - 1, 0])):
            assert torch.equal(loaded(weight, rows), right[rows])


def test_a_mapped_weight_cannot_be_changed_unnoticed():
    weight = Mapped.of(torch.ones(2, 2))
    for change in (weight.zero_, weight.data[0].zero_, lambda: setattr(weight, "data", weight * 2)):
        with pytest.raises(NotImplementedError, match="stays in its checkpoint"):
            change()


def test_a_weight_that_is_sorted_by_head_is_expanded_once():
    right, reads = torch.arange(24.0).view(12, 2), []

    def read(rows, fetch):
        reads.append(rows)
        return right[rows]

    def by_head(x):
        return torch.cat([x[first : first + 2] for first in (0, 6, 2, 8, 4, 10)])

    weight = by_head(Mapped.computed(right.shape, right.dtype, [], read))
    assert torch.equal(loaded(weight), by_head(right)) and len(reads) == 1
