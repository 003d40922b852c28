"""Files come back in their own format. Other libraries read them, to show that they are whole."""

import codecs
import gzip
import json
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import fsspec
import polib
import pytest
from markdown_it import MarkdownIt

import glotfit
from tests.translation.samples import (
    ANDROID,
    FILES,
    JSON,
    MARKDOWN,
    PO,
    SRT,
    VTT,
    XLIFF_1,
    XLIFF_2,
    msgfmt_errors,
)


def translated(translator, name, content=None, **options):
    options = {"paragraphs": name.endswith(".txt")} | options
    return translator.file(name, FILES[name] if content is None else content, **options)


def replaced(text, *pairs):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def capitals(text, *phrases):
    return replaced(text, *(form for phrase in phrases for form in (phrase, phrase.upper())))


@pytest.mark.parametrize("name", ["strings.xml", "a.json", "a.srt", "a.vtt", "a.md", "a.txt"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_identity_translator_changes_no_byte(translator, name, newline):
    translator.write = str
    content = FILES[name].replace("\n", newline)
    assert translated(translator, name, content) == content
    assert translator.read


def test_an_identity_translator_copies_each_source_into_its_target(translator):
    translator.trust()
    translator.write = str
    before, after = polib.pofile(PO), polib.pofile(translated(translator, "a.po"))
    fields = (
        "msgid",
        "msgid_plural",
        "msgctxt",
        "comment",
        "tcomment",
        "occurrences",
        "previous_msgid",
        "obsolete",
    )
    for old, new in zip(before, after, strict=True):
        assert [getattr(old, name) for name in fields] == [getattr(new, name) for name in fields]
        if old.msgid_plural:
            assert new.msgstr_plural == {0: old.msgid, 1: old.msgid_plural}
        else:
            assert new.msgstr == (old.msgstr or old.msgid)
    for name in ("a.xlf", "a.xliff"):
        pairs = re.findall(
            r"<source>(.*?)</source>\s*<target[^>]*>(.*?)</target>", translated(translator, name)
        )
        assert [target for source, target in pairs if source != target] == ["Schließen"]
        assert len(pairs) > 1


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_any_encoding_gives_the_same_translation_in_utf8(translator, name, encoding):
    expected = translated(translator, name, out=f"clean{Path(name).suffix}")
    content = re.sub('(?i)(?<=encoding=")utf-8|CHARSET(?=\\\\)', encoding.removesuffix("-sig"), FILES[name])
    result = translated(translator, name, content.encode(encoding))
    assert result.removeprefix("\ufeff").lower() == expected.lower()
    assert result.startswith("\ufeff") == (encoding != "cp1252" and name not in ("a.po", "a.json"))


def test_po(translator, capsys):
    assert translated(translator, "a.po") == replaced(
        PO,
        *("Language: ", "Language: de", "CHARSET", "UTF-8"),
        *("nplurals=INTEGER; plural=EXPRESSION;", "nplurals=2; plural=(n != 1);"),
        *("#, python-format", "#, fuzzy, python-format"),
        *('!"\nmsgstr ""', '!"\nmsgstr "HELLO, %(name)s!"'),
        'msgctxt "verb"\nmsgid "Open"\nmsgstr ""',
        '#, fuzzy\nmsgctxt "verb"\nmsgid "Open"\nmsgstr "OPEN"',
        *('#, c-format\nmsgid "One', '#, fuzzy, c-format\nmsgid "One'),
        *('[0] ""', '[0] "ONE FILE"', '[1] ""', '[1] "%d FILES"'),
        *("#, c-format\n#|", "#, fuzzy, c-format\n#|"),
        'it.\\n"\nmsgstr ""',
        'it.\\n"\nmsgstr ""\n"THE \\"%s\\" HAS % d PARTS.\\n"\n"\\033[1mLOOK AT IT.\\n"',
    )
    assert "Translated 5 texts into out.po. Kept 2 existing translations." in capsys.readouterr().err
    assert not msgfmt_errors("out.po")


@pytest.mark.parametrize(
    ("lang", "plain", "counted"),
    [
        ("ja", ["%d FILES"], ["%d DOGS"]),
        ("nl", ["ONE FILE", "%d FILES"], ["%d DOG", "%d DOGS"]),
        ("ru", ["%d FILES"] * 3, ["%d DOG", "%d DOGS", "%d DOGS"]),
        ("ar", ["%d FILES", "ONE FILE", *["%d FILES"] * 4], ["%d DOGS", "%d DOG", *["%d DOGS"] * 4]),
    ],
)
def test_a_language_gets_its_own_plural_forms(translator, lang, plain, counted):
    entry = '#, c-format\nmsgid "{}"\nmsgid_plural "{}"\nmsgstr[0] ""\nmsgstr[1] ""\n'.format
    content = entry("One file", "%d files") + entry("%d dog", "%d dogs")
    catalogue = polib.pofile(translator.file("a.pot", content, "out.po", target_lang=lang))
    assert [list(entry.msgstr_plural.values()) for entry in catalogue] == [plain, counted]
    assert not msgfmt_errors("out.po")


@pytest.mark.parametrize(
    ("flag", "number", "first"),
    [("python", "%d", "%d FILES"), ("python", "%(n)d", "ONE FILE"), ("qt", "%1", "%1 FILES")],
)
def test_a_singular_without_its_number_serves_only_where_that_is_allowed(translator, flag, number, first):
    content = (
        f'#, {flag}-format\nmsgid "One file"\nmsgid_plural "{number} files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    )
    assert polib.pofile(translator.file("a.po", content))[0].msgstr_plural[0] == first
    assert not msgfmt_errors("out.po")


def test_a_format_flag_forbids_a_stray_directive(translator, capsys):
    translator.trust()
    translator.write = lambda text: "50 % sicher"
    content = '#, c-format\nmsgid "half sure"\nmsgstr ""\n\nmsgid "half true"\nmsgstr ""\n'
    catalogue = polib.pofile(translator.file("a.po", content))
    assert [(entry.msgstr, entry.fuzzy) for entry in catalogue] == [("", False), ("50 % sicher", True)]
    said = " ".join(capsys.readouterr().err.split())
    assert "Not translated (a.po, line 2): 'half sure'" in said
    assert "Left 1 untranslated" in said


def test_xliff_1(translator):
    target = '<target state="needs-review-translation" state-qualifier="mt-suggestion">{}</target>'.format
    first = target('READ <g id="1">THE TERMS</g> &amp; SIGN, <x id="2" equiv-text="a > b"/>.')
    assert translated(translator, "a.xlf") == replaced(
        XLIFF_1,
        *('original="app"', 'original="app" target-language="de"'),
        *("<note>", f"{first}\n        <note>"),
        *('<target state="new"/>', target('PRESS <ph id="1">&lt;key/></ph> NOW')),
    )


def test_xliff_2(translator):
    assert translated(translator, "a.xliff") == replaced(
        XLIFF_2,
        *('srcLang="en"', 'srcLang="en" trgLang="de"'),
        *("<segment>", '<segment state="translated" subState="glotfit:needs-review">'),
        *(
            "first.</source>",
            'first.</source>\n        <target>READ <pc id="1">THE TERMS</pc> FIRST.</target>',
        ),
    )


def test_android(translator):
    translator.trust()
    expected = capitals(
        ANDROID,
        r"Don\'t go",
        "Well",
        "See ",
        r"the \"list\"",
        "more.",
        "Read ",
        "the terms",
        "Small",
        "Go ",
        "back",
    )
    expected = replaced(
        expected, '"  two words "', r"\u0020\u0020TWO WORDS\u0020", " file<", " FILE<", " files<", " FILES<"
    )
    assert translated(translator, "strings.xml") == expected
    translator.write = lambda text: '@l\'eau & "<" \\'
    content = '<resources><string name="a">water</string></resources>'
    escaped = ElementTree.fromstring(translator.file("b.xml", content, "other.xml"))[0].text
    assert escaped == r"\@l\'eau & \"<\" " + "\\\\"


def test_xml_is_edited_in_place_whatever_stands_before_a_text(translator):
    content = (
        '\n <?xml version="1.0"?><!-- 日本 --><resources><?tool é?><string name="é"/>'
        '<string name="b">one<!-- ü -->two <i a="/>">three</i ><br/></string>'
        '<string name="c"><![CDATA[four]]></string></resources >'
    )
    assert translator.file("a.xml", content) == capitals(content, "one", "two", "three", "four")


def test_comments_in_a_locale_file_stay(translator):
    content = '{ // "a": "note"\n "a": /* "or" */ "one", "b": ["two", 3,],\n}'
    assert translator.file("en.json", content) == capitals(content, "one", "two")


def test_json(translator):
    words = (
        "Welcome",
        "Open",
        r"Say \"hi\"",
        "You have",
        "no items",
        "# item}",
        "# items",
        "left",
        "See ",
        " at ",
    )
    assert translated(translator, "a.json") == capitals(JSON, *words, "one car | many cars")


@pytest.mark.parametrize(
    ("name", "messages", "expected"),
    [
        (
            "app.arb",
            {"@@locale": "en", "a": "Hi", "@a": {"description": "A note"}},
            {"@@locale": "de", "a": "HI", "@a": {"description": "A note"}},
        ),
        (
            "messages.json",
            {
                "a": {
                    "message": "Hi $user$ $1",
                    "description": "A note",
                    "placeholders": {"user": {"content": "x"}},
                }
            },
            {
                "a": {
                    "message": "HI $user$ $1",
                    "description": "A note",
                    "placeholders": {"user": {"content": "x"}},
                }
            },
        ),
        (
            "app.json",
            {"title": "Hi", "error": {"message": "Oh", "description": "It broke"}},
            {"title": "HI", "error": {"message": "OH", "description": "IT BROKE"}},
        ),
        ("rails.json", {"en": {"a": "Hi :name"}}, {"de": {"a": "HI :name"}}),
        ("en.json", {"text": "Hi", "@all": "Everyone"}, {"text": "HI", "@all": "EVERYONE"}),
        ("record.json", {"id": 7, "text": "Hi"}, [{"id": "7", "prediction": "HI"}]),
        ("table.json", [{"text": "Hi"}, {"text": "Ho"}], [{"prediction": "HI"}, {"prediction": "HO"}]),
    ],
)
def test_kinds_of_json(translator, name, messages, expected):
    assert json.loads(translator.file(name, json.dumps(messages))) == expected


def test_subtitles(translator):
    phrases = ("We walked along the river", "until the night came.", "Are you sure?", "Yes, I am")
    assert translated(translator, "a.srt") == capitals(SRT, *phrases)
    assert translator.read == ["[1] We walked along the river [2] until the night came.", *phrases[2:]]
    assert translated(translator, "a.vtt") == capitals(VTT, "Salt", "pepper", " here")


def test_markdown(translator):
    assert translated(translator, "a.md") == capitals(
        MARKDOWN,
        *(
            "Getting",
            "Install the **new tool** with",
            "and read",
            "the *full* guide",
            " or [the notes]",
            "See ",
            "too.",
        ),
        *("A quoted sentence that runs", "across two lines", "After a hard break", "First step"),
        *(
            "Nested task with ~~old~~ words",
            "Name | Use",
            "Either one",
            "the other",
            "A picture",
            "> and <",
            "cost",
        ),
        *("More details", "A long footnote"),
    )


def test_a_translation_begins_no_list_or_heading(translator):
    translator.trust()
    translator.write = {"January first": "1. Januar", "Number one": "# eins"}.get
    result = translator.file("a.md", "January first\n\nNumber one\n\n## January first\n")
    assert MarkdownIt().render(result) == "<p>1. Januar</p>\n<p># eins</p>\n<h2>1. Januar</h2>\n"


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_model_writes_markdown_renders_with_the_same_elements(translator, seed):
    rng = random.Random(seed)

    def write(text):
        words = [
            *re.findall(r"\[\d+\]|[^\s\[]+", text),
            rng.choice([*"*_`|#>-<[]\\~&=:!(", "1.", "---", "Wort"]),
        ]
        first, second = rng.randrange(len(words)), rng.randrange(len(words))
        words[first], words[second] = words[second], words[first]
        return rng.choice([" ", " ", ""]).join(words)

    def elements(text):
        html = MarkdownIt().enable(["table", "strikethrough"]).render(text.partition("\n---\n")[2])
        return sorted(re.findall(r'(?s)<code.*?</code>|<\w+|(?:href|src)="[^"]*"', html))

    translator.write = write
    result = translated(translator, "a.md")
    assert result != MARKDOWN
    assert elements(result) == elements(MARKDOWN)


def test_paragraphs_keep_their_lines_or_become_rows(translator):
    assert translated(translator, "a.txt") == FILES["a.txt"].upper()
    assert translator.read[1:] == [
        "The first sentence runs over two lines.",
        "The second is short.",
        "an item",
        "another item",
    ]
    rows = translator.model.predict(Path("a.txt"), paragraphs=True, target_lang="de")
    assert rows[1] == "THE FIRST SENTENCE RUNS OVER\nTWO LINES. THE SECOND IS SHORT."
    assert len(translated(translator, "a.txt", out="rows.jsonl").splitlines()) == len(rows) == 3


def test_other_endings_still_give_rows(translator):
    assert translator.file("a.md", "# One\n\n`two`\n", "out.txt") == "# ONE\n\n`two`\n"
    assert translator.file("a.txt", "```\none\n```\n", "out.md") == "```\nONE\n```\n"
    assert translator.file("en.json", '{"a": "Hi"}', "out.csv") == "id,prediction\na,HI\n"


@pytest.mark.parametrize("name", ["a.po", "a.xlf", "a.xliff", "strings.xml", "a.json"])
def test_translations_in_the_out_file_stay(translator, capsys, name):
    out = Path(f"out{Path(name).suffix}")
    reviewed = re.sub("TERMS|OPEN", "geprüft", translated(translator, name))
    assert "geprüft" in reviewed
    out.write_text(reviewed)
    translator.read.clear()
    result = translated(translator, name)
    assert result == reviewed
    assert translator.read == []
    assert "Translated 0 texts" in " ".join(capsys.readouterr().err.split())


def test_the_out_file_gains_what_it_lacks_and_loses_nothing(translator):
    Path("out.json").write_text('{\n\t"a": {"x": "Eins", "y": ""},\n\t"a_few": "Paar",\n}')
    result = translator.file("en.json", '{"a": {"x": "one", "y": "two"}, "b": ["three"]}')
    assert result == '{\n\t"a": {"x": "Eins", "y": "TWO"},\n\t"b": ["THREE"],\n\t"a_few": "Paar",\n}'

    Path("out.xml").write_text(
        '<resources>\n    <string name="own">Eigen</string><string name="html"/>\n</resources>'
    )
    root = ElementTree.fromstring(translated(translator, "strings.xml"))
    assert [node.get("name") for node in root] == [
        "own",
        "html",
        "alias",
        "hello",
        "more",
        "text",
        "spaced",
        "sizes",
        "files",
    ]
    assert root.find("string-array/item").text == "SMALL"

    earlier = 'msgid "Own"\nmsgstr "Eigen"\n\n# Mine.\nmsgid "Close"\nmsgstr ""\n\n'
    Path("out.po").write_text(earlier + '#~ msgid "New"\n#~ msgstr "Neu"\n')
    catalogue = polib.pofile(
        translator.file("a.po", "".join(f'msgid "{text}"\nmsgstr ""\n' for text in ("Close", "New", "Last")))
    )
    assert {entry.msgid: entry.msgstr for entry in catalogue} == {
        "Own": "Eigen",
        "Close": "CLOSE",
        "New": "Neu",
        "Last": "LAST",
    }
    assert catalogue.find("Close").tcomment == "Mine."
    assert not msgfmt_errors("out.po")


@pytest.mark.parametrize(
    ("name", "earlier", "message"),
    [
        ("a.json", '{\n"a": "Eins"\n"b": "Zwei"}', r"(?s)out.json, line 3.*remove it"),
        ("a.json", '// Reviewed.\n["Eins"]', "out.json is not a JSON locale file|cannot be read as"),
        ("a.json", '{"menu": {"items": ["Eins"]}}', "out.json, line 1: .* no record of which is which"),
        ("a.json", '{"title": {"one": "Eins"}}', "out.json, line 1: a person's translation would be lost"),
        ("a.json", '{"fr": {"title": "Salut"}}', "out.json has translations into 'fr'"),
        ("a.po", f"<<<<<<< HEAD\n{PO}=======\n>>>>>>> main\n", "out.po, line 1: it has a merge conflict"),
        ("a.po", f"// Reviewed.\n{PO}", "out.po cannot be read as a PO file"),
        (
            "a.md",
            f"A\n<<<<<<< HEAD\n{MARKDOWN}=======\n>>>>>>> b\n",
            "out.md, line 2: it has a merge conflict",
        ),
        ("a.md", "# Von Hand\n\n- ganz anders\n", "out.md, line 1: .* no record of which is which"),
        ("a.srt", "Notes on the film\n", "out.srt cannot be read as SRT"),
        ("a.xlf", XLIFF_2, "another version of XLIFF"),
        ("a.xlf", f"# Reviewed.\n{XLIFF_1}", "out.xlf cannot be read as XLIFF"),
        ("strings.xml", "<project><name>Shop</name></project>", "out.xml cannot be read as Android"),
        ("a.po", PO.replace("Language: ", "Language: fr"), "out.po has translations into 'fr'"),
    ],
)
def test_an_out_file_that_cannot_be_merged_is_left_alone(translator, name, earlier, message):
    out = Path(f"out{Path(name).suffix}")
    out.write_text(earlier)
    with pytest.raises(glotfit.GlotfitError, match=message):
        translated(translator, name)
    assert out.read_text() == earlier


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.srt", SRT, {"out": "out.vtt"}, r"(?s)asks for WebVTT.*ends in \.srt"),
        ("a.po", "", {}, "a.po is empty"),
        ("a.csv", "text\none\n", {"out": "out.po"}, r"(?s)asks for a PO file.*\.csv"),
        ("a.po", PO, {"out": "out.txt", "paragraphs": True}, "--paragraphs is for plain text"),
        ("a.po", PO.replace('"Geöffnet"', '"Ge"öff"net"'), {}, "a.po, line 22"),
        (
            "a.po",
            PO.replace("INTEGER; plural=EXPRESSION", "2; plural=n ?"),
            {},
            "Plural-Forms cannot be read",
        ),
        ("a.xlf", XLIFF_1.replace("</g>", ""), {}, "a.xlf, line 6: this is not valid XML"),
        ("a.xml", '<!DOCTYPE resources [<!ENTITY a "b">]><resources/>', {}, "XML entities"),
        ("a.srt", SRT.replace("04,000 -->", "04,000 ->"), {}, "a.srt, line 7: a cue's time line"),
        ("a.md", "Grüße, schön\n".encode() + b"a \xff\n", {}, "a.md, line 2: some bytes are not utf-8"),
        (
            "all.json",
            '{"en": {"a": "Hi"}, "fr": {"a": "Salut"}}',
            {"input_format": "locale"},
            "languages en, fr",
        ),
        ("a.po", PO, {"out": "a.po"}, "would be lost"),
        ("a.po", PO, {"target_lang": "de,fr"}, r"Put \{lang\} in --out"),
        ("main.ftl", "title = The garden\n", {}, "main.ftl is a Fluent file"),
        ("guide.rst", ".. note::\n\n   Open.\n", {"paragraphs": True}, "guide.rst is reStructuredText"),
        ("a.md", "> " * 65 + "Deep\n", {}, "a.md, line 1: the nesting is deeper"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(translator, name, content, options, message):
    with pytest.raises(glotfit.GlotfitError, match=message):
        translator.file(name, content, **options)
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_document_needs_one_file_and_a_translator(translator, encoder_decoder):
    Path("a.po").write_text(PO)
    for data in (["Hi"], [Path("a.po"), Path("a.po")]):
        with pytest.raises(glotfit.SettingsError, match="one file is translated at a time"):
            translator.model.predict(data, out="out.po")
    with pytest.raises(glotfit.DataError, match=r"Did you mean 'a\.po'"):
        translator.model.predict(Path("aa.po"), out="out.po")
    with pytest.raises(glotfit.SettingsError, match="except by translating one"):
        glotfit.predict(encoder_decoder(), "a.po", out="out.po", task="summarize")


def test_the_files_own_languages_serve_where_no_flag_is_given(translator):
    translator.write = lambda text: "Wort"
    content = XLIFF_2.replace('srcLang="en"', 'srcLang="en" trgLang="ru"')
    assert 'trgLang="ru"' in translator.file("a.xlf", content, source_lang=None, target_lang=None)


def test_packed_and_remote_files(translator, s3):
    Path("a.srt.gz").write_bytes(gzip.compress(codecs.BOM_UTF8 + SRT.encode()))
    translator.model.predict(Path("a.srt.gz"), out="out.srt.gz", target_lang="de")
    assert "ARE YOU SURE?" in gzip.decompress(Path("out.srt.gz").read_bytes()).decode()

    store = fsspec.filesystem("s3", use_listings_cache=False)
    store.pipe({f"{s3}/en.json": b'{"a": "one", "b": "two"}', f"{s3}/de.json": b'{"a": "eins"}'})
    translator.model.predict(f"{s3}/en.json", out=f"{s3}/de.json", target_lang="de")
    assert json.loads(store.cat(f"{s3}/de.json")) == {"a": "eins", "b": "TWO"}
