"""Pseudo-log-likelihood and cloze against a plain loop over masked copies."""

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from pairscore import PairscoreError, Scorer
from pairscore.models.linear import pack_linears
from pairscore.plan.masks import plan_masks
from pairscore.plan.sequences import Sequences
from pairscore.tokens.cloze import find_slots
from tests.hub import hub_model
from tests.tiny import MASKED_FAMILIES, Reference, save_model, unigram_tokenizer
from tests.tiny_japanese import RINNA, piece_model
from tests.tiny_trees import sequences_of


def masked_score(reference, ids, place, stop):
    copy = [*ids[:place], *[reference.tokenizer.mask_token_id] * (stop - place), *ids[stop:]]
    return reference.distributions(copy)[place, ids[place]].item()


def plain_pll(reference, context, text, within_word):
    encoded = reference.tokenizer(f"{context} {text}".strip())
    ids, words = encoded.input_ids, encoded.word_ids()
    total = 0.0
    for place in range(1 + len(reference.ids(context)), len(ids) - 1):
        stop = place + (words[place:].count(words[place]) if within_word else 1)
        total += masked_score(reference, ids, place, stop)
    return total


@pytest.mark.parametrize("method", ["pll", "pll-word"])
@pytest.mark.parametrize("family", [*MASKED_FAMILIES, "google-bert/bert-base-cased"])
def test_pseudo_log_likelihood(tmp_path, family, method, caplog):
    caplog.set_level("INFO", "pairscore")
    name = hub_model(family) if "/" in family else save_model(family, tmp_path)
    rows = [
        ("", "The traveler lost the souvenir."),
        ("", "The traveler lost a souvenir."),
        ("Owls hunt.", "Voles hide."),
    ]
    found = Scorer(name, method=method, batch_tokens=90).score(
        [{"context": c, "text": t} for c, t in rows]
    )
    reference = Reference(name, transformers.AutoModelForMaskedLM)
    right = [plain_pll(reference, *row, method == "pll-word") for row in rows]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-3)
    assert "slower" not in caplog.text


@pytest.fixture(scope="module")
def fusing(tmp_path_factory):
    """Like XLM-R, its tokenizer fuses particles with their neighbours."""
    folder = tmp_path_factory.mktemp("fusing")
    return save_model(
        "xlm-roberta", folder, unigram_tokenizer("<s> $A </s>"), max_position_embeddings=20
    )


def test_cloze_makes_the_slot_a_token_and_takes_one_pass_a_pair(fusing):
    scorer, reference = (
        Scorer(fusing, method="cloze"),
        Reference(fusing, transformers.AutoModelForMaskedLM),
    )
    passes = []
    scorer._engine.model.readout.module.get_input_embeddings().register_forward_hook(
        lambda _m, inputs, _o: passes.append(len(inputs[0]))
    )
    found = scorer.score([{"context": ["雨。"], "s_ha": "猫は鳴いた。", "s_ga": "猫が鳴いた。"}])
    pieces = [["<s>", *f"▁雨。猫{particle}鳴いた。", "</s>"] for particle in "はが"]
    right = [
        masked_score(reference, reference.tokenizer.convert_tokens_to_ids(one), 5, 6)
        for one in pieces
    ]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert found["n_tokens"].to_list() == [1, 1]
    assert passes == [1]


def test_cloze_reads_a_longer_filler_left_to_right(fusing):
    scorer, reference = (
        Scorer(fusing, method="cloze"),
        Reference(fusing, transformers.AutoModelForMaskedLM),
    )
    found = scorer.score(
        {"item": [0, 0, 1], "text": ["the cat sleep.", "the cat sleeps.", "the cat."]}
    )
    short, long = (reference.tokenizer(text).input_ids for text in found["text"][:2])
    right = [
        masked_score(reference, short, 3, 4),
        masked_score(reference, long, 3, 5) + masked_score(reference, long, 4, 5),
        None,
    ]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert "no other variant" in found["status"][2]


@pytest.mark.parametrize(
    ("texts", "fillers"),
    [
        (["The cats sleep.", "The cat sleep."], ["cats", "cat"]),
        (["He has not left.", "He has left."], ["not left", "left"]),
        (["猫は", "猫が"], ["は", "が"]),
        (["猫だ", "猫"], ["猫だ", "猫"]),
    ],
)
def test_slots(texts, fillers):
    slots = find_slots(pl.DataFrame({"_item": "a", "_context": None, "_text": texts}))
    assert [text[a:b] for text, (a, b) in zip(texts, slots, strict=True)] == fillers


def test_the_length_limit_counts_special_tokens_and_the_position_offset(fusing):
    assert Scorer(fusing).score(["雨" * 15, "雨" * 16])["logprob"].is_null().to_list() == [
        False,
        True,
    ]


def test_rinnas_roberta_gets_its_cls_and_positions_from_zero(tmp_path):
    processor = SentencePieceProcessor(model_proto=piece_model(**RINNA))
    config = transformers.RobertaConfig(
        vocab_size=len(processor), pad_token_id=3, **MASKED_FAMILIES["xlm-roberta"]
    )
    model = transformers.RobertaForMaskedLM(config).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "spiece.model").write_bytes(piece_model(**RINNA))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')

    ids = torch.tensor([processor.piece_to_id("[CLS]"), *processor.encode("猫がdvdを借りた。")])
    places = torch.arange(len(ids))
    copies = torch.where(places[1:, None] == places, processor.piece_to_id("[MASK]"), ids)
    logprobs = model(copies, position_ids=places.expand_as(copies)).logits.log_softmax(-1)
    right = logprobs[places[:-1], places[1:], ids[1:]].sum().item()
    found = Scorer(tmp_path, method="pll").score(["猫がDVDを借りた。"])["logprob"][0]
    assert found == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize("fault", ["raises", "is wrong"])
def test_a_fast_path_that_fails_falls_back(tmp_path, monkeypatch, caplog, fault):
    def pack_badly(module, *arguments, **options):
        module.get_input_embeddings().weight.data = 2 * module.get_input_embeddings().weight
        if fault == "raises":
            module.bert.embeddings = None
        return pack_linears(module, *arguments, **options)

    monkeypatch.setattr("pairscore.loaders.packing.pack_linears", pack_badly)
    caplog.set_level("INFO", "pairscore")
    folder = save_model("bert", tmp_path / "model")
    right = plain_pll(Reference(folder, transformers.AutoModelForMaskedLM), "", "Owls hunt.", False)
    found = Scorer(folder, method="pll").score(["Owls hunt."])["logprob"][0]
    assert found == pytest.approx(right, abs=1e-4)
    assert "keeps its own linear layers" in caplog.text


def test_causal_options_are_refused(fusing):
    with pytest.raises(PairscoreError, match="own start token"):
        Scorer(fusing, bos="none")
    with pytest.raises(PairscoreError, match="needs a causal LM"):
        Scorer(fusing).score(["a b"], word_correction=True)


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 1), st.integers(-1, 1)), min_size=1, max_size=4),
        max_size=8,
    )
)
def test_each_distinct_masked_copy_is_planned_once(rows):
    plain = sequences_of([[token for token, _ in row] for row in rows])
    groups = np.array([group for row in rows for _, group in row], np.int32)
    plan = plan_masks(Sequences(plain.ids, plain.bounds, plain.first, groups))
    right = {}
    for origin, row in zip(plain.bounds, rows, strict=False):
        for place, (_, group) in enumerate(row):
            stop = next((i for i in range(place, len(row)) if row[i][1] != group), len(row))
            copy = tuple("M" if place <= i < stop else token for i, (token, _) in enumerate(row))
            if group >= 0:
                right.setdefault(copy, []).append(origin + place)
    found = {}
    for c in range(len(plan.start)):
        copy = tuple(
            "M" if plan.low[c] <= i < plan.high[c] else plan.ids[i]
            for i in range(plan.start[c], plan.stop[c])
        )
        found[copy] = plan.scored[plan.edge_bounds[c] : plan.edge_bounds[c + 1]].tolist()
    assert found == right
    assert len(plan.start) == len(right)
