"""A translated file is right for its language, and what is no running text is not sent to the model."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import polib
import pytest

from glotfit.data.formats.access_keys import access_keys
from glotfit.data.formats.cue_sentences import shared_out
from tests.translation.samples import LAYOUTS, XLIFF_1, XLIFF_2, msgfmt_errors, srt

PLURALS = """<resources>
    <plurals name="files">
        <item quantity="one">One file</item>
        <item quantity="other">%d files</item>
    </plurals>
</resources>
"""


def catalogue(*texts):
    return "".join(f'msgid "{text}"\nmsgstr ""\n\n' for text in texts)


@pytest.mark.parametrize(
    ("lang", "forms"),
    [
        ("de", {"one": "ONE FILE", "other": "%d FILES"}),
        ("ro", {"one": "ONE FILE", "few": "%d FILES", "other": "%d FILES"}),
        ("hr", dict.fromkeys(["one", "few", "other"], "%d FILES")),  # its "one" is also for 21
    ],
)
def test_plurals_get_the_forms_of_their_language(translator, lang, forms):
    def translated(name, content):
        result = translator.file(name, content, target_lang=lang)
        assert translator.file(name, content, target_lang=lang) == result
        return result

    items = ElementTree.fromstring(translated("a.xml", PLURALS)).iter("item")
    assert {item.get("quantity"): item.text for item in items} == forms
    source = {"a": {"one": "One file", "other": "%d files"}, "b_one": "One file", "b_other": "%d files"}
    suffixed = {f"b_{form}": text for form, text in forms.items()}
    assert json.loads(translated("en.json", json.dumps(source))) == {"a": forms} | suffixed


def test_a_persons_plurals_gain_the_forms_that_they_lack(translator):
    Path("out.xml").write_text(PLURALS.replace("file<", "fișier<").replace("files<", "de fișiere<"))
    items = ElementTree.fromstring(translator.file("a.xml", PLURALS, target_lang="ro")).iter("item")
    assert [item.text for item in items] == ["One fișier", "%d de fișiere", "%d FILES"]


def test_icu_plurals_gain_branches(translator):
    source = {"a": "{n, plural, one {# file} other {# files}}", "kind_other": "other"}
    assert json.loads(translator.file("en.json", json.dumps(source), target_lang="ro")) == {
        "a": "{n, plural, one {# FILE} few {# FILES} other {# FILES}}",
        "kind_other": "OTHER",
    }


def test_the_header_names_the_target(translator):
    content = "WEBVTT\nKind: captions\nLanguage: en\n\n00:01.000 --> 00:03.000\nOpen.\n"
    assert translator.file("a.vtt", content) == content.replace(": en", ": de").replace("Open", "OPEN")
    result = translator.file("a.po", catalogue("Open"), target_lang="sr-Latn")
    assert polib.pofile(result).metadata["Language"] == "sr@latin"
    assert translator.file("a.po", catalogue("Open"), target_lang="sr@latin") == result


def test_access_keys_go_into_the_translation(translator, capsys):
    translator.write = {
        "Close the window": "Fenster schließen",
        "Save as new": "Neu abspeichern",
        "Search": "Suchen",
    }.get
    labels = ["Cl&ose the window", "Save &as new", "Print the gar_den map", "Sea_rch"]
    result = polib.pofile(translator.file("a.po", catalogue(*labels)))
    assert [entry.msgstr for entry in result] == ["&Fenster schließen", "Neu &abspeichern", "", "_Suchen"]
    assert "'gar_den' may be a name" in " ".join(capsys.readouterr().err.split())


def test_what_is_no_access_key():
    texts = [
        "Q&A",
        "Salt & pepper",
        "Tom &amp; Ann",
        "Set user_name",
        "MAX_SIZE",
        "Go to a.org/?b&copy",
        "a&b",
    ]
    assert access_keys(texts) == [None] * len(texts)
    assert access_keys(["&Open..."])[0].put_into("打开...") == "打开(&O)..."


def test_a_sentence_over_several_cues_is_translated_whole(translator):
    words = ["<i>I do not think\nthat we should</i>", "give up", "the search.", "It was adopted."]
    german = ["<i>Ich glaube nicht,\ndass wir die</i>", "Suche aufgeben", "sollten.", "Angenommen."]
    sentence = "Ich glaube nicht, dass wir die Suche aufgeben sollten."
    translator.write = {
        "I do not think that we should give up the search.": sentence,
        "It was adopted.": "Angenommen.",
    }.get
    result = translator.file("a.srt", srt([(at, at + 1, text) for at, text in enumerate(words)]))
    assert result == srt([(at, at + 1, text) for at, text in enumerate(german)])


def test_no_cue_is_left_empty():
    assert shared_out("Ja gut", [9, 9, 9]) == ["Ja", "gut", "gut"]
    assert shared_out("我们不应该，放弃搜索。", [9, 9]) == ["我们不应该，", "放弃搜索。"]


def test_a_linked_heading_keeps_its_address(translator):
    translator.write = {"Getting started": "Erste Schritte", "Other": "Anderes", "See": "Siehe"}.get
    content = "[See](#getting-started-1)\n\n## Getting started\n\n## Getting started\n\n## Other\n"
    second = '## <a id="getting-started-1"></a>Erste Schritte'
    expected = f"[Siehe](#getting-started-1)\n\n## Erste Schritte\n\n{second}\n\n## Anderes\n"
    assert translator.file("a.md", content) == expected
    assert translator.file("a.md", content) == expected
    assert '<a id="other"></a>Anderes' in translator.file("a.md", content + "\n[See](#other)\n")


@pytest.mark.parametrize(
    "expected",
    [
        "import Tabs from '@theme/Tabs';\nimport pic from './a b.png';\n\nexport const year = 1;\n\n# GO\n",
        "export function Box() {\n  const a = 1;\n\n  return a;\n}\n\nEXPORT THE FILE.\n",
        "{/* For the editor */}\n\nOPENED IN {year}.\n",
        "{% highlight ruby %}\ndef open the door\n{% endhighlight %}\n\nDONE.\n",
        "TERM\n: THE MEANING OF THE WORD.\n",
        ":::note[BEFORE YOU START]\nFILL THE CAN.\n:::\n\n::: tip WATER IT EARLY\nTHE SUN IS LOW.\n:::\n",
        '!!! warning\n    DO NOT DELETE IT.\n\n??? note "READ MORE"\n\n    ONE.\n\n    TWO.\n',
        "```\n:::note[Stays]\n: stays\n```\n\nDONE.\n",
        "".join(f"{'  ' * level}- DEEP\n" for level in range(60)),
    ],
)
def test_dialects_of_markdown(translator, expected):
    content = re.sub(r"\b[A-Z]+\b", lambda word: word[0].lower(), expected)
    assert translator.file("a.md", content) == expected


def test_words_inside_markup_are_listed(translator, capsys):
    content = (
        '---\ntitle: A guide\n---\n\n<Tab label="In summer">\nWater it.\n</Tab>\n\n![A *tall* tree](a.png)\n'
    )
    translator.file("a.md", content)
    listed = re.findall(r"Not translated \(a.md, line (\d)\): '(.*?)'", capsys.readouterr().err)
    assert listed == [("2", "A guide"), ("5", "In summer"), ("9", "![A *tall* tree")]


def test_xliff_says_what_keeps_its_lines_and_what_stays(translator):
    units = """<unit id="b" xml:space="preserve"><segment><source>Name\nStreet</source></segment></unit>
    <unit id="c"><segment><source>Buy <sm id="1" translate="no"/>Big &amp; Blue</source></segment>
    <segment><source>Paint<em startRef="1"/> now</source></segment></unit></file>"""
    result = ElementTree.fromstring(translator.file("a.xlf", XLIFF_2.replace("</file>", units)))
    targets = ["".join(target.itertext()) for target in result.findall(".//{*}target")]
    assert targets[2:] == ["NAME\nSTREET", "BUY Big & Blue", "Paint NOW"]
    assert {"Name", "Street"} <= set(translator.read)


@pytest.fixture
def memory():
    Path("memory.csv").write_text(
        "en,de\nCl&ose,S&chließen\nClose,Zu\nOpen,Auf\nRead <1>the term</1> first.,Lies & geh\n"
    )
    return {"memory": ["memory.csv"]}


def test_the_memorys_strings_need_no_review_and_its_near_matches_are_comments(translator, memory):
    content = catalogue("Cl&ose", "&Open", "Read the terms first.")
    translator.file("a.po", content.replace("terms", "old terms"))
    result = translator.file("a.po", content, **memory)
    entries = polib.pofile(result)
    assert [(entry.msgstr, entry.fuzzy) for entry in entries[:2]] == [("S&chließen", False), ("&Auf", False)]
    assert entries[2].fuzzy
    assert re.fullmatch(r'Similar in the memory \(\d\d%\): "Read .*" = "Lies & geh"', entries[2].tcomment)
    assert not msgfmt_errors("out.po")
    assert translator.file("a.po", content, **memory) == translator.file("a.po", content) == result


@pytest.mark.parametrize(
    ("content", "match", "state"), [(XLIFF_1, "alt-trans", "translated"), (XLIFF_2, "match", "reviewed")]
)
def test_the_memory_in_xliff(translator, memory, content, match, state):
    content = re.sub(r'<target[^<]*Schließen</target>| state="final"', "", content).replace(
        "&amp; sign,", "first"
    )
    result = translator.file("a.xlf", content, **memory)
    suggestion = ElementTree.fromstring(result).find(f".//{{*}}{match}")
    assert [side.text for side in suggestion] == ["Read <1>the term</1> first.", "Lies & geh"]
    assert re.search(f'state="{state}"[^>]*>(<source>Close</source><target>)?Zu<', result)
    assert translator.file("a.xlf", content, **memory) == result


def test_a_memory_serves_only_its_own_target(translator):
    Path("memory.csv").write_text(
        "source,target\nOpen the door,Öffnen Sie bitte die Tür und schließen Sie sie\n"
    )
    Path("en.json").write_text('{"a": "Open the door"}')
    options = {"source_lang": "en", "target_lang": "de,fr", "memory": ["memory.csv"]}
    translator.model.predict(Path("en.json"), out="{lang}.json", **options)
    assert "Öffnen" in Path("de.json").read_text()
    assert "OPEN" in Path("fr.json").read_text()


@pytest.mark.parametrize("name", ["en.json", "strings.xml"])
def test_of_its_own_output_glotfit_trusts_only_what_a_person_has_edited(translator, name):
    layout = next(layout for layout in LAYOUTS if layout.name == name)
    out = Path(f"de{Path(name).suffix}")
    out.write_text(translator.file(name, layout.write({1: "Open", 2: "Close"}), out).replace("OPEN", "Auf"))
    translator.write = lambda text: "Neu"
    assert [translator(text, memory=[f"{name}@en+{out}@de"]) for text in ("Open", "Close")] == ["Auf", "Neu"]


def test_running_text_keeps_its_syntax_in_each_format(translator):
    messages = {
        "wiki": "YOU HAVE {{PLURAL:$1|ONE MESSAGE|$1 MESSAGES}}.",
        "call": 'SAY $t(hello, {"name": "small house (red)"}) TO YOU.',
        "laravel": "HELLO <b>:name</b> AND :Name",
        "deep": "{a, select, other {" * 6 + "DEEP DOWN" + "}}" * 6,
    }
    source = re.sub(r"\b(?!PLURAL)[A-Z]{2,}\b", lambda word: word[0].lower(), json.dumps(messages))
    assert json.loads(translator.file("en.json", source)) == messages
    cues = [(1, 3, "{\\pos(10,20)}THE HOUSE\\NTHE STREET"), (4, 6, "♪ THE SUN ♪\n[DOOR CLOSES]")]
    assert translator.file("a.srt", srt(cues).lower().replace("\\n", "\\N")) == srt(cues)


@pytest.mark.slow
def test_javas_formatter_takes_what_is_written_for_android(translator):
    java = shutil.which("java") or pytest.skip("no Java")
    arguments = {
        "%,.2f": "1234.5",
        "%1$tB": "new java.util.Date()",
        "%d%%": "3",
        "%2$s of %1$-5s": '"a", "b"',
    }
    strings = "".join(f'<string name="s{at}">It is {each} now</string>' for at, each in enumerate(arguments))
    calls = []
    for number, write in enumerate(
        [str.upper, lambda text: f"{text} 5 %", lambda text: text.replace(",", ",,")]
    ):
        translator.write = write
        result = translator.file("a.xml", f"<resources>{strings}</resources>", f"{number}.xml")
        for string, values in zip(ElementTree.fromstring(result), arguments.values(), strict=True):
            calls.append(
                f'System.out.println(String.format(java.util.Locale.US, "{string.text}", {values}));'
            )
    Path("Check.java").write_text(
        f"class Check {{ public static void main(String[] a) {{ {''.join(calls)} }} }}"
    )
    done = subprocess.run([java, "Check.java"], capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()[0]) == ("", "IT IS 1,234.50 NOW")
