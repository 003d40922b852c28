"""A run's data is read again by the rules and choices that the run began with."""

import json
import unicodedata
from pathlib import Path

import pytest

from glotfit.data import recorded_in_format_1


@pytest.fixture
def column(write, as_csv):
    def column(labels, name="a.csv", **dialect):
        return write(name, as_csv([(f"text number {n}", label) for n, label in enumerate(labels)], **dialect))

    return column


def test_the_record_is_json_with_every_choice_and_no_path(column, load, tmp_path):
    recorded = load(str(tmp_path / column(["a", "b", "a#b", "b#a"], "reviews.csv"))).recorded
    assert json.loads(json.dumps(recorded)) == recorded
    assert "reviews" not in json.dumps(recorded)
    train = recorded["splits"]["train"]
    assert {"input_format": "csv", "delimiter": ","}.items() <= train["files"][0].items()
    assert train["tables"] == [{"columns": {"text": "text", "label": ["label"]}, "label_separator": "#"}]
    assert (recorded["rules"], recorded["label_kind"]) == (2, "multilabel")


@pytest.mark.parametrize(
    "flags", [{"encoding": "cp437"}, {"label": "topic"}, {"text": "title"}, {"label_separator": "/"}]
)
def test_recorded_choices_win_over_what_would_be_inferred_today(write, load, flags):
    """The flags stand in for an inference that has changed since."""
    rows = [
        f"très bon café {n},à propos de {n},{'a/b' if n % 2 else 'c'},{'xyz'[n % 3]}\n" for n in range(30)
    ]
    name = write("a.csv", "text,title,label,topic\n" + "".join(rows), "cp1252")
    then = load(name, valid=[], **flags)
    assert load(name, valid=[]).fingerprints() != then.fingerprints()
    again = load(name, valid=[], recorded=then.recorded)
    assert (again.fingerprints(), again.labels.names) == (then.fingerprints(), then.labels.names)


def test_the_same_rows_in_another_format_are_still_the_same(column, load):
    then = load(column("abc" * 9), valid=[])
    again = load(column("abc" * 9, "b.tsv", delimiter="\t"), valid=[], recorded=then.recorded)
    assert again.fingerprints() == then.fingerprints()


def test_format_1_keeps_its_labels_and_positives(column, write, load):
    assert load(column(["a", "b", "a#b", "b#a"]), recorded={}).labels.names == ("a", "a#b", "b", "b#a")
    answers = ["Yes", "No", "Yes, somewhat", "No, somewhat"]
    assert load(column(answers), recorded={}).labels.names == ("No", "Yes", "somewhat")
    assert load(column(["{'a': 1}", "{'a': 2}"]), recorded={}).rows == 2
    name = write("a.jsonl", '{"query": "Is it open?", "pos": ["It is open.", "We are in."]}\n')
    assert [len(row.targets) for row in load(name, task="embed", recorded={}).train] == [2]


def test_format_1_keeps_the_encoding_that_it_guessed(load):
    name = str(Path(__file__).parent / "cases/croatian_cp1250.csv")
    then = load(name, encoding="cp1252")
    file = {"split": "train", "format": "comma-separated, double quotes, cp1252, with a header"}
    check = {"files": [file | {"columns": then.columns}]}
    recorded = recorded_in_format_1(check, {"train": {"rows": 12, "fingerprint": then.train.fingerprint}})
    assert next(iter(load(name, recorded=recorded).train)).text == "Soba je bila èista"


def test_a_language_in_nfc_and_nfd_is_one_but_in_format_1(write, as_csv, load):
    langs = [unicodedata.normalize(form, "Kréyòl") for form in ("NFC", "NFC", "NFD")]
    name = write("a.csv", as_csv(zip("xyz", "aba", langs, strict=True), ("text", "label", "lang")))
    assert (load(name).lang_counts, len(load(name, recorded={}).lang_counts)) == ({langs[0]: 3}, 2)


def test_variants_of_a_target_language_stay_apart_but_in_format_1(write, load):
    name = write("a.csv", "en,pt,pt-BR\nThe train,O comboio,O trem\nThe bus,O autocarro,O ônibus\n")
    flags = {"task": "translate", "source_lang": "en", "target_lang": "all"}
    assert load(name, **flags).lang_counts == {"en-pt": 2, "en-pt-BR": 2}
    assert load(name, **flags, recorded={}).lang_counts == {"en-pt": 4}
