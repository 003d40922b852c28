import json

import pytest
from babel.messages.plurals import get_plural

from glotfit.errors import DataError
from tests.data import samples
from tests.data.samples import PAIRED, PAIRS, android, srt, timed, xliff_1, xliff_2


def texts(corpus):
    return [(row.text, *row.targets) for row in corpus.train]


def test_xliff_1(write, load, finding):
    units = """<group><trans-unit id="1"><source>\
Press <bpt id="1">[b]</bpt>Start<ept id="1">[/b]</ept><x id="2"/> in <x id="3"/></source>
<target><x id="3"/>: <bpt id="1">[b]</bpt>Start<ept id="1">[/b]</ept> drücken</target><note>A note</note>
<alt-trans><source>Other</source><target>Anders</target></alt-trans></trans-unit></group>
<trans-unit id="2" translate="no"><source>Brand</source><target>Brand</target></trans-unit>
<trans-unit id="3"><source>Copied</source><target state="needs-translation">Copied</target></trans-unit>
<trans-unit id="4"><source>One. Two.</source>
<seg-source><mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2">Two.</mrk></seg-source>
<target><mrk mtype="seg" mid="2">Zwei.</mrk> <mrk mtype="seg" mid="1">Eins.</mrk></target></trans-unit>
"""
    corpus = load(write("a.xlf", xliff_1(units)), task="translate")
    assert texts(corpus) == [
        ("Press <1>Start</1> in <2/>", "<2/>: <1>Start</1> drücken"),
        ("One.", "Eins."),
        ("Two.", "Zwei."),
    ]
    assert (corpus.skipped, finding(corpus, "1 inline code").lines) == (2, [4])


def test_xliff_2(write, pairs):
    units = """<unit id="1"><originalData><data id="d">&lt;br/&gt;</data></originalData>
<segment><source><pc id="1">One</pc>.</source><target><pc id="1">Eins</pc>.<ph id="2"/></target></segment>
<ignorable><source> </source></ignorable><segment><source>Two.</source><target>Zwei.</target></segment></unit>
"""
    assert pairs(write("a.xlf", xliff_2(units))) == [
        ("en-de", "<1>One</1>.", "<1>Eins</1>."),
        ("en-de", "Two.", "Zwei."),
    ]


def test_inline_codes_of_tmx_are_matched_across_languages(write, pairs):
    english = '<bpt i="1" x="7">{b</bpt>Save<ept i="1">}</ept> <ph>%s</ph>'
    german = '<ph>%s</ph> <bpt i="4" x="7">{b</bpt>speichern<ept i="4">}</ept>'
    unit = (
        f'<tu><tuv xml:lang="en"><seg>{english}</seg></tuv><tuv xml:lang="de"><seg>{german}</seg></tuv></tu>'
    )
    write("a.tmx", f'<tmx version="1.4"><header srclang="en"/><body>{unit}</body></tmx>')
    assert pairs("a.tmx") == [("en-de", "<1>Save</1> <2/>", "<2/> <1>speichern</1>")]


def test_translations_that_wait_for_review_are_not_learned(write, pairs):
    states = ["needs-review-translation", "final"]
    unit = '<trans-unit id="{0}"><source>{0}</source><target state="{0}" {1}>Wort</target></trans-unit>'
    units = "".join(unit.format(state, 'state-qualifier="mt-suggestion"') for state in states)
    assert pairs(write("a.xlf", xliff_1(units))) == [("en-de", "final", "Wort")]
    segment = '<segment state="{0}" subState="glotfit:needs-review"><source>{0}</source><target>Wort</target>'
    units = "".join(
        f'<unit id="{state}">{segment.format(state)}</segment></unit>' for state in ("translated", "reviewed")
    )
    assert pairs(write("b.xlf", xliff_2(units))) == [("en-de", "reviewed", "Wort")]


@pytest.mark.parametrize(
    ("lang", "forms", "expected"),
    [
        ("ar", ["none", "one", "two", "%d few", "%d many", "%d other"], ["one", "%d few"]),
        ("de", ["one", "%d other"], ["one", "%d other"]),
        ("sr@latin", ["%d one", "%d few", "%d other"], [None, "%d few"]),
        ("ja", ["%d other"], [None, "%d other"]),
    ],
)
def test_plurals_are_paired_by_the_numbers_that_their_forms_serve(write, pairs, lang, forms, expected):
    rule = get_plural(lang[:2]).plural_forms
    header = f'msgid ""\nmsgstr "Language: {lang}\\nPlural-Forms: {rule}\\n"\n\n'
    translations = "".join(f'msgstr[{number}] "{form}"\n' for number, form in enumerate(forms))
    write("a.po", f'{header}msgid "One file"\nmsgid_plural "%d files"\n{translations}')
    found = pairs("a.po", source_lang="en", target_lang=lang.replace("@latin", "-Latn"))
    assert [row[1:] for row in found] == [
        pair for pair in zip(["One file", "%d files"], expected, strict=True) if pair[1]
    ]


def test_the_languages_of_xliff(write, pairs, inputs):
    write("a.xlf", PAIRED["xliff 1.2"])
    assert pairs("a.xlf", source_lang="de", target_lang="en")[0] == ("de-en", *PAIRS[0][::-1])
    assert inputs("a.xlf", task="translate")[0].text == PAIRS[0][0]
    assert inputs("a.xlf", task="translate", target_lang="fr")[0].text == PAIRS[0][0]
    unit = '<trans-unit id="1"><source>One cat</source><target>Un chat</target></trans-unit>'
    french = f'<file source-language="en" target-language="fr"><body>{unit}</body></file></xliff>'
    write("b.xlf", PAIRED["xliff 1.2"].replace("</xliff>", french))
    assert [key for key, *_ in pairs("b.xlf")] == ["en-de"] * 3 + ["en-fr"]
    assert pairs(write("c.xlf", xliff_1(unit, 'source-language="en"')), target_lang="fr")[0][0] == "en-fr"


def test_android_strings_are_matched_by_name(write, load, finding):
    english = r"""<string name="app" translatable="false">Brand</string>
<string name="hello">Say \"hi\" to
    <xliff:g id="who">%1$s</xliff:g>\u0021</string>
<string name="only">Only here</string>
<string name="same">@string/hello</string>
<plurals name="cats"><item quantity="one">A cat</item><item quantity="other">"Many  cats"</item></plurals>
<string-array name="days"><item>Monday</item></string-array><color name="red">#f00</color>"""
    german = r"""<string-array name="days"><item>Montag</item></string-array>
<plurals name="cats"><item quantity="other">Katzen</item><item quantity="one">Eine Katze</item></plurals>
<string name="hello">Grüß <b>%1$s</b>\n\ud83d\ude42</string>"""
    write("res/values/strings.xml", android(english))
    write("res/values-de/strings.xml", android(german))
    corpus = load("res/values/strings.xml@en+res/values-{lang}/strings.xml", task="translate")
    assert texts(corpus) == [
        ('Say "hi" to %1$s!', "Grüß <b>%1$s</b>\n🙂"),
        ("A cat", "Eine Katze"),
        ("Many  cats", "Katzen"),
        ("Monday", "Montag"),
    ]
    assert (corpus.lang_counts, corpus.skipped) == ({"en-de": 4}, 1)
    assert "'only'" in finding(corpus, "lacks 1 key").message
    assert "2 strings" in finding(corpus, "translatable").message


def test_locale_files_are_joined_on_their_keys(write, pairs):
    write(
        "locale/en.json",
        json.dumps(
            {"home": {"title": "Home", "text": "Welcome"}, "help": {"title": "Help", "text": "Ask us"}}
        ),
    )
    write(
        "locale/de.json",
        json.dumps({"help": {"text": "Frag uns", "title": "Hilfe"}, "home": {"title": "Start"}}),
    )
    write("locale/fr.json", json.dumps({"home.text": "Bienvenue"}))
    assert sorted(pairs("locale", source_lang="en")) == [
        ("en-de", "Ask us", "Frag uns"),
        ("en-de", "Help", "Hilfe"),
        ("en-de", "Home", "Start"),
        ("en-fr", "Welcome", "Bienvenue"),
    ]
    with pytest.raises(DataError, match="no key in common"):
        pairs("locale/de.json+locale/fr.json")


def test_keys_that_are_the_source_texts(write, pairs):
    write("de.json", json.dumps(dict(PAIRS)))
    with pytest.raises(DataError, match="--source key --target text"):
        pairs("de.json")
    assert [row[1:] for row in pairs("de.json", source="key", target="text")] == PAIRS


def test_a_language_above_all_keys(write, pairs):
    write("en.json", '{"en": {"open": "Open", "close": "Close"}}')
    write("de.json", '{"de": {"close": "Schließen", "open": "Öffnen"}}')
    assert pairs("en.json+de.json") == [("en-de", "Open", "Öffnen"), ("en-de", "Close", "Schließen")]


def test_records_by_id_are_no_locale_file(write, labelled):
    records = {f"r{n}": {"text": text, "label": label} for n, (text, label) in enumerate(samples.ROWS)}
    records["r1"]["remark"] = "Only here"
    assert labelled(write("en/train.json", json.dumps(records))) == samples.ROWS


def test_a_single_record_is_no_locale_file(write, inputs):
    assert [row.text for row in inputs(write("a.json", '{"id": "a1", "text": "Some words"}'))] == [
        "Some words"
    ]


def test_the_words_of_cues(write, load, finding):
    content = (
        srt(timed(["<i>Two\nlines</i>", "{\\an8}1984", "if a < b\n\nthen"])) + "4\n00:00:x --> 00:01\nLost\n"
    )
    corpus = load(write("a.srt", content), task="lm")
    assert [row.text for row in corpus.train] == ["Two lines", "1984", "if a < b then"]
    assert finding(corpus, "time line").lines == [17]
    content = samples.vtt(["<v Anna>Hi <00:00.500><c.loud>there</c>"]) + "NOTE\nmore\n\nSTYLE\n::cue {}\n"
    assert [row.text for row in load(write("a.vtt", content), task="lm").train] == ["Hi there"]


def test_cues_are_paired_by_time(write, load, finding):
    english = [(0, 2, "One"), (3, 4, "Two,"), (4, 6, "three"), (7, 8, "[Music]"), (10, 12, "Four")]
    write("a.en.srt", srt(english))
    write("a.de.srt", srt([(0.1, 2.1, "Eins"), (3, 6, "Zwei, drei"), (10, 11.8, "Vier")]))
    corpus = load("a.en.srt+a.de.srt", task="translate")
    assert (texts(corpus), corpus.skipped) == (
        [("One", "Eins"), ("Two, three", "Zwei, drei"), ("Four", "Vier")],
        1,
    )
    assert finding(corpus, "shown together").level == "warning"

    shifted = [(start + 2.5, end + 2.5, text.upper()) for start, end, text in english]
    assert texts(load("a.en.srt+" + write("b.srt", srt(shifted)), task="translate"))[1] == ("Two,", "TWO,")
    with pytest.raises(DataError, match="times differ too much"):
        load("a.en.srt+" + write("c.srt", srt(shifted[1:])), task="translate")


def test_wmt_references(write, load, pairs, finding):
    more = '<ref lang="de" translator="B"><seg id="1">Öffne die Seite</seg></ref>'
    more += '<hyp lang="de"><seg id="1">x</seg></hyp>'
    corpus = load(write("a.xml", samples.wmt_xml(PAIRS, more)), task="translate")
    assert texts(corpus) == [(*PAIRS[0], "Öffne die Seite"), *PAIRS[1:]]
    assert finding(corpus, "output of systems")
    assert pairs("a.xml", source_lang="de")[0] == ("de-en", *PAIRS[0][::-1])


def test_a_folder_of_wmt_sides(write, pairs):
    sources, targets = zip(*PAIRS, strict=True)
    write("wmt/news-ende-src.en.sgm", samples.wmt_sgml(sources))
    write("wmt/news-ende-ref.de.sgm", samples.wmt_sgml(targets))
    assert pairs("wmt", source_lang="en") == [("en-de", *pair) for pair in PAIRS]
