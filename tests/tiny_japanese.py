"""A toy Japanese corpus, SentencePiece models of it, and text that is hard on offsets."""

import functools
import io
import json
import random

import polars as pl
from hypothesis import strategies
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

NOUNS = ["猫", "犬", "花子", "先生", "学生", "ガス", "株式会社", "dvd", "雨", "図書館"]
VERBS = ["見た", "借りた", "食べた", "待っている", "探さなかった", "呼んだ"]
# Expanding, composing, case-changing, multi-byte, invisible and blank, among ordinary words.
AWKWARD = [
    *("㍿", "ｶﾞｽ", "ﾊﾟ", "ﾞ", "か\u3099", "e\u0301", "ﬁ", "İ", "DVD", "Ａ１", "…", "（", '"'),
    *("𩸽", "😀", "👩\u200d🔬", "鱧", "\u200b", " ", "  ", "\u3000", "\t", "\n", "\xa0"),
    *("猫", "花子", "は", "が", "を", "見た", "。"),
]
awkward_text = strategies.lists(strategies.sampled_from(AWKWARD), max_size=10).map("".join)


def strings(texts):
    return pl.Series(texts, dtype=pl.String)


def sentences(count, seed=0):
    """Each subject goes with one verb, so there is something to learn beyond frequencies."""
    draw = random.Random(seed)
    subjects = [draw.randrange(len(NOUNS)) for _ in range(count)]
    return [
        f"{NOUNS[i]}{draw.choice('はが')}{draw.choice(NOUNS)}を{VERBS[i % len(VERBS)]}。"
        for i in subjects
    ]


@functools.cache
def piece_model(extra="", **options):
    """The bytes of a SentencePiece model. `extra` is one more line of its text."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([*sentences(100), extra]),
        model_writer=model,
        vocab_size=330 if options.get("byte_fallback") else 70,
        character_coverage=1.0,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **{
            key: list(value) if isinstance(value, tuple) else value
            for key, value in options.items()
        },
    )
    return model.getvalue()


COLORFULSCOOP = {
    "pad_id": 0,
    "unk_id": 1,
    "bos_id": 2,
    "eos_id": 3,
    "add_dummy_prefix": False,
    "control_symbols": ("<cls>", "<sep>"),
}
RINNA = {"pad_id": 3, "pad_piece": "[PAD]", "control_symbols": ("[CLS]", "[SEP]", "[MASK]")}


def save_gpt2(folder, tokenizer_class, options):
    """A random GPT-2 whose only tokenizer file is `spiece.model`."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    size = len(SentencePieceProcessor(model_proto=piece_model(**options)))
    sizes = {"vocab_size": size, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 512}
    config = GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, initializer_range=0.3)
    GPT2LMHeadModel(config).save_pretrained(folder)
    (folder / "spiece.model").write_bytes(piece_model(**options))
    names = {"tokenizer_class": tokenizer_class, "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    return folder
