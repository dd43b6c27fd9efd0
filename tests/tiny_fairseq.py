"""Random checkpoints in fairseq's format, and its forward pass written out step by step.

The reference reads the checkpoint's own keys in float64, and shares no code with pairscore.
"""

import argparse
import math

import torch
from sentencepiece import SentencePieceProcessor

from tests.tiny_japanese import piece_model

WIDTH, HIDDEN, FFN, LAYERS = 12, 20, 28, 2


def random_weights(vocabulary, arch, *, output="tied", cutoffs=(), extras=()):
    generator, weights = torch.Generator().manual_seed(0), {}

    def add(key, *shape):
        weights[key] = 0.4 * torch.randn(*shape, generator=generator)

    def add_pair(key, rows, *columns):
        add(f"{key}.weight", rows, *columns)
        add(f"{key}.bias", rows)

    add("embed_tokens.weight", vocabulary, WIDTH)
    if arch == "lstm_lm":
        for i in range(LAYERS):
            add(f"layers.{i}.weight_ih", 4 * HIDDEN, HIDDEN if i else WIDTH)
            add(f"layers.{i}.weight_hh", 4 * HIDDEN, HIDDEN)
            add(f"layers.{i}.bias_ih", 4 * HIDDEN)
            add(f"layers.{i}.bias_hh", 4 * HIDDEN)
        add_pair("additional_fc", WIDTH, HIDDEN)
    else:
        weights["version"] = torch.tensor([3.0])
        if "learned" in extras:
            add("embed_positions.weight", 64 + 2, WIDTH)
        else:
            add("embed_positions._float_tensor", 1)
        for at in (f"layers.{i}." for i in range(LAYERS)):
            if "stacked" in extras:
                add(at + "self_attn.in_proj_weight", 3 * WIDTH, WIDTH)
                add(at + "self_attn.in_proj_bias", 3 * WIDTH)
            for name in ["out"] if "stacked" in extras else ["q", "k", "v", "out"]:
                add_pair(f"{at}self_attn.{name}_proj", WIDTH, WIDTH)
            add_pair(at + "fc1", FFN, WIDTH)
            add_pair(at + "fc2", WIDTH, FFN)
            add_pair(at + "self_attn_layer_norm", WIDTH)
            add_pair(at + "final_layer_norm", WIDTH)
        if "no final norm" not in extras:
            add_pair("layer_norm", WIDTH)
        if "embedding norm" in extras:
            add_pair("layernorm_embedding", WIDTH)

    if cutoffs:
        width, ends = HIDDEN if arch == "lstm_lm" else WIDTH, [*cutoffs, vocabulary]
        add("adaptive_softmax.version", 1)
        add("adaptive_softmax.head.weight", ends[0] + len(cutoffs), width)
        for i in range(len(cutoffs)):
            narrow = width // 2 ** (i + 1)
            add(f"adaptive_softmax.tail.{i}.0.weight", narrow, width)
            add(f"adaptive_softmax.tail.{i}.2.weight", ends[i + 1] - ends[i], narrow)
    elif output == "fc_out":
        add_pair("fc_out", vocabulary, WIDTH)
    elif output == "repeated":
        weights["output_projection.weight"] = weights["embed_tokens.weight"]
    elif output != "tied":
        add(output, vocabulary, WIDTH)
    return {f"decoder.{key}": value for key, value in weights.items()}


def checkpoint_of(vocabulary, arch, options=None, **layout):
    args = {
        "arch": arch,
        "decoder_layers": LAYERS,
        "tokens_per_sample": 64,
        "share_decoder_input_output_embed": layout.get("output", "tied") in ("tied", "repeated"),
    }
    if arch == "lstm_lm":
        args["adaptive_softmax_cutoff"] = "10000,50000,200000"  # fairseq's default, unused
    else:
        args |= {"activation_fn": "gelu", "decoder_attention_heads": 3}
    return {
        "args": argparse.Namespace(**args | (options or {})),
        "model": random_weights(vocabulary, arch, **layout),
        "optimizer_history": [{"num_updates": 1000}],
        "extra_state": {},
    }


def save_folder(folder, arch="lstm_lm", options=None, **layout):
    """Write a whole model, and return its checkpoint. The dictionary's order is its own."""
    folder.mkdir(exist_ok=True)
    (folder / "pieces.model").write_bytes(piece_model())
    processor = SentencePieceProcessor(model_proto=piece_model())
    symbols = [
        *sorted(processor.id_to_piece(i) for i in range(3, len(processor))),
        "madeupword0000",
    ]
    (folder / "dict.txt").write_text("".join(f"{symbol} 1\n" for symbol in symbols), "utf-8")
    checkpoint = checkpoint_of(len(symbols) + 4, arch, options, **layout)
    torch.save(checkpoint, folder / "checkpoint_last.pt")
    return checkpoint


def ids_of(folder, text):
    lines = (folder / "dict.txt").read_text("utf-8").splitlines()
    index = {line.rsplit(" ", 1)[0]: number + 4 for number, line in enumerate(lines)}
    processor = SentencePieceProcessor(model_file=str(folder / "pieces.model"))
    return [index.get(piece, 3) for piece in processor.encode(text, out_type=str)]


def distributions(checkpoint, ids):
    """Log probabilities [len(ids), vocabulary] of the token after each of `ids`."""
    args = vars(checkpoint["args"])
    w = {key.removeprefix("decoder."): t.double() for key, t in checkpoint["model"].items()}
    x = (_lstm if args["arch"] == "lstm_lm" else _transformer)(w, args, ids)
    if "adaptive_softmax.head.weight" in w:
        head = (x @ w["adaptive_softmax.head.weight"].T).log_softmax(1)
        count = sum(key.endswith(".2.weight") for key in w)
        parts = [head[:, :-count]]
        for i in range(count):
            down, up = (w[f"adaptive_softmax.tail.{i}.{k}.weight"] for k in (0, 2))
            parts.append(head[:, i - count, None] + (x @ down.T @ up.T).log_softmax(1))
        return torch.cat(parts, 1)
    if "additional_fc.weight" in w:
        x = _affine(w, "additional_fc", x)
    if "fc_out.weight" in w:
        return _affine(w, "fc_out", x).log_softmax(1)
    output = w.get("output_projection.weight", w.get("embed_out", w["embed_tokens.weight"]))
    return (x @ output.T).log_softmax(1)


def token_logprobs(checkpoint, ids):
    return distributions(checkpoint, ids[:-1])[range(len(ids) - 1), ids[1:]].tolist()


def _affine(w, key, x):
    return x @ w[f"{key}.weight"].T + w[f"{key}.bias"]


def _norm(w, key, x):
    if f"{key}.weight" not in w:
        return x
    centred = x - x.mean(1, keepdim=True)
    spread = (centred.square().mean(1, keepdim=True) + 1e-5).sqrt()
    return centred / spread * w[f"{key}.weight"] + w[f"{key}.bias"]


def _lstm(w, args, ids):
    h, c = ([torch.zeros(HIDDEN, dtype=torch.float64)] * LAYERS for _ in range(2))
    outputs = []
    for token in ids:
        x = w["embed_tokens.weight"][token]
        for n, at in enumerate(f"layers.{n}." for n in range(LAYERS)):
            gates = w[at + "weight_ih"] @ x + w[at + "weight_hh"] @ h[n]
            i, f, g, o = (gates + w[at + "bias_ih"] + w[at + "bias_hh"]).chunk(4)
            c[n] = f.sigmoid() * c[n] + i.sigmoid() * g.tanh()
            before, h[n] = h[n], o.sigmoid() * c[n].tanh()
            x = h[n] + before if args.get("residuals") else h[n]
        outputs.append(h[-1])
    return torch.stack(outputs)


def _transformer(w, args, ids):
    activation = {
        "gelu": lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2))),
        "gelu_accurate": lambda x: x / 2 * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3))),
        "relu": lambda x: x.clamp(min=0),
    }[args["activation_fn"]]
    x = w["embed_tokens.weight"][ids] * (1 if args.get("no_scale_embedding") else WIDTH**0.5)
    rates = [10000 ** (-i / (WIDTH // 2 - 1)) for i in range(WIDTH // 2)]
    for t in range(0 if args.get("no_token_positional_embeddings") else len(ids)):
        if args.get("decoder_learned_pos"):
            x[t] += w["embed_positions.weight"][t + 2]
        else:
            x[t] += torch.tensor([f((t + 2) * r) for f in (math.sin, math.cos) for r in rates])
    x = _norm(w, "layernorm_embedding", x)

    size = WIDTH // args["decoder_attention_heads"]
    for at in (f"layers.{n}." for n in range(LAYERS)):
        y, own = _norm(w, at + "self_attn_layer_norm", x), at + "self_attn."
        if own + "in_proj_weight" in w:
            q, k, v = (y @ w[own + "in_proj_weight"].T + w[own + "in_proj_bias"]).chunk(3, 1)
        else:
            q, k, v = (_affine(w, f"{own}{name}_proj", y) for name in "qkv")
        mixed = torch.zeros_like(x)
        for t in range(len(ids)):
            for head in (slice(start, start + size) for start in range(0, WIDTH, size)):
                share = (k[: t + 1, head] @ q[t, head] / math.sqrt(size)).softmax(0)
                mixed[t, head] = share @ v[: t + 1, head]
        x = x + _affine(w, own + "out_proj", mixed)
        y = _norm(w, at + "final_layer_norm", x)
        x = x + _affine(w, at + "fc2", activation(_affine(w, at + "fc1", y)))
    return _norm(w, "layer_norm", x)
