"""What holds for every reader: the way a file is saved changes nothing, and damage gives a clear error."""

import gzip
import os
import random
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from glotfit.config.data import DataOptions
from glotfit.data.formats import FORMAT_NAMES, open_table
from glotfit.data.sources.files import Source
from glotfit.data.sources.streams import Content
from glotfit.errors import DataError, GlotfitError, SettingsError
from glotfit.progress import watched
from tests.data import samples
from tests.data.samples import LABELLED, ONE_SIDED, PAIRED, PAIRS, ROWS, as_file
from tests.data.test_limits import ROUNDS, mutated

SAVED = {
    "plain": lambda sample: as_file(sample).encode(),
    "bom": lambda sample: as_file(sample).encode("utf-8-sig"),
    "utf-16": lambda sample: as_file(sample, ensure_ascii=False).encode("utf-16"),
    "crlf": lambda sample: as_file(sample, indent=2).replace("\n", "\r\n").encode(),
    "indented": lambda sample: (
        re.sub(r"(?m)^ +", r"\g<0>\g<0>", as_file(sample, indent="\t")).encode()
        if "nlu:" not in sample
        else re.sub(r"(?m)^[- ]", r"    \g<0>", sample).encode()
    ),
    "sorted keys": lambda sample: as_file(sample, indent=0, sort_keys=True).encode(),
    "gzip": lambda sample: gzip.compress(as_file(sample).rstrip().encode()),
}


def read(path, expect="table", **options):
    with ExitStack() as stack:
        table = open_table(Content(Source(path), DataOptions.parse(options), stack), expect)
        return table, [cells for _, cells in table.records]


@pytest.mark.parametrize("kind", LABELLED)
def test_labelled_rows_however_they_are_saved(write, labelled, kind):
    for way, save in SAVED.items():
        assert labelled(write("export", save(LABELLED[kind]))) == ROWS, way


@pytest.mark.parametrize("kind", PAIRED)
def test_pairs_however_they_are_saved(write, pairs, kind):
    for way, save in SAVED.items():
        assert [row[1:] for row in pairs(write("export", save(PAIRED[kind])))] == PAIRS, way


@pytest.mark.parametrize("kind", ONE_SIDED)
def test_sides_however_they_are_saved(write, load, pairs, kind):
    ending, make = ONE_SIDED[kind]
    sources, targets = zip(*PAIRS, strict=True)
    write(f"app.en.{ending}", as_file(make(sources)))
    for way, save in SAVED.items():
        write(f"app.de.{ending}", save(make(targets)))
        assert pairs(f"app.en.{ending}+app.de.{ending}") == [("en-de", *pair) for pair in PAIRS], way
    assert pairs(f"app.{{lang}}.{ending}", source_lang="en") == pairs("app", source_lang="en")
    assert tuple(row.text for row in load(f"app.en.{ending}", task="lm").train) == sources
    with pytest.raises(DataError, match=r"(?s)one language.*plus"):
        pairs(f"app.en.{ending}")


def every_sample():
    sided = {kind: make([source for source, _ in PAIRS]) for kind, (_, make) in ONE_SIDED.items()}
    return LABELLED | PAIRED | sided


def with_other_values(value, rng):
    """A JSON value that is still valid, but has the wrong type here and there."""
    if rng.random() < 0.05:
        return rng.choice(
            [None, True, 7, 1.5, "", "accept", [], {}, [None], [[1]], [{}], {"a": {}}, [{"value": []}]]
        )
    if isinstance(value, dict):
        return {key: with_other_values(inner, rng) for key, inner in value.items() if rng.random() > 0.03}
    if isinstance(value, list | tuple):
        return type(value)(with_other_values(inner, rng) for inner in value)
    return value


@pytest.mark.parametrize("kind", every_sample())
def test_damaged_files_give_rows_or_a_clear_error(write, load, inputs, kind):
    sample = every_sample()[kind]
    rng = random.Random(kind)
    write("sound", as_file(sample))
    for _ in range(ROUNDS // 2):
        if isinstance(sample, str) or rng.random() < 0.3:
            write("damaged", mutated(as_file(sample).encode(), rng))
        else:
            write("damaged", as_file(with_other_values(sample, rng)))
        spec = "sound+damaged" if kind in ONE_SIDED and rng.random() < 0.7 else "damaged"
        task = rng.choice(["classify" if kind in LABELLED else "translate"] * 3 + ["embed", "lm"])
        options = {"input_format": rng.choice(FORMAT_NAMES)} if rng.random() < 0.1 else {}
        for each in (inputs, load):
            try:
                each(spec, task=task, **options)
            except GlotfitError as error:
                assert str(error)


def test_a_comma_between_fasttext_labels_is_no_part_of_them(write):
    write("a.txt", "__label__a, __label__b some text\n")
    assert read("a.txt")[1] == [(["a", "b"], "some text")]


def test_the_format_flag_wins(write, load):
    write("a.srt", samples.srt(samples.timed(["Hello"])))
    assert load("a.srt", task="lm", input_format="text").rows == 3
    write(
        "a.jsonl",
        samples.json_lines(
            samples.verdict(text, ["accept", "reject"][n % 2]) for n, text in enumerate(samples.TEXTS)
        ),
    )
    assert load("a.jsonl", input_format="JSONL", label="answer").label_counts == {"accept": 3, "reject": 3}
    write("a.txt", "one, two\tx\nthree, four\ty\n")
    assert read("a.txt", "documents", input_format="tsv")[1] == [["one, two", "x"], ["three, four", "y"]]
    with pytest.raises(DataError, match="lacks the fields of --input-format squad"):
        load("a.jsonl", input_format="squad")
    with pytest.raises(SettingsError, match="Did you mean prodigy"):
        load("a.jsonl", input_format="prodigee")


@pytest.mark.parametrize("task", ["classify", "translate", "lm"])
@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("train.txt", "-DOCSTART- -X- O\n\nBerlin NNP B-LOC\nis VBZ O\n\nIt PRP O\nrains VBZ O\n", "CoNLL"),
        ("train.tsv", "# text = Play jazz\n1\tPlay\tmusic\tO\n2\tjazz\tmusic\tB-genre\n\n", "CoNLL"),
        ("a.conllu", "1\tIt\tit\tPRON\t_\t_\t2\tnsubj\t_\t_\n", "CoNLL"),
        ("a.ass", "[Script Info]\nTitle: x\n", "SubStation"),
        ("a.strings", '"open" = "Open";\n', "Apple strings"),
    ],
)
def test_a_refusal_names_the_format_and_its_advice_works(write, load, task, name, content, format_name):
    with pytest.raises(DataError, match=f"(?s){format_name}.*--input-format text"):
        load(write(name, content), task=task)
    assert load(name, task="lm", input_format="text").rows


def test_a_folder_of_conll_files_is_no_folder_of_classes(write, load):
    for name in ("da/train.iob2", "zh/train.iob2"):
        write(f"set/{name}", "Berlin B-LOC\nis O\n\n")
    with pytest.raises(DataError, match="is a CoNLL file"):
        load("set")


def test_targets_that_are_json_stay_text(write, pairs):
    write("a.source", "Two apples\nOne pear\n")
    write("a.target", '{"apple": 2}\n{"pear": 1}\n')
    assert pairs("a.source+a.target")[0][1:] == ("Two apples", '{"apple": 2}')


def test_unknown_markup_is_named(write, load):
    write("a.xml", '<?xml version="1.0"?>\n<corpus>\n<s>Some words</s>\n</corpus>\n')
    with pytest.raises(DataError, match="<corpus>"):
        load("a.xml")
    with pytest.raises(DataError, match="--input-format text"):
        load("a.xml", task="lm")
    assert load("a.xml", task="lm", input_format="text").rows == 4
    with pytest.raises(DataError, match="is YAML"):
        load(write("a.yml", "stories:\n- story: one\n"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            '<!DOCTYPE resources [<!ENTITY e "x">]><resources><string name="a">&e;</string></resources>',
            "entities",
        ),
        (
            '<!DOCTYPE xliff [<!ENTITY e SYSTEM "a.txt">]><xliff><unit><source>&e;</source></unit></xliff>',
            "entities",
        ),
        ('<!DOCTYPE dataset [<!ENTITY e "x">]><dataset><doc><src lang="en"/></doc></dataset>', "entities"),
        ("nlu:\n- intent: !!python/object/apply:os.getcwd []\n  examples: |\n    - a\n", "YAML tag"),
        ("nlu:\n- &a {intent: x}\n- *a\n- examples: y\n", "YAML tag or alias"),
        ("<xliff>" + "<group>" * 100, "--max-nesting"),
        ("<resources><string>" + "<b>" * 100, "--max-nesting"),
        ("nlu:\n- examples: " + "[" * 100, "--max-nesting"),
        ('{"a": ' * 100 + '"x"' + "}" * 100, "--max-nesting"),
        ("<xliff><unit><source>LONG", "--max-field-mb"),
        ("<resources><string>LONG</string></resources>", "--max-field-mb"),
        ("<srcset><seg>LINES", "--max-field-mb"),
        ("1\n00:00:01,000 --> 00:00:02,000\nLINES", "--max-field-mb"),
        ("nlu:\n- intent: a\n  examples: |\n    - LONG\n", "--max-field-mb"),
        ('{"a": "LONG", "b": "c"}', "--max-field-mb"),
        ('{"data": [{"text": "LONG"}]}', "--max-field-mb"),
    ],
    ids=lambda value: value[:25],
)
def test_the_limits_hold_and_nothing_is_resolved(write, content, cause):
    write("a", content.replace("LONG", "x" * 3000).replace("LINES", "some words\n" * 300))
    with pytest.raises(DataError, match=cause):
        read("a", "documents", max_field_mb=0.001)


def test_a_file_name_that_is_not_utf8(write, as_csv, load, reviews):
    try:
        name = write(os.fsdecode(b"caf\xe9.csv"), as_csv(reviews))
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    assert load(name).files[0].name == "caf\\udce9.csv"
    for n, (text, label) in enumerate(reviews):
        write(os.fsdecode(b"set/%s\xe9/%d\xe9.txt" % (label.encode(), n)), text)
    assert load("set").label_counts == {"neg\\udce9": 4, "pos\\udce9": 4}


def test_reading_shows_its_progress(write):
    write("a.txt.gz", gzip.compress(b"A line of text\n" * 50_000))
    phases = []
    with watched(phases), ExitStack() as stack:
        list(open_table(Content(Source("a.txt.gz"), DataOptions(), stack), "lines").records)
        size = Path("a.txt.gz").stat().st_size
        assert [(each.title, each.done, each.total) for each in phases] == [("Reading a.txt.gz", size, size)]
    assert phases == []
