"""Translating a file again, after its source has changed and a reviewer has been at work."""

import json
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import polib
import pytest

import glotfit
from tests.translation.samples import LAYOUTS, XLIFF_1, XLIFF_2, msgfmt_errors, srt


def rerun(translator, name, content, out=None, **options):
    translator.read.clear()
    return translator.file(name, content, out, paragraphs=name.endswith(".txt"), **options)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new, 1))


class Project:
    """A source that changes, and what a careful person would expect of its translation."""

    def __init__(self, rng, layout):
        self.rng = rng
        self.layout = layout
        self.numbers = iter(range(100, 1000))
        self.sources = {key: self.sentence() for key in range(8)}
        self.edits = {}  # by key: the source that it was made for, and its text

    def sentence(self):
        return f"Door {next(self.numbers)} is {self.rng.choice(['open', 'shut'])}."

    def review(self, out):
        for key, source in self.sources.items():
            present = self.edits[key][1] if key in self.edits else source.upper()
            if self.rng.random() < 0.2 and present in out.read_text():
                self.edits[key] = source, f"Geprüft {next(self.numbers)}."
                edit(out, present, self.edits[key][1])

    def change(self):
        """Without keys, a neighbour that changes too could not be told from the block itself."""
        items = list(self.sources.items())
        at = self.rng.randrange(len(items))
        key, _ = items[at]
        match self.rng.choice(["change", "add", "move", "remove"]):
            case "change":
                items[at] = key, self.sentence()
            case "add":
                items.insert(at, (next(self.numbers), self.sentence()))
            case "move":
                items.insert(self.rng.randrange(len(items)), items.pop(at))
            case "remove" if not (self.layout.is_list and key in self.edits):
                del items[at]
        self.sources = dict(items)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_no_edit_is_lost_and_nothing_stale_goes_unlisted(translator, capsys, layout, seed):
    project = Project(random.Random(f"{layout.name}{seed}"), layout)
    out = Path(f"out{Path(layout.name).suffix}")
    sources_before, result_before = {}, ""
    for _ in range(7):
        content = layout.write(project.sources)
        result = rerun(translator, layout.name, content)
        said = " ".join(capsys.readouterr().err.split())
        assert len(translator.read) <= len(project.sources.items() - sources_before.items())

        machine = [source.upper() for key, source in project.sources.items() if key not in project.edits]
        found = re.findall(r"DOOR \d+ IS \w+\.", result)
        if layout.name == "a.po":  # A changed source is a new entry there, and a new one goes to the end.
            for key, (source, text) in list(project.edits.items()):
                if project.sources.get(key, source) != source:
                    project.edits[text] = project.edits.pop(key)
                    machine.append(project.sources[key].upper())
        assert found == machine if layout.keeps_order else sorted(found) == sorted(machine)
        for key, (source, text) in project.edits.items():
            assert result.count(text) == 1
            is_stale = project.sources.get(key) != source
            assert (text in said) == (is_stale and f'#~ msgstr "{text}"' not in result_before)
        if layout.name == "a.po":
            assert not msgfmt_errors(out)

        files = {path: path.read_bytes() for path in (out, Path(f".{out}.glotfit"))}
        rerun(translator, layout.name, content)
        assert (translator.read, {path: path.read_bytes() for path in files}) == ([], files)
        capsys.readouterr()

        sources_before, result_before = dict(project.sources), result
        project.review(out)
        for _ in range(3 if layout.has_keys else 1):
            project.change()


def test_a_changed_source_is_translated_again_unless_a_person_has_edited_it(translator, capsys):
    old = '{"delete": "Files will be kept.", "open": "Open it.", "close": "Close it."}'
    new = old.replace("kept", "deleted").replace("Open", "Unlock")
    rerun(translator, "en.json", old, "de.json")
    edit("de.json", "OPEN IT.", "Öffnen.")
    for _ in range(2):
        capsys.readouterr()
        result = json.loads(rerun(translator, "en_changed.json", new, "de.json"))
        assert result == {"delete": "FILES WILL BE DELETED.", "open": "Öffnen.", "close": "CLOSE IT."}
        assert "Stale (en_changed.json, line 1): in 'open'" in capsys.readouterr().err
    edit("de.json", "Öffnen.", "Entsperren.")
    assert "Entsperren." in rerun(translator, "en_changed.json", new, "de.json")
    assert "Stale" not in capsys.readouterr().err
    assert not list(Path().glob("*.bak*"))
    assert not re.search("(?i)delete|files", Path(".de.json.glotfit").read_text())


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_a_failure_is_left_open_and_tried_again(translator, capsys, layout):
    sources = {1: "The door is open.", 2: "It will be kept."}
    rerun(translator, layout.name, layout.write(sources))
    sources[2] = "It will be deleted."
    translator.write = lambda text: ""
    for _ in range(2):
        assert "WILL BE" not in rerun(translator, layout.name, layout.write(sources))
        assert "'It will be deleted.'" in " ".join(capsys.readouterr().err.split())
    translator.write = str.upper
    assert "IT WILL BE DELETED." in rerun(translator, layout.name, layout.write(sources))
    assert translator.read == [sources[2]]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
def test_a_file_with_no_record_is_a_persons_unless_it_is_a_copy(translator, layout):
    content = layout.write({1: "The door is open.", 2: "Close"})
    out = Path(f"out{Path(layout.name).suffix}")
    out.write_text(content)
    result = rerun(translator, layout.name, content)
    assert "THE DOOR IS OPEN." in result
    assert "CLOSE" in result
    Path(f".{out}.glotfit").unlink()
    translator.write = lambda text: "Anders"
    assert rerun(translator, layout.name, content) == result


def test_a_name_that_a_person_left_in_english_stays(translator):
    source = {"a": "Open", "b": "Close", "c": "Help", "d": "Google Play", "e": "Save the file"}
    persons = source | {"a": "Öffnen", "b": "Schließen", "c": "Hilfe"}
    Path("out.json").write_text(json.dumps(persons))
    assert json.loads(rerun(translator, "en.json", json.dumps(source))) == persons | {"e": "SAVE THE FILE"}


@pytest.mark.parametrize("out", ["de.json", "de/app.json", "app.json"])
def test_a_file_of_another_language_is_refused(translator, out):
    before = rerun(translator, "en.json", '{"a": "Open"}', out)
    if "de" in out:  # The name is enough.
        next(Path().rglob("*.glotfit")).unlink()
    with pytest.raises(glotfit.SettingsError, match="has translations into 'de'"):
        rerun(translator, "en.json", '{"a": "Open"}', out, target_lang="fr")
    assert Path(out).read_text() == before


def test_a_checkout_with_windows_line_ends_is_no_edit(translator, capsys):
    content = '{\n"a": "Open",\n"a": "Twice",\n"b": "Close"\n}'
    result = rerun(translator, "en.json", content)
    for path in map(Path, ("out.json", ".out.json.glotfit")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    expected = result.replace("\n", "\r\n").replace("CLOSE", "SHUT")
    assert rerun(translator, "en.json", content.replace("Close", "Shut")) == expected
    assert "Stale" not in capsys.readouterr().err


def test_a_damaged_record_is_refused(translator):
    rerun(translator, "en.json", '{"a": "Open"}')
    edit(".out.json.glotfit", "format", "<<<<<<< HEAD\nformat")
    with pytest.raises(glotfit.DataError, match=r"\.out\.json\.glotfit, line 3: .* merge conflict"):
        rerun(translator, "en.json", '{"a": "Open"}')


def test_an_edit_that_is_saved_during_the_work_is_kept(translator):
    rerun(translator, "en.json", '{"a": "one"}')

    def write(text):
        Path("out.json").write_text('{"a": "Eins", "c": "Drei"}')
        return text.upper()

    translator.write = write
    result = rerun(translator, "en.json", '{"a": "one", "b": "two", "c": "three"}')
    assert json.loads(result) == {"a": "Eins", "b": "TWO", "c": "Drei"}


@pytest.mark.parametrize(("ending", "form"), [("json", '{{"{0}": "{0}"}}'), ("md", "{0}\n")])
def test_two_commands_on_one_file_are_merged_or_refused(translator, ending, form):
    def write(text):
        translator.write = str.upper
        translator.file(f"other.{ending}", form.format("two"))
        return text.upper()

    translator.write = write
    if ending == "md":
        with pytest.raises(glotfit.RunError, match="Another command"):
            translator.file("a.md", form.format("one"))
        assert Path("out.md").read_text() == "TWO\n"
    else:
        assert json.loads(translator.file("a.json", form.format("one"))) == {"one": "ONE", "two": "TWO"}


def test_a_translation_follows_its_source_to_a_new_key(translator):
    rerun(translator, "en.json", '{"old": "Open", "b": "Close"}')
    edit("out.json", '"OPEN", ', '"Öffnen", /* agreed */ ')
    result = rerun(translator, "en.json", '{"b": "Close", "menu": {"new": "Open"}}')
    assert (result, translator.read) == ('{ /* agreed */ "b": "CLOSE", "menu": {"new": "Öffnen"}}', [])


def test_a_string_that_became_plural(translator):
    plural = '{"files": {"one": "a file", "other": "files"}}'
    rerun(translator, "en.json", '{"files": "files"}')
    assert json.loads(rerun(translator, "en.json", plural)) == {"files": {"one": "A FILE", "other": "FILES"}}
    edit("out.json", "A FILE", "Eine Datei")
    with pytest.raises(glotfit.DataError, match=r"would be lost.*Eine Datei"):
        rerun(translator, "en.json", '{"files": "files"}')

    rerun(translator, "a.po", 'msgid "file"\nmsgstr ""\n')
    result = rerun(translator, "a.po", 'msgid "file"\nmsgid_plural "files"\nmsgstr[0] ""\nmsgstr[1] ""\n')
    assert [entry.msgstr_plural for entry in polib.pofile(result)] == [{0: "FILE", 1: "FILES"}]


def test_a_reviewers_item_that_its_list_has_no_place_for_is_refused(translator):
    layout = next(layout for layout in LAYOUTS if layout.name == "arrays.xml")
    rerun(translator, layout.name, layout.write({1: "Small", 2: "Large"}))
    edit("out.xml", "SMALL", "Klein")
    with pytest.raises(glotfit.DataError, match=r"would be lost.*Klein"):
        rerun(translator, layout.name, layout.write({2: "Large"}))


def test_an_approved_entry_becomes_obsolete_and_comes_back(translator):
    both = 'msgid "Open"\nmsgstr ""\n\nmsgid "Close"\nmsgstr ""\n'
    rerun(translator, "a.po", both)
    edit("out.po", "#, fuzzy\n", "# Agreed.\n")
    (entry,) = polib.pofile(rerun(translator, "a.po", 'msgid "Close"\nmsgstr ""\n')).obsolete_entries()
    assert (entry.msgstr, entry.tcomment) == ("OPEN", "Agreed.")
    assert '# Agreed.\nmsgid "Open"\nmsgstr "OPEN"\n' in rerun(translator, "a.po", both)
    assert translator.read == []


def test_a_reviewers_work_in_xliff_stays(translator):
    twin = '<trans-unit id="b"><source>Close</source></trans-unit></body>'
    source = XLIFF_1.replace("</body>", twin)
    rerun(translator, "a.xlf", source)
    edit("out.xlf", "Brand name</source>", 'Brand name</source><target state="final">Marke</target>')
    edit("out.xlf", "<note>", "<note>Ask the lawyer.</note><note>")
    edit("out.xlf", "<body>", "<header><note>Say Sie.</note></header>\n    <body>")
    edit("out.xlf", ">CLOSE<", ">Zumachen<")
    reviewed = Path("out.xlf").read_text()
    assert rerun(translator, "a.xlf", source) == reviewed

    result = rerun(translator, "a.xlf", source.replace("Read ", "Check "))
    texts = [text.strip() for text in ElementTree.fromstring(result).itertext()]
    assert {"CHECK", "Marke", "Ask the lawyer.", "Say Sie.", "Schließen", "Zumachen"} <= set(texts)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_final_target_in_the_input_wins_over_the_machines(translator, has_record):
    rerun(translator, "a.xlf", XLIFF_1)
    if not has_record:
        Path(".out.xlf.glotfit").unlink()
    final = '<target state="final">Drücken</target>'
    assert final in rerun(translator, "a.xlf", XLIFF_1.replace('<target state="new"/>', final))


def test_a_stale_target_asks_for_review_again(translator):
    rerun(translator, "a.xlf", XLIFF_2)
    edit("out.xlf", 'state="translated" subState="glotfit:needs-review"', 'state="final"')
    result = ElementTree.fromstring(rerun(translator, "a.xlf", XLIFF_2.replace("first", "last")))
    segment = result.find(".//{*}segment")
    assert (segment.get("state"), "".join(segment[1].itertext())) == ("translated", "READ THE TERMS FIRST.")


def test_a_person_may_add_move_and_delete_blocks_and_edit_code(translator):
    source = "---\ntitle: Guide\n---\n\nOne.\n\nTwo.\n\nThree.\n\n```\nrun()  # go\n```\n\n- a cat\n- a dog\n"
    rerun(translator, "a.md", source)
    reviewed = (
        "---\ntitle: Hilfe\n---\n\nTWO.\n\nONE.\n\n```\nrun()  # los\n```\n\n> Dazu.\n\n- Katze\n- A DOG\n"
    )
    Path("out.md").write_text(reviewed)
    assert rerun(translator, "a.md", source) == reviewed
    result = rerun(translator, "a.md", source.replace("Three", "Four").replace("- a dog", "- a hen\n- a dog"))
    assert result == reviewed.replace("- A DOG", "- A HEN\n- A DOG").replace("TWO.\n", "TWO.\n\nFOUR.\n")


def test_a_persons_cues_keep_their_words_and_their_times(translator):
    Path("out.srt").write_text(srt([(1, 4, "Eins, zwei."), (7, 8, "Vier.")]))
    cues = [(1, 2, "One."), (3, 4, "Two."), (5, 6, "Three."), (7, 8, "Four.")]
    expected = [(1, 4, "Eins, zwei."), (5, 6, "THREE."), (7, 8, "Vier.")]
    assert rerun(translator, "a.srt", srt(cues)) == srt(expected)
    assert "Eins" in Path("out.srt.bak").read_text()
    edit("out.srt", "00:00:06", "00:00:07")
    expected[1:] = [(5, 7, "THREE."), (8, 9, "Vier.")]
    assert rerun(translator, "a.srt", srt([*cues[:3], (8, 9, "Four.")])) == srt(expected)
    assert translator.read == []


def test_a_cue_whose_source_is_gone_keeps_its_time(translator):
    rerun(translator, "a.srt", srt([(1, 2, "One."), (3, 4, "Two."), (5, 6, "Three.")]))
    edit("out.srt", "TWO.", "Zwei.")
    for _ in range(2):
        result = rerun(translator, "a.srt", srt([(1, 2, "Three."), (5, 6, "One.")]))
        assert result == srt([(1, 2, "THREE."), (3, 4, "Zwei."), (5, 6, "ONE.")])


def test_each_target_gets_its_file(translator):
    content = '<resources><string name="a">Open</string></resources>'
    Path("strings.xml").write_text(content)
    Path("values-de").mkdir()
    Path("values-de/strings.xml").write_text("<project/>")
    with pytest.raises(glotfit.DataError, match="values-de"):
        translator.model.predict(
            Path("strings.xml"), out="values-{lang}/strings.xml", source_lang="en", target_lang="de,fr,pt-BR"
        )
    for folder, lang in (("values-fr", "fr"), ("values-pt-rBR", "pt-BR")):
        assert Path(folder, "strings.xml").read_text() == content.replace("Open", "OPEN")
        assert f"language {lang}\n" in Path(folder, ".strings.xml.glotfit").read_text()


def test_no_target_may_land_on_the_input(translator):
    Path("en.json").write_text('{"a": "Open"}')
    with pytest.raises(glotfit.SettingsError, match="would be lost"):
        translator.model.predict(Path("en.json"), out="{lang}.json", source_lang="en", target_lang="de,en")
    assert not Path("de.json").exists()
