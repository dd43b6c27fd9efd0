"""The model's own files decide its tokens and its start token."""

import json
from itertools import pairwise

import polars as pl
import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from pairscore import PairscoreError, Scorer
from pairscore.loaders.source import locate
from pairscore.loaders.tokenizer import load_tokenizer, tokenizer_of
from pairscore.settings import ModelSettings
from pairscore.tokens.slow import find_pieces
from tests.scores import run
from tests.tiny import Reference, byte_tokenizer, save_model
from tests.tiny_japanese import RINNA, piece_model, sentences, strings

TEXTS = sentences(300, seed=1)
LETTERS = ["<unk>", "▁", *"abcdefghijklmnopqrstuvwxyzABO."]


def loaded_from(folder, masked=False):
    settings = ModelSettings(str(folder))
    return load_tokenizer(locate(settings), settings, transformers.GPT2Config(), masked)


def ids_of(tokenizer, texts):
    tokens = tokenizer.encode(strings(texts), False)
    return [tokens.ids[a:b].tolist() for a, b in pairwise(tokens.bounds)]


def label(folder, tokenizer_class, **more):
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    config = {"tokenizer_class": tokenizer_class, **names, **more}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def unigram(pieces, **specials):
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", **specials
    )


def letters(*extra, **specials):
    return unigram([(piece, -1.0) for piece in (*LETTERS, *extra)], **specials)


def test_a_unigram_tokenizer_json_labelled_as_llamas(tmp_path):
    processor = SentencePieceProcessor(model_proto=piece_model())
    pieces = [(processor.id_to_piece(n), processor.get_score(n)) for n in range(len(processor))]
    save_model("gpt2", tmp_path, unigram(pieces, bos_token="<s>", eos_token="</s>"))
    label(tmp_path, "LlamaTokenizer")
    own = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    right = [each.ids for each in own.encode_batch(TEXTS, add_special_tokens=False)]
    rebuilt = transformers.AutoTokenizer.from_pretrained(tmp_path)
    wrong = rebuilt(TEXTS, add_special_tokens=False).input_ids
    assert wrong != right

    for _ in ("probed", "remembered"):
        assert ids_of(loaded_from(tmp_path), TEXTS) == right
    scorer = Scorer(tmp_path)
    assert scorer.score(TEXTS[:1], level="token")["token_id"].to_list() == right[0]
    assert scorer.provenance["tokenizer"] == "tokenizer.json"


@pytest.mark.parametrize("as_object", [False, True])
def test_dropout_that_training_left_on_is_turned_off(tiny_model, tmp_path, as_object):
    sampling = byte_tokenizer()
    sampling.backend_tokenizer.model.dropout = 0.5
    sampling.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "tokenizer.json").read_text("utf-8"))["model"]["dropout"] == 0.5
    text = "the cat sleeps on the mat."
    scorer = Scorer(tiny_model, tokenizer=sampling if as_object else tmp_path)
    right = Reference(tiny_model).score(text)
    assert scorer.score([text] * 9)["logprob"].to_list() == pytest.approx([right] * 9, abs=1e-4)
    assert sampling.backend_tokenizer.model.dropout == 0.5


def test_sentencepiece_and_unigram_do_not_sample(tmp_path):
    (tmp_path / "spiece.model").write_bytes(piece_model())
    own, config = SentencePieceProcessor(model_proto=piece_model()), transformers.GPT2Config()
    sampling = {"enable_sampling": True, "alpha": 0.1, "nbest_size": -1}
    slow = transformers.BertGenerationTokenizer(
        f"{tmp_path}/spiece.model", sp_model_kwargs=sampling
    )
    assert ids_of(tokenizer_of(slow, config, False), TEXTS) == own.encode(TEXTS)
    assert slow(TEXTS, add_special_tokens=False).input_ids != own.encode(TEXTS)

    fast = unigram([(own.id_to_piece(n), own.get_score(n)) for n in range(len(own))])
    right = fast(TEXTS, add_special_tokens=False).input_ids
    fast.backend_tokenizer.model.alpha = 0.1
    assert ids_of(tokenizer_of(fast, config, False), TEXTS) == right


def test_a_tokenizer_that_opens_with_several_tokens_needs_a_chosen_start(tmp_path):
    save_model("gpt2", tmp_path, byte_tokenizer("<s> </s> $A"))
    with pytest.raises(PairscoreError, match="--bos '<s>', and begin each context with '</s>'"):
        Scorer(tmp_path).score(["x"])
    found = Scorer(tmp_path, bos="<s>", separator="").score({"context": ["</s>"], "text": ["x"]})
    assert found["logprob"].item() == pytest.approx(
        Reference(tmp_path).score("x", "</s>"), abs=1e-4
    )


def test_a_tokenizer_that_agrees_with_its_file_keeps_its_name(tiny_model):
    name = type(transformers.AutoTokenizer.from_pretrained(tiny_model)).__name__
    assert loaded_from(tiny_model).name == name


@pytest.mark.parametrize("amendment", [None, "added", "no prefix"])
def test_a_unigram_tokenizer_model_labelled_as_llamas(tmp_path, amendment):
    (tmp_path / "tokenizer.model").write_bytes(piece_model(byte_fallback=True))
    label(tmp_path, "LlamaTokenizer", add_prefix_space=amendment != "no prefix", legacy=True)
    own = SentencePieceProcessor(model_proto=piece_model(byte_fallback=True))
    if amendment == "added":
        (tmp_path / "added_tokens.json").write_text(json.dumps({"<|user|>": len(own)}))
    if amendment == "no prefix":
        own = SentencePieceProcessor(model_proto=without_prefix(piece_model(byte_fallback=True)))
    tokenizer = loaded_from(tmp_path)
    assert ids_of(tokenizer, TEXTS) == own.encode(TEXTS)
    assert tokenizer.start_id == own.bos_id()
    if amendment == "added":
        texts = ["", "<|user|>猫が<|user|></s>雨", "犬"]
        marked = [len(own), *own.encode("猫が"), len(own), own.eos_id(), *own.encode("雨")]
        assert ids_of(tokenizer, texts) == [[], marked, own.encode("犬")]
        spans = dict.fromkeys(map(tuple, tokenizer.encode(strings(texts[1:2]), True).spans))
        assert "".join(texts[1][start:end] for start, end in spans) == texts[1]


@pytest.mark.parametrize("lower", [False, True])
def test_turn_markers_that_only_the_configuration_adds_to_sentencepiece(tmp_path, lower):
    (tmp_path / "tokenizer.model").write_bytes(piece_model(byte_fallback=True))
    own = SentencePieceProcessor(model_proto=piece_model(byte_fallback=True))
    added = {len(own): {"content": "<|user|>", "special": True}}
    template = "{% for m in messages %}<|user|>{{ m.content }}{% endfor %}"
    chat = {"added_tokens_decoder": added, "chat_template": template, "legacy": True}
    label(tmp_path, "LlamaTokenizer", do_lower_case=lower, **chat)
    tokenizer = loaded_from(tmp_path)
    assert ids_of(tokenizer.for_chat(), ["<|user|>猫が"]) == [[len(own), *own.encode("猫が")]]
    assert tokenizer.pieces()[len(own)] == "<|user|>"
    assert tokenizer.name.startswith("SentencePiece")
    assert ids_of(tokenizer, [" a <unk> b"]) == [own.encode(" a <unk> b")]


def without_prefix(model):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(model)
    proto.normalizer_spec.add_dummy_prefix = False
    return proto.SerializeToString()


END, IM_START, IM_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"


@pytest.mark.parametrize(
    ("specials", "prepended", "configured", "right"),
    [
        ({"eos_token": IM_END}, None, END, END),  # as Qwen's chat models
        ({"bos_token": IM_START, "eos_token": IM_END}, None, IM_START, END),  # SmolLM2-Instruct
        ({"bos_token": IM_START, "eos_token": IM_END}, IM_START, IM_START, END),
        ({"bos_token": "<s>", "eos_token": "</s>"}, "</s>", "<s>", "</s>"),  # XGLM
        ({"bos_token": "<s>", "eos_token": "</s>"}, None, END, "<s>"),
        ({"eos_token": "</s>", "chat_template": "{{ eos_token }}"}, None, END, "</s>"),
        ({"eos_token": "<fin>", "chat_template": "{{ eos_token }}"}, None, "</s>", "</s>"),
        ({"eos_token": "<fin>"}, None, "</s>", "<fin>"),
        ({}, None, END, None),
    ],
)
def test_the_start_token(specials, prepended, configured, right):
    loaded = letters(END, IM_START, IM_END, "<s>", "</s>", "<fin>", **specials)
    number = loaded.convert_tokens_to_ids
    if prepended:
        loaded.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            [prepended, "$A"], special_tokens=[(prepended, number(prepended))]
        )
    ids = dict.fromkeys(("bos_token_id", "eos_token_id"), number(configured))
    tokenizer = tokenizer_of(loaded, transformers.GPT2Config(**ids), masked=False)
    assert tokenizer.start_id == (right and number(right))


def test_a_chat_model_starts_from_the_separator_and_bos_gives_its_marker(tmp_path):
    loaded = letters(END, IM_START, IM_END, bos_token=IM_START, eos_token=IM_END)
    reference = Reference(save_model("gpt2", tmp_path, loaded))
    for bos, start in (("auto", END), (IM_START, IM_START)):
        scorer = Scorer(tmp_path, bos=bos)
        ids = [loaded.convert_tokens_to_ids(start), *reference.ids("Owls hunt.")]
        found = scorer.score(["Owls hunt."])["logprob"].item()
        assert found == pytest.approx(sum(reference.token_scores(ids)), abs=1e-4)
        assert scorer.provenance["start_token"] == start
    assert scorer.score([IM_START + "Owls hunt."])["logprob"].item() == pytest.approx(found)


def test_a_start_token_without_an_embedding(tmp_path):
    loaded = letters(bos_token=END, eos_token=END)
    folder = save_model("gpt2", tmp_path / "model", loaded, vocab_size=len(LETTERS))
    (tmp_path / "in.csv").write_text("text\nOwls hunt.\n")
    with pytest.raises(PairscoreError, match=r"no embedding for the start token .* --bos"):
        Scorer(folder)
    assert run("score", tmp_path / "in.csv", "-m", folder).exit_code == 2
    scorer = Scorer(folder, bos="none")
    assert scorer.score(["Owls hunt."])["status"].item() == "ok"
    with pytest.raises(PairscoreError, match="--eos needs"):
        scorer.score(["Owls hunt."], eos=True)


def test_a_tokenizer_in_memory_is_left_as_it_was():
    loaded = byte_tokenizer("<s> $A </s>")
    loaded.backend_tokenizer.enable_truncation(4)
    before = loaded.backend_tokenizer.to_str()
    tokenizer = tokenizer_of(loaded, transformers.GPT2Config(), masked=False)
    assert loaded.backend_tokenizer.to_str() == before
    text = "Owls hunt at night."
    assert ids_of(tokenizer, [text]) == [byte_tokenizer()(text).input_ids]


def test_rinnas_roberta_opens_with_cls_and_is_lower_cased(tmp_path):
    (tmp_path / "spiece.model").write_bytes(piece_model(**RINNA))
    label(tmp_path, "T5Tokenizer", do_lower_case=True)
    tokenizer, own = (
        loaded_from(tmp_path, True),
        SentencePieceProcessor(model_proto=piece_model(**RINNA)),
    )
    assert tokenizer.frame == ([own.piece_to_id("[CLS]")], [])
    assert tokenizer.mask_id == own.piece_to_id("[MASK]")
    assert ids_of(tokenizer, ["DVDを借りた。"]) == [own.encode("dvdを借りた。")]


@pytest.fixture(scope="module")
def tohoku(tmp_path_factory):
    """A stand-in for tohoku-nlp's BERT: MeCab and WordPiece, in Python."""
    folder = tmp_path_factory.mktemp("tohoku")
    pieces = "[CLS] [PAD] [SEP] [UNK] [MASK] 猫 が は を 鳴 ##い た 。 ガス 株式 会社 の 見 a"
    (folder / "vocab.txt").write_text(pieces.replace(" ", "\n"), "utf-8")
    loaded = transformers.BertJapaneseTokenizer(
        folder / "vocab.txt", word_tokenizer_type="mecab", mecab_kwargs={"mecab_dic": "unidic_lite"}
    )
    return save_model("bert", folder, loaded)


def test_a_slow_tokenizer_is_scored(tohoku):
    reference = Reference(tohoku, transformers.AutoModelForMaskedLM)
    table = {"context": ["猫を見た。"], "text": ["㍿のｶﾞｽと 猫が鳴いた。"]}
    tokens = Scorer(tohoku, method="pll").score(table, level="token")
    assert tokens["token"].to_list() == [*"㍿㍿の", "ｶﾞｽ", *"と猫が鳴いた。"]
    assert tokens["n_unknown"].sum() == 1

    ids = reference.tokenizer(table["context"][0] + table["text"][0]).input_ids
    mask, places = reference.tokenizer.mask_token_id, range(6, len(ids) - 1)
    right = [
        reference.distributions([*ids[:at], mask, *ids[at + 1 :]])[at, ids[at]] for at in places
    ]
    assert tokens["logprob"].to_list() == pytest.approx(list(map(float, right)), abs=1e-4)
    by_word = Scorer(tohoku).score(table, level="token")
    differs = (by_word["logprob"] - tokens["logprob"]).abs() > 1e-5
    assert tokens.filter(differs)["piece"].to_list()[-1] == "鳴"
    pair = {"item": [1, 1], "text": ["猫が鳴いた。", "猫は鳴いた。"]}
    assert Scorer(tohoku, method="cloze").score(pair)["n_tokens"].to_list() == [1, 1]


def test_tokens_that_cannot_be_placed_get_a_status(tmp_path):
    save_model("gpt2", tmp_path, transformers.ByT5Tokenizer(extra_ids=0))
    scorer = Scorer(tmp_path)
    assert scorer.score(["a 猫"])["n_tokens"].item() == 5
    found = scorer.score(["a b", "a 猫"], level="word", words="whitespace")
    assert found["status"].to_list() == ["ok", "ok", "its tokens cannot be found in its text"]
    assert found.filter(pl.col("item") == 0)["n_tokens"].to_list() == [1, 2]


@given(
    st.lists(st.tuples(st.sampled_from(["ab", "É", "猫", "ｶﾞ", "?"]), st.sampled_from(["", " "])))
)
def test_pieces_are_found_where_they_were_written(parts):
    text = "".join(word + gap for word, gap in parts)
    folded = {"É": "e", "ｶﾞ": "ガ", "?": None}
    spans = find_pieces(text, [folded.get(word, word) for word, _ in parts])
    for (word, _), (start, end) in zip(parts, spans, strict=True):
        assert text[start] == word[0] and set(text[start:end]) <= {*word, " "}
    assert find_pieces(text + "z", ["y", *(word for word, _ in parts)]) is None


def test_smollm2_instruct():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        source, config = locate(ModelSettings(name)), transformers.AutoConfig.from_pretrained(name)
        own = tokenizers.Tokenizer.from_file(str(source.file("tokenizer.json")))
    except (PairscoreError, OSError) as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    tokenizer = load_tokenizer(source, ModelSettings(name), config, masked=False)
    assert tokenizer.start_id == own.token_to_id(END)
    texts = ["Owls hunt.", "In  1984,\n\n2 of 30 ran ½ a mile."]
    assert ids_of(tokenizer, texts) == [each.ids for each in own.encode_batch(texts)]
