"""Quantized checkpoints, against the forward pass of the same model after dequantizing."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pairscore import PairscoreError, Scorer
from tests.tight import BATCH, limit_memory
from tests.tiny import Reference, byte_tokenizer, random_model, save_model

pytestmark = pytest.mark.filterwarnings("ignore")
TEXTS = ["the cat sleeps on the mat.", "the cat sleep on the mat.", "The owls hunt."]
WIDE = {"hidden_size": 64, "intermediate_size": 96, "initializer_range": 0.1}


def declare(folder, settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": settings}))


def quantize(plain, folder, settings, routine, chosen="_proj.weight"):
    """Write `routine`'s tensors to `folder`, and to `plain` the weights that they stand for."""
    for file in plain.iterdir():
        folder.mkdir(exist_ok=True)
        (folder / file.name).write_bytes(file.read_bytes())
    weights = load_file(folder / "model.safetensors")
    packed = dict(weights)
    for name in [name for name in weights if name.endswith(chosen)]:
        parts, weights[name] = routine(packed.pop(name).clone())
        packed |= {name + ending: part.contiguous() for ending, part in parts.items()}
    for tensors, place in ((weights, plain), (packed, folder)):
        copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        save_file(copies, place / "model.safetensors", {"format": "pt"})
    declare(folder, settings)


def assert_scores(folder, reference, name, monkeypatch=None, **options):
    if monkeypatch:
        limit_memory(monkeypatch, folder, **options)
    scorer = Scorer(folder, batch_tokens=BATCH, **options)
    facts = [scorer.provenance[key] for key in ("quantization", "path", "streamed")]
    assert facts == [name, "decoder", bool(monkeypatch)]
    found = scorer.score(TEXTS)["logprob"].to_list()
    assert found == pytest.approx([*map(reference.score, TEXTS)], abs=1e-4)
    assert scorer.score(TEXTS[1:2])["logprob"][0] == pytest.approx(found[1], abs=1e-5)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_fp8_in_blocks_that_do_not_divide_the_matrix(family, tmp_path, monkeypatch):
    def routine(weight):
        rows, columns = weight.shape
        scales = (1 + torch.rand(-(-rows // 64), -(-columns // 64))) / 500
        spread = scales.repeat_interleave(64, 0).repeat_interleave(64, 1)[:rows, :columns]
        values = (weight / spread).to(torch.float8_e4m3fn)
        return {"": values, "_scale_inv": scales}, values.float() * spread

    plain, folder = save_model(family, tmp_path / "plain", **WIDE), tmp_path / "fp8"
    chosen = ("_proj.weight", "w1.weight", "w2.weight", "w3.weight")
    quantize(plain, folder, {"quant_method": "fp8", "weight_block_size": [64, 64]}, routine, chosen)
    assert_scores(folder, Reference(plain), "fp8", monkeypatch)


def test_mxfp4(tmp_path, monkeypatch):
    def routine(weight):
        experts, inputs, outputs = weight.shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        return {"_blocks": blocks, "_scales": scales}, weight

    plain, folder = save_model("gpt_oss", tmp_path / "plain", **WIDE), tmp_path / "mxfp4"
    quantize(plain, folder, {"quant_method": "mxfp4"}, routine, ("gate_up_proj", "down_proj"))
    own = Reference(folder, quantization_config=transformers.Mxfp4Config(dequantize=True))
    own.model.float()
    assert_scores(folder, own, "mxfp4", monkeypatch)


@pytest.mark.parametrize(
    ("family", "name", "options"),
    [
        ("llama", "nf4", {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}),
        ("gpt2", "fp4", {}),
        ("llama", "int8", {}),
    ],
)
def test_bitsandbytes(family, name, options, tmp_path):
    from bitsandbytes import functional

    plain = save_model(family, tmp_path / "plain", hidden_size=64, intermediate_size=128)
    bits = {"load_in_8bit" if name == "int8" else "load_in_4bit": True}
    settings = transformers.BitsAndBytesConfig(**bits, **options)
    quantized = Reference(plain, quantization_config=settings, device_map="cpu")
    for part in (quantized.model, quantized.tokenizer):
        part.save_pretrained(tmp_path / name)
    reference = Reference(plain)
    for key, weight in quantized.model.named_parameters():
        if weight.dtype == torch.int8:
            values = weight.data * weight.SCB[:, None] / 127
        elif weight.dtype == torch.uint8:
            values = functional.dequantize_4bit(weight.data, weight.quant_state)
        else:
            continue
        reference.model.get_parameter(key).data = values.T if family == "gpt2" else values
    assert_scores(tmp_path / name, reference, f"bitsandbytes {name}")


@pytest.mark.parametrize(
    ("preset", "name"),
    [
        ("W4A16_ASYM", "pack-quantized"),
        ("W8A8", "int-quantized"),
        ("FP8_DYNAMIC", "float-quantized"),
        ("NVFP4A16", "nvfp4-pack-quantized"),
        ("MXFP4A16", "mxfp4-pack-quantized"),
    ],
)
def test_compressed_tensors(preset, name, tmp_path):
    from compressed_tensors import ModelCompressor, QuantizationConfig
    from compressed_tensors.quantization import apply_quantization_config

    plain = save_model("llama", tmp_path / "plain", hidden_size=128, intermediate_size=128)
    reference = Reference(plain)
    model = reference.model.requires_grad_(False)
    config = QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    apply_quantization_config(model, config)
    for key, part in model.named_parameters():
        if key.endswith("weight_scale"):
            part.data = (2.0 ** torch.randint(-6, -3, part.shape)).to(part.dtype)
        elif key.endswith("weight_zero_point"):
            part.data = torch.randint(3 if "ASYM" in preset else 1, part.shape).to(part.dtype)
        elif key.endswith("weight_global_scale"):
            part.data.fill_(2)
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format=name)
    compressor.compress_model(model)
    folder = tmp_path / name
    for part in (model, reference.tokenizer):
        part.save_pretrained(folder)
    compressor.update_config(str(folder))
    compressor.decompress_model(model)
    reference = Reference(plain)
    for key, weight in reference.model.named_parameters():
        weight.data = model.get_parameter(key).data.float()
    assert_scores(folder, reference, f"compressed-tensors {name}")


def write_gguf(path, model, splitter="qwen2", **more):
    """Write a model as llama.cpp's converter does, with its matrices in Q4_0 and Q8_0."""
    config, tokenizer = model.config, byte_tokenizer()
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    for key, value in more.items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([3] * 4 + [1] * (len(tokenizer) - 4))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], 2)
    for name, weight in model.requires_grad_(False).named_parameters():
        values, kind = weight.numpy(), None
        if weight.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q4_0" if "mlp" in name else "Q8_0"]
            values = gguf.quantize(values, kind)
            weight.copy_(torch.from_numpy(gguf.dequantize(values, kind)))
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = values.reshape(-1, 2, config.head_dim // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    if config.rope_parameters["rope_type"] == "llama3":
        steps = np.arange(0, config.head_dim, 2) / config.head_dim
        plain = config.rope_parameters["rope_theta"] ** -steps
        divisors = plain / model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e3, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("family", "changes", "more"),
    [
        ("llama", {"rope_parameters": LLAMA3}, {}),
        ("qwen2", {"use_sliding_window": False, "tie_word_embeddings": True}, {}),
        ("qwen3", {"head_dim": 8}, {"key_length": 8}),
    ],
)
def test_gguf(family, changes, more, tmp_path, monkeypatch):
    reference = Reference(save_model(family, tmp_path / "plain", **WIDE, **changes))
    reference.tokenizer = byte_tokenizer()
    file = write_gguf(tmp_path / "tiny.gguf", reference.model, **more)
    assert_scores(file if more else tmp_path, reference, "gguf Q4_0 Q8_0", monkeypatch)


def test_what_a_gguf_file_does_not_settle_is_refused(tmp_path):
    model = random_model("llama", **WIDE)
    unknown = write_gguf(tmp_path / "a.gguf", model, "smollm")
    with pytest.raises(PairscoreError, match=r"smollm.*--tokenizer"):
        Scorer(unknown)
    byte_tokenizer().save_pretrained(tmp_path / "tokenizer")
    assert Scorer(unknown, tokenizer=tmp_path / "tokenizer").score(TEXTS)["logprob"].max() < 0
    with pytest.raises(PairscoreError, match=r"llama\.expert_count = 8"):
        Scorer(write_gguf(tmp_path / "b.gguf", model, expert_count=8))
    with pytest.raises(PairscoreError, match="2 GGUF files"):
        Scorer(tmp_path)
    unknown.write_bytes(unknown.read_bytes()[:20_000])
    with pytest.raises(PairscoreError, match=r"cannot load.*a\.gguf"):
        Scorer(unknown)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "awq"}, "awq"),
        ({"bits": 4, "group_size": 64}, "unnamed"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "transforms"),
        (None, "float8_e4m3fn"),
    ],
)
def test_other_formats_are_refused_by_name(settings, message, tmp_path):
    def routine(weight):
        return {"": weight.to(torch.float8_e4m3fn), "_scale": torch.ones(())}, weight

    quantize(save_model("llama", tmp_path / "plain"), tmp_path / "other", settings, routine)
    with pytest.raises(PairscoreError, match=f"quantized with .*{message}.*does not read"):
        Scorer(tmp_path / "other")
