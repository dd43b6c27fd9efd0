import pytest

from pairscore import PairscoreError

JAPANESE = ["太郎は表を見た。", "花子がソファで寝た。", "東京都"]
WESTERN = ["The café isn’t open.", "“Größe” costs €5 – naïve?", "Il va à Nîmes."]


def table(sentences):
    return "item,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(sentences))


@pytest.mark.parametrize("named", [None, "cp1252"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_decides(read, codec, named):
    content = table(JAPANESE + WESTERN).encode(codec)
    assert read(content, encoding=named)["text"].to_list() == JAPANESE + WESTERN


@pytest.mark.parametrize(
    ("codec", "sentence", "line"),
    [
        ("cp1252", "La città è bella.", 3),
        ("mac_roman", "The café is shut.", 3),
        ("cp1253", "Η γάτα κοιμάται.", 3),
        ("cp1255", "החתול ישן.", 3),
        *((codec, JAPANESE[0], 3) for codec in ("cp932", "euc_jp", "iso2022_jp")),
        *((codec, "Owls hoot.", 1) for codec in ("utf-16-le", "utf-16-be")),
    ],
)
def test_any_other_encoding_is_refused_until_it_is_named(read, codec, sentence, line):
    content = table(["Owls hunt.", sentence]).encode(codec)
    with pytest.raises(PairscoreError, match=rf"in.csv, line {line}: .*--encoding.*cp1252.*cp932"):
        read(content)
    assert read(content, encoding=codec)["text"][1] == sentence


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [("in.csv", "text\n", "{}"), ("in.txt", "\n", "{}"), ("in.json", "[\n", '{{"text": "{}"}},')],
)
def test_the_only_sign_may_be_far_down(read, monkeypatch, name, start, line):
    monkeypatch.setattr("pairscore.io.text._HEAD_CHARACTERS", 50)
    lines = [line.format(text) for text in ["Owls hunt."] * 20 + ["Le café."]]
    with pytest.raises(PairscoreError, match=r"line 22: .*--encoding"):
        read((start + "\n".join(lines)).encode("cp1252"), name)


def test_the_flag_is_obeyed_for_bytes_that_are_also_utf8(read):
    content = table(["学"]).encode("gb18030")
    assert read(content)["text"][0] == "ѧ"
    assert read(content, encoding="gb18030")["text"][0] == "学"


def test_no_character_is_taken_for_damage(read):
    frame = read(table(["\ufdd0 \ufffd"]))
    assert frame.select("text", "fault").rows() == [("\ufdd0 \ufffd", None)]


def test_shift_jis_means_what_windows_means(read):
    assert read(table(["①"]).encode("cp932"), encoding="Shift_JIS")["text"][0] == "①"


def test_a_stray_nul_does_not_make_utf16(read):
    assert read("item,text\n1,Owls hunt.\0\n")["text"][0] == "Owls hunt.\0"


def test_an_unknown_encoding_and_a_binary_file_are_refused(read):
    with pytest.raises(PairscoreError, match="--encoding klingon"):
        read("text\na\n", encoding="klingon")
    with pytest.raises(PairscoreError, match="not text"):
        read(bytes(range(256)) * 4)
