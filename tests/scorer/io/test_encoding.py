import pytest

from pairscore import PairscoreError

JAPANESE = ["太郎は表を見た。", "花子がソファで寝た。", "東京都"]
WESTERN = ["The café isn’t open.", "“Größe” costs €5 – naïve?", "Il va à Nîmes."]


def table(sentences):
    return "item,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(sentences))


@pytest.mark.parametrize(
    ("codec", "sentences"),
    [
        *((codec, JAPANESE + WESTERN) for codec in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *((codec, JAPANESE) for codec in ("utf-16-le", "utf-16-be", "euc_jp", "iso2022_jp")),
        ("utf-16-le", ["Owls hunt."]),
        ("cp932", [*JAPANESE, "①㈱のｶﾞｽ～"]),
        ("cp932", ["猫が"]),
        ("euc_jp", ["猫が"]),
        ("cp1252", WESTERN),
        *((codec, ["は", "が"] * 30) for codec in ("cp932", "euc_jp")),
        ("cp1252", ["Owls don’t hunt."]),  # also valid Shift_JIS
    ],
)
def test_the_encoding_is_recognised(read, codec, sentences):
    frame = read(table(sentences).encode(codec))
    assert frame["text"].to_list() == sentences
    assert frame["fault"].null_count() == len(sentences)


@pytest.mark.parametrize(("codec", "last"), [("cp932", JAPANESE[0]), ("cp1252", WESTERN[0])])
def test_the_only_sign_may_be_on_the_last_line(read, small_blocks, codec, last):
    assert read(table(["Owls hunt."] * 200 + [last]).encode(codec))["text"][-1] == last


@pytest.mark.parametrize(
    ("codec", "sentence", "word"),
    [
        ("gbk", "猫在睡觉。", "猫在睡觉"),
        ("big5", "我們不在一個大學。", "我們不在一個大學"),
        ("cp949", "고양이가 잔다.", "고양이가"),
        ("cp1251", "Кошка спит.", "Кошка"),
        ("cp1250", "Koty śpią na łóżku.", "łóżku"),
        ("cp1250", "Kočka spí na střeše.", "střeše"),
        ("cp1254", "Kedi çatıda uyuyor değil mi?", "çatıda"),
        ("cp932", "東京都", "東京都"),
    ],
)
def test_a_guess_shows_a_word_and_names_the_flag(read, caplog, codec, sentence, word):
    assert read(table([sentence]).encode(codec))["text"][0] == sentence
    (notice,) = caplog.messages
    assert word in notice and "--encoding" in notice


@pytest.mark.parametrize(("codec", "word"), [("mac_roman", "café"), ("cp1252", "naïve")])
def test_the_flag_corrects_a_wrong_guess(read, caplog, codec, word):
    content = table([f"The {word} owls saw it today."]).encode(codec)
    misread = read(content)["text"][0].split()[1]
    assert misread != word and repr(misread) in caplog.text
    caplog.clear()
    assert read(content, encoding=codec)["text"][0] == f"The {word} owls saw it today."
    assert not caplog.messages


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_gets_no_notice(read, caplog, codec):
    assert read(table(JAPANESE).encode(codec)).height == 3 and not caplog.messages


@pytest.mark.parametrize("named", ["cp1252", "cp932"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flag_for_another_table_does_not_garble_unicode(read, caplog, codec, named):
    assert read(table(WESTERN).encode(codec), encoding=named)["text"].to_list() == WESTERN
    assert (f"not read as {named}" in caplog.text) == (codec == "utf-8")


@pytest.mark.parametrize(
    ("codec", "sentences"), [("cp1252", ["We met at the café"]), ("gbk", ["女"] * 2000 + ["男"])]
)
def test_the_flag_holds_for_a_file_that_only_begins_like_utf8(read, codec, sentences):
    content = table(sentences).rstrip().encode(codec)
    assert read(content, encoding=codec)["text"].to_list() == sentences


def test_the_word_in_the_notice_is_one_that_a_wrong_guess_would_spoil(read, caplog):
    read(table(["El niño pidió información."]).encode("cp1252"))
    assert "gives 'ni" in caplog.text


def test_a_header_is_the_only_sign_among_numbers(read):
    content = "被験者,item,setting,評定\n" + "".join(f"{n},1,C+S+A,7\n" for n in range(150))
    assert read(content.encode("cp932")).columns[:4] == ["被験者", "item", "setting", "評定"]
    with pytest.raises(PairscoreError, match=r"line 1: the header is not utf-8.*--encoding"):
        read(content.encode("cp932"), encoding="utf-8")


def test_no_character_is_taken_for_damage(read):
    frame = read(table(["\ufdd0 \ufffd"]))
    assert frame.select("text", "fault").rows() == [("\ufdd0 \ufffd", None)]


@pytest.mark.parametrize("sentence", ["Owls hunt.", JAPANESE[0]])
def test_one_damaged_line_costs_one_row(read, sentence):
    lines = table([sentence] * 40).encode().splitlines(keepends=True)
    lines[30] = b"29,\xff\xfe broken\n"
    frame = read(b"".join(lines))
    assert frame.drop_nulls("fault").select("line", "item").rows() == [(31, "29")]
    assert frame["text"].to_list().count(sentence) == 39


def test_shift_jis_means_what_windows_means(read):
    assert read(table(["①"]).encode("cp932"), encoding="Shift_JIS")["text"][0] == "①"


def test_a_stray_nul_does_not_make_utf16(read):
    assert read("item,text\n1,Owls hunt.\0\n")["text"][0] == "Owls hunt.\0"


def test_an_unknown_encoding_and_a_binary_file_are_refused(read):
    with pytest.raises(PairscoreError, match="--encoding klingon"):
        read("text\na\n", encoding="klingon")
    with pytest.raises(PairscoreError, match="not text"):
        read(bytes(range(256)) * 4)


def test_an_older_chardet_is_not_asked(read, monkeypatch):
    monkeypatch.setattr("chardet.__version__", "6.0.0.post1")
    for codec in ("utf-8", "utf-8-sig", "utf-16"):
        assert read(table(JAPANESE).encode(codec))["text"].to_list() == JAPANESE
    with pytest.raises(PairscoreError, match=r"--encoding.*upgrade chardet"):
        read(table(JAPANESE).encode("cp932"))
