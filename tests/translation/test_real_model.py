"""t5-small, as the hub has it, from the command line."""

import itertools
import re
from pathlib import Path

import polib
import pytest
from markdown_it import MarkdownIt

import glotfit
from glotfit.cli import main
from tests.translation.samples import MARKDOWN, msgfmt_errors

pytestmark = pytest.mark.pretrained

SENTENCES = [
    "Welcome back, {0}!",
    "The file {0} was moved to {1}.",
    "{0} has sent you a message.",
    "Could not open {0}: {1}",
    "Are you sure? This removes {0} from {1}.\n",
    'The value "{0}" is not valid.',
    "Click <b>here</b> to see {0}.",
    'Read <a href="https://example.org/terms">the terms</a> before you use {0}.',
    "Run `make test` and send {0} to https://example.org/help.",
    "You have {{count, plural, one {{# new friend}} other {{# new friends}}}} in {0}.",
]
PLACEHOLDERS = {
    "c-format": [
        ("%s", "%s"),
        ("%d", "%s"),
        ("%2$s", "%1$s"),
        ("%.1f%%", "%lu"),
        ("%-8s", "%#x"),
        ("% d", "%c"),
    ],
    "python-format": [("%(name)s", "%(place)s"), ("%(count)d", "%(size).2f"), ("%s", "%r")],
    "python-brace-format": [("{name}", "{place}"), ("{0}", "{1}"), ("{size:.2f}", "{user.name}")],
    "java-format": [("{0}", "{1,number}")],
    "qt-format": [("%1", "%2")],
    "sh-format": [("$name", "${place}")],
    "php-format": [("%1$s", "%2$d")],
    "objc-format": [("%@", "%@")],
    "ruby-format": [("%{name}", "%<size>d")],
    "no-c-format": [("{{name}}", "{{place}}"), ("<0/>", "&copy;")],
}


def translate(name, out, lang="de"):
    languages = ["--source-lang", "en", "--target-lang", lang]
    assert main(["predict", "google-t5/t5-small", name, "--task", "translate", *languages, "--out", out]) == 0


def test_200_messages_with_every_kind_of_placeholder_compile():
    catalogue = polib.POFile()
    kinds = [(flag, pair) for flag, pairs in PLACEHOLDERS.items() for pair in pairs]
    for (flag, (first, second)), sentence in itertools.product(kinds, SENTENCES):
        if "{1}" not in sentence and "2$" in first:
            first = second
        is_valid = "plural" not in sentence or flag not in ("python-brace-format", "java-format")
        flags = [flag] if is_valid else []
        context = str(len(catalogue))
        catalogue.append(polib.POEntry(msgid=sentence.format(first, second), msgctxt=context, flags=flags))
    catalogue.save("messages.pot")

    translate("messages.pot", "fr.po", "fr")
    result = polib.pofile("fr.po")
    assert len(result) == 200
    assert sum(entry.fuzzy and entry.msgstr not in ("", entry.msgid) for entry in result) >= 195
    kept = r"<[^>]+>|`.*`|https://\S*\w|count, plural, one|other \{|%\(\w+\)|\{\{\w+\}\}"
    for entry in filter(lambda entry: entry.msgstr, result):
        assert sorted(re.findall(kept, entry.msgstr)) == sorted(re.findall(kept, entry.msgid))
    assert not msgfmt_errors("fr.po")


def test_markdown_keeps_its_code_and_links():
    def kept(text):
        tokens = MarkdownIt().enable("table").parse(text)
        tokens += [child for token in tokens for child in token.children or []]
        code = [token.content for token in tokens if token.type in ("fence", "code_block", "code_inline")]
        return code, sorted(str(token.attrs) for token in tokens if token.type in ("link_open", "image"))

    Path("a.md").write_text(MARKDOWN)
    translate("a.md", "de.md")
    result = Path("de.md").read_text()
    assert kept(result) == kept(MARKDOWN)
    assert "Installieren" in result


def test_what_t5_cannot_spell_is_said_otherwise_or_left_open(capsys):
    model = glotfit.load("google-t5/t5-small", task="translate", precision="fp32")
    texts = ["Change the settings.", "Oil and apples", "Type ~ or ^ to go home", "Welcome to 東京"]
    change, oil, symbols, name = model(texts, target_lang="de")
    assert change.endswith(" Sie die Einstellungen.")
    assert not change.startswith("ndern")
    assert oil == "Oil and apples"
    assert "Not translated (the list, line 2)" in capsys.readouterr().err
    assert re.search(r"~ oder \^", symbols)
    assert re.fullmatch("Willkommen .*東京", name)
    assert model(["password"], target_lang="fr")[0].lower() in ("mot de passe", "password")
    with pytest.raises(glotfit.SettingsError, match="en-de, en-fr, en-ro"):
        model(texts, target_lang="es")


@pytest.mark.full
def test_fine_tuning_teaches_t5_the_capital_umlauts():
    pairs = {
        "Change the settings.": "Ändern Sie die Einstellungen.",
        "Open the door.": "Öffnen Sie die Tür.",
        "Oil and apples": "Öl und Äpfel",
        "Open the file.": "Öffnen Sie die Datei.",
        "Change the name.": "Ändern Sie den Namen.",
    }
    rows = [{"en": source, "de": target} for source, target in pairs.items()]
    run = glotfit.train("translate", rows, model="google-t5/t5-small", out="run", valid="none", max_steps=30)
    assert glotfit.load(run)([*pairs, "Open the window."]) == [*pairs.values(), "Öffnen Sie das Fenster."]
