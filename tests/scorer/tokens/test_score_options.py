"""Leading spaces, end tokens, predictors, frequencies and words, against plain transformers."""

import math
import sys

import polars as pl
import pytest

from pairscore import PairscoreError, Scorer
from pairscore.engine.engine import Engine
from pairscore.settings import ModelSettings, Request
from tests.scorer.stimuli.reading import stimuli
from tests.tiny import Reference

TEXT = "Zebras sleep, the cat hunts."


@pytest.fixture(scope="module")
def scorer(tiny_model):
    return Scorer(tiny_model)


@pytest.fixture(scope="module")
def startless(tiny_model):
    return Scorer(tiny_model, bos="none")


@pytest.fixture(scope="module")
def reference(tiny_model):
    return Reference(tiny_model)


@pytest.fixture
def counts(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text('word,count\nthe,50\nThe,10\ncat,30\nsleep,8\nhunts,2\n",",900\n')
    return path


def test_a_leading_space_goes_only_before_a_text_without_context(scorer, reference):
    table = {"context": [None, "雨。"], "text": ["the cat", "猫"]}
    found = scorer.score(table, leading_space=True)
    right = [reference.score(" the cat"), reference.score("猫", "雨。")]
    assert found["logprob"].to_list() == pytest.approx(right, abs=1e-4)
    assert not found["crosses_boundary"].any()
    words = scorer.score(["the cat"], level="word", leading_space=True)
    assert words.select("word", "start", "end").rows() == [("the", 0, 3), ("cat", 4, 7)]
    assert words["logprob"][0] == pytest.approx(reference.score(" the"), abs=1e-4)


def test_the_end_token_is_scored_once_with_the_last_unit(scorer, reference):
    right = reference.score("the cat</s>")
    found = scorer.score(["the cat", "the cat</s>", ""], eos=True)
    assert found["logprob"].to_list() == pytest.approx([right, right, None], abs=1e-4)
    last = scorer.score(["the cat"], level="token", eos=True).row(-1, named=True)
    assert last.items() >= {"piece": "</s>", "token": "", "start": 7, "end": 7}.items()
    units = [reference.score("the"), reference.score(" cat</s>", "the")]
    for level, more in (("word", []), ("region", [0])):
        found = scorer.score([{"regions": ["the", "cat", ""]}], level=level, eos=True)
        assert found["logprob"].to_list() == pytest.approx(units + more, abs=1e-4)


def test_the_end_token_ends_the_last_word_under_the_correction(scorer, reference):
    table, options = {"context": ["Owls"], "text": ["the cat"]}, {"level": "word"}
    without = scorer.score(table, word_correction=True, **options)["logprob"]
    found = scorer.score(table, word_correction=True, eos=True, **options)["logprob"]
    pieces = reference.tokenizer.convert_ids_to_tokens(range(len(reference.tokenizer)))
    after = reference.distributions([0, *reference.ids("Owls the cat")])[-1]
    boundary = after[[n for n, p in enumerate(pieces) if p[0] == "Ġ" or p == "</s>"]].logsumexp(0)
    right = [without[0], without[1] + (after[2] - boundary).item()]
    assert found.to_list() == pytest.approx(right, abs=1e-4)


@pytest.mark.parametrize("level", ["sentence", "word", "token"])
def test_predictors_describe_the_first_tokens_distribution(scorer, reference, level):
    found = scorer.score([TEXT], level=level, predictors="entropy,rank", top_k=3)
    ids = reference.ids(TEXT)
    before = reference.distributions([0, *ids])
    firsts = found["n_tokens"].cum_sum().shift(fill_value=0)
    for row, at in zip(found.iter_rows(named=True), firsts, strict=True):
        logprobs, top = before[at], before[at].topk(3)
        entropy = -(logprobs.exp() * logprobs).sum().item() / math.log(2)
        assert row["entropy"] == pytest.approx(entropy, abs=1e-4)
        assert row["rank"] == 1 + (logprobs > logprobs[ids[at]]).sum()
        assert row["top_pieces"] == reference.tokenizer.convert_ids_to_tokens(top.indices)
        assert row["top_logprobs"] == pytest.approx(top.values.tolist(), abs=1e-4)


def test_a_bare_context_gets_its_likeliest_next_tokens(scorer, reference):
    after = reference.distributions([0, *reference.ids("the cat")])[-1]
    for table in ({"context": ["the cat "]}, {"context": ["the cat", "a"], "text": ["", "b"]}):
        row = scorer.score(table, top_k=3, predictors="entropy,rank").row(0, named=True)
        assert row["top_logprobs"] == pytest.approx(after.topk(3).values.tolist(), abs=1e-4)
        assert row["entropy"] == pytest.approx(-float(after.exp() @ after) / math.log(2), abs=1e-4)
        assert row.items() >= {"logprob": None, "rank": None, "n_tokens": 0, "status": "ok"}.items()
    pair = {"context": ["the"], "sentence_good": ["cat"], "sentence_bad": [None]}
    assert scorer.score(pair, top_k=3)["status"].to_list() == ["ok", "missing text"]
    pair["sentence_bad"] = [" "]
    assert scorer.score(pair, top_k=3)["status"].to_list() == ["ok", "empty text"]


def test_a_sentence_has_its_surprisal_in_bits(scorer, reference):
    found = scorer.score([TEXT])["surprisal"].item()
    assert found == pytest.approx(-reference.score(TEXT) / math.log(2), abs=1e-4)


def test_a_unit_without_a_scored_first_token_has_no_predictors(startless):
    table = [{"regions": ["Zebras", "", "sleep"]}]
    found = startless.score(table, level="region", predictors="rank", top_k=10**4)
    for name in ("rank", "top_pieces", "top_logprobs"):
        assert found[name].is_null().to_list() == [True, True, False]
    assert found["top_pieces"][2].null_count() == 3  # the head's rows past the vocabulary


def test_a_word_with_an_unscored_token_is_null(startless, reference):
    found = startless.score(["Zebras sleep"], level="word")
    right = sum(reference.token_scores(reference.ids("Zebras sleep"))[-found["n_tokens"][1] :])
    assert found["n_tokens"][0] > 0
    assert found["logprob"].to_list() == pytest.approx([None, right], abs=1e-4)
    assert found.select("surprisal", "mean_logprob").row(0) == (None, None)


def test_each_given_word_that_is_not_blank_is_one_row(scorer):
    words = ["the", " c", "at ", None, "\x1f", "New York", "𩸽", "\u200b", "."]
    table = {"text": [" the cat  New York𩸽\u200b. ", "a b", "a"], "words": [words, ["a"], ["ab"]]}
    found = scorer.score(table, level="word", verbatim=True)
    assert found["word"].to_list() == [
        "the",
        "c",
        "at",
        "New York",
        "𩸽",
        "\u200b",
        ".",
        None,
        None,
    ]


def test_frequencies_from_a_table(scorer, counts):
    unigram = [math.log(count / 100) for count in (1, 8, 60, 30, 2)]  # Zebras is unseen
    words = scorer.score([TEXT], level="word", frequencies=counts)
    assert words["unigram_logprob"].to_list() == pytest.approx(unigram)
    assert words["slor"].to_list() == pytest.approx(
        (words["logprob"] - pl.Series(unigram)).to_list()
    )
    assert words["n_unseen"].to_list() == [1, 0, 0, 0, 0]
    sentence = scorer.score([TEXT + " !"], frequencies=counts).row(0, named=True)
    assert sentence["slor"] == pytest.approx((sentence["logprob"] - sum(unigram)) / 5)
    assert (sentence["n_words"], sentence["n_unseen"]) == (5, 1)
    assert scorer.score([TEXT + " <eos>"], frequencies=counts)["n_words"].item() == 5

    table = [{"regions": ["Zebras sleep", "", "the cat hunts", "."]}]
    regions = scorer.score(table, level="region", frequencies=counts)
    assert regions["unigram_logprob"].to_list() == pytest.approx(
        [sum(unigram[:2]), 0, sum(unigram[2:]), None]
    )
    assert regions["slor"].is_null().to_list() == [False, True, False, True]


def test_slor_is_null_where_a_token_is_unscored(startless, counts):
    found = startless.score({"context": [None, "a"], "text": [TEXT] * 2}, frequencies=counts)
    assert found["slor"].is_null().to_list() == [True, False]


def test_a_changed_table_is_read_again_and_changes_the_provenance(scorer, counts):
    def outcome():
        found = scorer.score(["cat"], frequencies=counts)["unigram_logprob"].item()
        return found, scorer.provenance["frequencies"]

    _, before = outcome()
    counts.write_text("Word,Freq\ncat,1\ndog,3\n")
    found, after = outcome()
    assert found == pytest.approx(math.log(0.25)) and after != before


@pytest.mark.parametrize(
    ("language", "words"),
    [
        ("en", "Cats don't ?"),
        ("tr", "İyi Işık ?"),
        ("ja", "学生が 10 ?"),
        ("ko", "도서관에서 읽었다. ?"),
        ("zh", "這個 學生 ?"),
    ],
)
def test_wordfreq_looks_up_each_word_as_it_is_written(scorer, language, words):
    wordfreq = pytest.importorskip("wordfreq")
    found = scorer.score({"word": words.split()}, word_rows="word", frequencies=language)
    right = [math.log(wordfreq.word_frequency(word, language)) for word in words.split()[:2]]
    assert found["unigram_logprob"].to_list() == pytest.approx([*right, None])
    assert found["n_unseen"].sum() == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the,50\ncat,3\n", "columns 'word' and 'count'"),
        ("word,count\nthe,5\ncat,many\n", "row 2 below the header: 'many' is not a"),
        ("word,count\nthe,-5\n", "'-5' is not a count"),
        ("word,count\nthe,0\n", "counts no word"),
    ],
)
def test_a_bad_table_names_its_fault(scorer, counts, content, message):
    counts.write_text(content)
    with pytest.raises(PairscoreError, match=message):
        scorer.score([TEXT], frequencies=counts)


def test_frequencies_that_cannot_be_had(scorer, counts, monkeypatch):
    with pytest.raises(PairscoreError, match="no such file"):
        scorer.score([TEXT], frequencies="missing.csv")
    with pytest.raises(PairscoreError, match="not to --level token"):
        scorer.score([TEXT], frequencies=counts, level="token")
    monkeypatch.setitem(sys.modules, "wordfreq", None)
    with pytest.raises(PairscoreError, match=r"pip install '.\[frequencies\]'"):
        scorer.score([TEXT], frequencies="en")


@pytest.mark.parametrize("level", ["sentence", "region", "word", "token"])
def test_every_chunk_has_the_same_columns(tiny_model, counts, level):
    request = Request(
        level,
        word_correction=level != "token",
        truncate=True,
        stride=5,
        eos=True,
        leading_space=True,
        predictors=("entropy", "rank"),
        top_k=2,
        frequencies=None if level == "token" else counts,
    )
    work = stimuli(pl.DataFrame({"regions": [["a", "b"], None]}))
    engine, schemas = Engine(ModelSettings(tiny_model)), []
    engine.check(request)
    for chunk in (work, work[1:], work[:0]):
        batch = engine.prepare(chunk, request)
        schemas.append(engine.finish(batch, engine.run(batch)).results.schema)
    assert schemas[0] == schemas[1] == schemas[2]
    assert set(request.added_columns) < set(schemas[0])
