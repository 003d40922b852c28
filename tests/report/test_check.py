import io

from rich.console import Console

from glotfit.config.data import DataOptions
from glotfit.data import Finding, load_corpus
from glotfit.report.terminal.check import print_check, print_findings
from glotfit.tasks import task_spec
from glotfit.terminal import printable

HOSTILE = "\x1b]0;title\x07[/bold]\x9b\u202e"


def shown(show):
    console = Console(file=io.StringIO(), width=200)
    show(console)
    return console.file.getvalue()


def checked(tmp_path, content):
    path = tmp_path / "a.csv"
    path.write_text(content, encoding="utf-8")
    return load_corpus(task_spec("classify").data_spec(), [str(path)], DataOptions(), workdir=tmp_path)


def test_the_display_has_the_format_roles_counts_rows_and_findings(tmp_path):
    rows = "".join(f"text number {n};{'ab'[n % 2]};de\n" for n in range(20))
    corpus = checked(tmp_path, f"content;class;lang\n{rows};a;de\n")
    full, brief = (shown(lambda console, b=b: print_check(corpus, console, brief=b)) for b in (False, True))
    for expected in (
        "semicolon",
        "text = content",
        "20 usable rows, 1 skipped",
        "2 to validate",
        "a (10)",
        "de (20)",
        "line 22",
    ):
        assert expected in full
        assert expected in brief
    assert "text number" in full
    assert "text number" not in brief


def test_data_is_neither_markup_nor_control_codes(tmp_path):
    rows = "".join(f"some {HOSTILE} {n},{HOSTILE}{n % 2},{HOSTILE}\n" for n in range(8))
    output = shown(lambda console: print_check(checked(tmp_path, f"text,{HOSTILE},lang\n{rows}"), console))
    output += shown(lambda console: print_findings([Finding("note", HOSTILE)], console))
    assert output.replace("\n", "").isprintable()
    assert output.count(r"\x1b]0;title\x07[/bold]\x9b\u202e") > 5


def test_printable_keeps_ordinary_text():
    assert printable("é 👩‍🔧\tमैं\n") == "é 👩‍🔧\\tमैं\\n"
    assert printable("a\r\nb", keep_newlines=True) == "a\\r\nb"


def test_data_with_no_languages_shows_none(tmp_path):
    corpus = checked(tmp_path, "text,label\nxq zvk,a\nqqj kkz,b\n")
    output = shown(lambda console: print_check(corpus, console))
    assert not {"und", "lang", "Languages"} & set(output.split())
    assert corpus.to_json()["langs"] == {"und": 2}
