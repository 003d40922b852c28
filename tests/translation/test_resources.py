"""`--memory` and `--glossary`."""

import re
from pathlib import Path

import pytest

import glotfit
from tests.translation.test_checks import PAIR, rows_of

MEMORY = """en,de
Your files will be deleted.,Ihre Dateien werden gelöscht.
{user} moved <b>{file}</b>,<b>{file}</b> wurde von {user} verschoben
%s of %d,%s von %d
Save,Sichern
"""
TBX_2008 = """<?xml version="1.0"?>
<!DOCTYPE martif SYSTEM "TBXcoreStructV02.dtd">
<martif type="TBX" xml:lang="en"><text><body>
<termEntry id="1">
  <langSet xml:lang="fr"><tig><term>facture</term></tig></langSet>
  <langSet xml:lang="en"><tig><term>invoice</term></tig>
    <ntig><termGrp><term>bill</term></termGrp></ntig></langSet>
  <langSet xml:lang="de">
    <tig><term>Nota</term><termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
    <tig><term>Rechnung</term></tig>
    <tig><term>Faktura</term><termNote type="administrativeStatus">preferredTerm-admn-sts</termNote></tig>
  </langSet>
</termEntry>
<termEntry id="2"><langSet xml:lang="en"><tig><term>now</term></tig></langSet></termEntry>
</body></text></martif>
"""
TBX_2019 = TBX_2008
for old, new in {
    "martif": "tbx",
    "termEntry": "conceptEntry",
    "langSet": "langSec",
    "n?tig": "termSec",
}.items():
    TBX_2019 = re.sub(rf"\b{old}\b", new, TBX_2019)


def saved(name, content):
    Path(name).write_text(content, encoding="utf-8")
    return name


def copying_german(text):
    """A model that keeps the words that it cannot translate."""
    return re.sub(
        r"(?i)\b(?:pay|the|invoice|bill|now|open|word|a|hat|straw|it)\b", lambda word: word[0].upper(), text
    )


@pytest.mark.parametrize(
    ("text", "approved"),
    [
        ("Your files will be deleted.", "Ihre Dateien werden gelöscht."),
        ("  Save\n", "  Sichern\n"),
        ("%(who)s moved <i>%(what)s</i>", "<i>%(what)s</i> wurde von %(who)s verschoben"),
        ("{0} of {1}", "{0} von {1}"),
        ("Your files will be deleted. Save", "Ihre Dateien werden gelöscht. Sichern"),
    ],
)
def test_the_memory_answers_word_for_word_and_the_model_is_not_asked(translator, text, approved):
    rows = rows_of(translator, [text], memory=saved("memory.csv", MEMORY))
    assert rows == [{"prediction": approved, "approved": True, "suggestions": []}]
    assert translator.read == []


def test_a_near_match_is_only_a_suggestion(translator):
    texts = ["Your files will be kept.", "%s moved <b>%d</b>", "Something else", "Go on. Save"]
    near, reordered, other, partly = rows_of(translator, texts, memory=saved("memory.csv", MEMORY))
    assert near == {
        "prediction": "YOUR FILES WILL BE KEPT.",
        "approved": False,
        "suggestions": [
            {
                "source": "Your files will be deleted.",
                "target": "Ihre Dateien werden gelöscht.",
                "score": 0.86,
            }
        ],
    }
    # The approved text would swap the arguments of %s and %d.
    assert reordered["prediction"] == "%s MOVED <b>%d</b>"
    assert [each["score"] for each in reordered["suggestions"]] == [0.99]
    assert other["suggestions"] == []
    assert (partly["prediction"], partly["approved"]) == ("GO ON. Sichern", False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.tsv", "source\ttarget\nSave\tSichern\n"),
        ("m.jsonl", '{"de": "Sichern", "fr": "Garder", "en": "Save"}\n'),
        ("m.po", 'msgid ""\nmsgstr "Language: de\\n"\n\nmsgid "Save"\nmsgstr "Sichern"\n'),
        (
            "m.tmx",
            '<tmx><header srclang="de"/><body><tu><tuv xml:lang="de-DE"><seg>Sichern</seg></tuv>'
            '<tuv xml:lang="en-US"><seg>Save</seg></tuv></tu></body></tmx>',
        ),
        (
            "m.xlf",
            '<xliff version="1.2"><file source-language="en" target-language="de"><body><trans-unit id="a">'
            "<source>Save</source><target>Sichern</target></trans-unit></body></file></xliff>",
        ),
    ],
)
def test_a_memory_is_any_file_of_pairs(translator, name, content):
    assert translator("Save", memory=saved(name, content)) == "Sichern"


def test_a_memory_may_be_two_files_and_is_read_again_when_one_changes(translator):
    saved("en.json", '{\n"a": "Save",\n"b": "Quit"\n}')
    for approved in ("Sichern", "Speichern"):
        saved("de.json", f'{{\n"a": "{approved}"\n}}')
        assert translator.model(["Save", "Quit"], memory="en.json+de.json", **PAIR) == [approved, "QUIT"]


def test_entries_serve_only_their_own_language(translator, capsys):
    assert translator("Save", memory=saved("memory.csv", MEMORY), target_lang="fr") == "SAVE"
    assert "memory.csv is of no use here" in capsys.readouterr().err
    saved("pt.csv", "en,pt-PT,pt-BR\nFile,Ficheiro,Arquivo\n")
    assert [translator("File", memory="pt.csv", target_lang=lang) for lang in ("pt-BR", "pt-PT")] == [
        "Arquivo",
        "Ficheiro",
    ]


def test_a_file_that_names_no_language_is_not_used_for_two(translator):
    rows = [{"source": "Save", "target_lang": lang} for lang in ("de", "fr")]
    options = {"source_lang": "en", "target_lang": "de,fr"}
    saved("m.csv", MEMORY.replace("en,de", "source,target"))
    assert translator.model.predict(rows, memory="m.csv", **options) == ["Sichern", "SAVE"]
    with pytest.raises(glotfit.DataError, match=r"(?s)which target language.*en,de"):
        translator.model.predict(rows, memory=saved("m.csv", "source,target\nSave,OK\n"), **options)


@pytest.mark.parametrize("kind", ["memory", "glossary"])
def test_a_bad_file_is_named_with_its_flag(translator, kind):
    with pytest.raises(glotfit.DataError, match=rf"--{kind}: .*absent\.csv"):
        translator("Save", **{kind: "absent.csv"})
    with pytest.raises(glotfit.DataError, match=rf"--{kind}: bad\.tbx, line 1: this is not valid XML"):
        translator("Save", **{kind: saved("bad.tbx", "<tbx><conceptEntry></tbx>")})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.csv", "en,de\ninvoice,Faktura\nbill,Faktura\n"),
        ("g.csv", "invoice,Faktura\nbill,Faktura\n"),
        ("g.csv", "term,translation,note\ninvoice,Faktura,Ask the finance team first\nbill,Faktura,\n"),
        ("g.txt", "invoice\tFaktura\nbill\tFaktura\n"),
        ("g.json", '{"invoice": "Faktura", "bill": "Faktura"}'),
        ("g.tbx", TBX_2008),
        ("g.xml", TBX_2019),
    ],
)
def test_a_term_is_put_into_the_source_of_a_model_that_misses_it(translator, name, content):
    translator.write = copying_german
    rows = rows_of(translator, ["Pay the invoice now", "Pay the Bill"], glossary=saved(name, content))
    assert rows == [
        {"prediction": text, "missed_terms": []} for text in ("PAY THE Faktura NOW", "PAY THE Faktura")
    ]


@pytest.mark.parametrize(("output", "stays"), [("Zahle die Rechnungen", True), ("Zahle die Nota", False)])
def test_a_termbase_admits_synonyms_but_no_deprecated_term(translator, output, stays):
    translator.write = lambda text: output if "invoice" in text else copying_german(text)
    assert translator("Pay the invoice", glossary=saved("g.tbx", TBX_2008)) == (
        output if stays else "PAY THE Faktura"
    )


def test_a_term_that_the_model_will_not_copy_gets_a_marker_and_else_is_listed(translator, capsys):
    glossary = saved("g.csv", "en,de\nhat,Hut\nstraw hat,Strohhut\n")
    translator.write = lambda text: re.sub("Strohhut|Hut", "cap", text).upper()
    assert translator("A straw hat", glossary=glossary) == "A Strohhut"
    assert translator.read == ["A straw hat", "A Strohhut", "A [1]"]
    assert translator("Hat", glossary=glossary) == "Hut"

    translator.write = lambda text: "Eine Schutzkappe"
    (row,) = rows_of(translator, ["A hat"], glossary=glossary)
    assert row == {"prediction": "Eine Schutzkappe", "missed_terms": [{"source": "hat", "target": "Hut"}]}
    assert "Term missed (in.jsonl, line 1): 'hat' should be 'Hut'." in capsys.readouterr().err


@pytest.mark.parametrize("content", ["Word\nGarden Planner\n", "en,de\nWord,\nGarden Planner,\ncat,Katze\n"])
def test_a_name_stays_and_minds_its_case(translator, content):
    glossary = saved("names.csv" if "," in content else "names.txt", content)
    assert translator("Open a word in Word", glossary=glossary) == "OPEN A WORD IN Word"


def test_terms_are_whole_words_outside_code_and_are_found_without_spaces(translator):
    glossary = saved("g.csv", "en,de,zh\nhat,Hut,帽子\n")
    text = "That {hat} is hat.png"
    assert translator(text, glossary=glossary) == "THAT {hat} IS hat.png"
    translator.write = {"我的帽子": "Meine Kappe", "我的Hut": "Mein Hut"}.get
    assert translator("我的帽子", glossary=glossary, source_lang="zh") == "Mein Hut"


def test_evaluate_uses_both_and_says_so(translator, capsys):
    translator.write = copying_german
    pairs = [{"source": "Save", "target": "Sichern"}, {"source": "Pay the bill", "target": "PAY THE Faktura"}]
    options = {"memory": saved("m.csv", MEMORY), "glossary": saved("g.tbx", TBX_2008)}
    assert translator.model.evaluate(pairs, **PAIR, **options)["overall"]["chrf"] == pytest.approx(100)
    assert "1 translation came from --memory" in capsys.readouterr().err
