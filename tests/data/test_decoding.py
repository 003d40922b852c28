import pytest

from glotfit.errors import DataError

SENTENCES = {
    "cp1252": ["Das Frühstück war großartig.", "Le café était déjà froid.", "It’s a “fine” place – really."],
    "cp1250": ["Příliš dlouhé čekání na večeři.", "Pokoj byl čistý a útulný.", "Děkujeme, určitě přijedeme."],
    "cp1251": ["Очень вкусный завтрак.", "Номер был грязный и шумный.", "Мы обязательно вернёмся."],
    "koi8-r": ["Очень вкусный завтрак.", "Номер был грязный и шумный.", "Мы обязательно приедем."],
    "cp1254": ["Kahvaltı çok güzeldi.", "Oda kirliydi ve ışık yanmıyordu.", "Teşekkürler, yine geleceğiz."],
    "shift_jis": [
        "朝食がとてもおいしかったです。",
        "部屋は狭くてうるさかった。",
        "また泊まりたいと思います。",
    ],
    "gbk": ["早餐非常好吃，服务也很周到。", "房间又小又吵，不会再来了。", "我们下次还会住这家酒店。"],
    "big5": ["早餐非常好吃，服務也很周到。", "房間又小又吵，不會再來了。", "我們下次還會住這家飯店。"],
    "euc_kr": ["아침 식사가 정말 맛있었습니다.", "방이 작고 시끄러웠어요.", "다음에 또 오고 싶습니다."],
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_legacy_encoding_is_guessed_and_shown(write, as_csv, load, finding, encoding):
    corpus = load(write("a.csv", as_csv(zip(SENTENCES[encoding], "aba", strict=True)), encoding))
    assert [row.text for row in corpus.train] == SENTENCES[encoding]
    assert SENTENCES[encoding][0][:8] in finding(corpus, "--encoding").message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings_need_no_guess(write, as_csv, load, labelled, reviews, encoding):
    name = write("a.csv", as_csv(reviews), encoding)
    assert labelled(name) == reviews
    assert load(name, detect_lang=False).findings == []


def test_the_first_accent_may_come_late(write, as_csv, load, finding):
    texts = [f"plain text number {n} and a little more" for n in range(9000)] + SENTENCES["cp1252"]
    corpus = load(write("a.csv", as_csv((text, n % 2) for n, text in enumerate(texts)), "cp1252"))
    assert [row.text for row in corpus.train] == texts
    assert finding(corpus, "cp1252").lines == [9002]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("encoding", "copies"), [("utf-8-sig", 1), ("utf-8", 1), ("utf-8", 2000)])
def test_a_bad_byte_is_an_error_with_its_line(write, as_csv, load, reviews, encoding, copies, newline):
    content = as_csv(reviews * copies, lineterminator=newline).encode(encoding) + b"cut short \xc3,neg"
    with pytest.raises(DataError, match=rf"(?s)a.csv, line {8 * copies + 2}: .* not utf-8.*--encoding"):
        load(write("a.csv", content))


def test_a_file_of_two_encodings_is_refused(write, as_csv, load, reviews):
    name = write("a.csv", as_csv(reviews).encode() + "Le café était froid,neg\n".encode("cp1252"))
    with pytest.raises(DataError, match=r"(?s)line 10: .* not utf-8, though those of line 4.*--encoding cp"):
        load(name)
    assert list(load(name, encoding="cp1252").train)[-1].text == "Le café était froid"


@pytest.mark.parametrize("newline", ["\n", "\r"])
@pytest.mark.parametrize("start", range(3))
def test_a_character_may_lie_across_two_blocks(write, inputs, newline, start):
    texts = ["x" * start + "朝食" * 100_000, "é", *["plain"] * 50_000, "部屋"]
    assert [row.text for row in inputs(write("a.txt", newline.join(texts)), task="lm")] == texts


def test_the_first_accent_may_come_late_in_a_long_line(write, inputs):
    text = "plain " * 50_000 + "café"
    assert [row.text for row in inputs(write("a.txt", text), task="lm")] == [text]


def test_damaged_utf16_is_an_error(write, as_csv, load, reviews):
    with pytest.raises(DataError, match="some bytes are not utf-16"):
        load(write("a.csv", as_csv(reviews).encode("utf-16") + b"\x00\xd8a\x00"))


@pytest.mark.parametrize("start", ["BMW", "MZ", "ID3"])
def test_a_text_may_begin_as_a_binary_format_does(write, as_csv, labelled, reviews, start):
    rows = [(f"{start} fährt gut", "pos"), *reviews]
    assert labelled(write("a.csv", as_csv(rows))) == rows


def test_the_encoding_flag_wins_and_a_wrong_one_is_an_error(write, as_csv, load, labelled):
    rows = [(text, "ab"[n % 2]) for n, text in enumerate(SENTENCES["cp1251"])]
    name = write("a.csv", as_csv(rows), "mac-cyrillic")
    assert labelled(name, encoding="mac-cyrillic") == rows
    with pytest.raises(DataError, match=r"(?s)line 2.*--encoding"):
        load(name, encoding="utf-8")


@pytest.mark.parametrize("inside", ["\u2028", "\u2029", "\x85", "\r", "\x0c", "\x1c"])
def test_other_line_separators_do_not_shift_parallel_files(write, pairs, inside):
    write("a.en", f"One{inside}more\nTwo\nThree\n")
    write("a.de", "Eins\r\nZwei\r\nDrei")
    assert pairs("a.en+a.de") == [
        ("en-de", f"One{inside}more", "Eins"),
        ("en-de", "Two", "Zwei"),
        ("en-de", "Three", "Drei"),
    ]


def test_unequal_files_are_refused_with_both_counts(write, pairs):
    with pytest.raises(DataError, match=r"a.en has 5 lines and a.de has 3 lines"):
        pairs(write("a.en", "a\nb\nc\n\ne\n") + "+" + write("a.de", "a\nb\nc\n"))


def test_blank_lines_at_the_end_do_not_make_files_unequal(write, pairs):
    assert len(pairs(write("a.en", "One\rTwo\r") + "+" + write("a.de", "Eins\nZwei\n\n\n"))) == 2


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_documents(write, load, newline):
    name = write("a.txt", "One, two.\n  Three\n\nFour\n".replace("\n", newline))
    lines = load(name, task="lm")
    assert ([row.text for row in lines.train], lines.skipped) == (["One, two.", "  Three", "Four"], 1)
    paragraphs = load(name, task="lm", document_delimiter="\\n\\n")
    assert [(row.text, row.line) for row in paragraphs.train] == [("One, two.\n  Three", 1), ("Four\n", 4)]


def test_a_few_accents_are_read_in_the_language_around_them(write, as_csv, labelled):
    texts = ["Soba je bila čista", "Ova kuća je hladna", *(f"Ostali smo {n} dana" for n in range(2, 12))]
    rows = [(text, ("dobro", "slabo")[n % 2]) for n, text in enumerate(texts)]
    assert labelled(write("a.csv", as_csv(rows), "cp1250")) == rows


@pytest.mark.parametrize("encoding", ["cp1251", "gbk", "shift_jis"])
@pytest.mark.parametrize("copies", [1, 4000])
def test_legacy_text_among_many_english_rows(write, as_csv, labelled, encoding, copies):
    texts = [f"The parcel came after {n} days" for n in range(1000)] + SENTENCES[encoding] * copies
    rows = [(text, "ab"[n % 2]) for n, text in enumerate(texts)]
    assert labelled(write("a.csv", as_csv(rows), encoding)) == rows


@pytest.mark.parametrize("word", ["It’s fine", "costs £5", "a café", "wait…"])
def test_one_western_character_in_english(write, as_csv, labelled, word):
    rows = [(f"The parcel came after {n} days", "a") for n in range(20)] + [(word, "b")]
    assert labelled(write("a.csv", as_csv(rows), "cp1252")) == rows


@pytest.mark.parametrize("word", ["très bien", "El niño"])
def test_two_readings_that_are_as_likely_are_asked_about(write, as_csv, load, labelled, word):
    rows = [(f"The parcel came after {n} days", "a") for n in range(20)] + [(word, "b")]
    with pytest.raises(DataError, match=f"(?s)line 22: .*--encoding cp1252: '{word}"):
        load(write("a.csv", as_csv(rows), "cp1252"))
    assert labelled("a.csv", encoding="cp1252") == rows


@pytest.mark.parametrize("word", ["non è vero", "Un café déjà bu"])
def test_where_a_few_words_cannot_tell_the_encoding_the_guess_is_shown(write, as_csv, load, finding, word):
    rows = [(f"The parcel came after {n} days", "a") for n in range(20)] + [(word, "b")]
    name = write("a.csv", as_csv(rows), "cp1252")
    guessed = load(name)
    warning = finding(guessed, "give --encoding")
    assert (warning.level, warning.lines) == ("warning", [22])
    assert list(guessed.train)[-1].text in warning.message
    assert list(load(name, encoding="cp1252").train)[-1].text == word
