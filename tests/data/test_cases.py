"""Small files in the shapes that tools export, each with the one right reading.

The files are in cases/. All are model-written and model-labelled.
"""

from pathlib import Path

import pytest

from glotfit.errors import DataError

THREE_OF_15 = {"delivery": 15, "price": 15, "quality": 15}
TWO_OF_12 = {"complain": 12, "praise": 12}


@pytest.fixture(autouse=True)
def _in_cases_folder(_in_scratch_folder, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "cases")


def case(spec, expected, says=(), task="classify", first=None, **options):
    """`expected` has keys of `check --json`, and `says` the words of one finding, after its level."""
    return pytest.param(task, spec, options, expected, says, first, id=f"{task}-{spec}")


@pytest.mark.parametrize(
    ("task", "spec", "options", "expected", "says", "first"),
    [
        case(
            "label_studio_all.json", {"labels": {"good": 12, "bad": 12}, "skipped": 0, "unused_columns": []}
        ),
        case("label_studio_some_open.json", {"labels": {"good": 12, "bad": 9}, "skipped": 3}, ["3 rows"]),
        case("prodigy_verdicts.jsonl", {"rows": 16, "skipped": 8}, ["reject"]),
        case(
            "hf_hidden_test",
            {"labels": {"bad": 8, "good": 8}, "splits": {"train": 16, "valid": 4}},
            ["warning", "unlabelled", "not scored"],
            valid=[],
        ),
        case("nli.tsv", {"rows": 24, "unused_columns": []}, ["'sentence2'", "a pair of texts"]),
        case("title_body.csv", {"rows": 24, "unused_columns": []}, ["'title'", "--text description"]),
        case("doccano_hash.csv", {"labels": THREE_OF_15}, ["joined by '#'", "--label-separator"]),
        case("space_labels.csv", {"labels": THREE_OF_15}, ["joined by ' '", "--label-separator"]),
        case("ft_trailing_comma.txt", {"labels": THREE_OF_15}),
        case("ft_unlabelled.txt", {"skipped": 6}, ["warning", "--empty-labels none"]),
        case(
            "ft_unlabelled.txt", {"rows": 24, "skipped": 0, "label_kind": "multilabel"}, empty_labels="none"
        ),
        case(
            "commas_in_classes.csv",
            {"labels": dict.fromkeys(["No", "No, somewhat", "Yes", "Yes, somewhat"], 6)},
            label_separator="none",
        ),
        case(
            "spill.csv",
            {"rows": 24},
            ["lines 2, 10, 18", "3 rows", "whole"],
            first=[
                "Well, the kettle arrived early and works very well, honestly",
                "The kettle broke after two days and nobody answered",
            ],
        ),
        case(
            "two_label_names.csv",
            {"columns": {"text": "tweet", "label": ["target"]}, "unused_columns": ["sentiment"]},
            label="target",
        ),
        case("two_row_header.xlsx", {"labels": {"delivery": 12, "price": 12, "quality": 12}}),
        case("merged_labels.xlsx", {"labels": TWO_OF_12, "skipped": 0}),
        case("nlu.yml", {"labels": TWO_OF_12}),
        case("splits_in_one.json", {"splits": {"train": 16, "valid": 4, "test": 4}}, valid=[]),
        case("croatian_cp1250.csv", {"rows": 12}, first=["Soba je bila čista", "Ova kuća je hladna"]),
        case("bge.jsonl", {"rows": 48}, task="embed"),
        case("strings.en.xml+strings.de.xml", {"langs": {"en-de": 12}}, task="translate"),
        case("locale/{lang}.json", {"rows": 12}, task="translate"),
        case("app.de.xlf", {"langs": {"en-de": 12}}, task="translate"),
        case("film.en.srt+film.de.srt", {"langs": {"en-de": 12}}, task="translate"),
        case("film.en.srt", {"rows": 12, "skipped": 0}, task="lm"),
        case(
            "chat.jsonl",
            {"rows": 24},
            task="translate",
            first=["How do I clean device number 0?", "Wie reinige ich Gerät Nummer 0?"],
        ),
        case("stem/words", {"langs": {"en-hsb": 6}}, task="translate", source_lang="en", target_lang="hsb"),
    ],
)
def test_what_is_read(load, task, spec, options, expected, says, first):
    corpus = load(spec, task=task, **options)
    result = corpus.to_json()
    assert {key: result[key] for key in expected} == expected
    findings = [f"{finding.level}: {finding.message}" for finding in corpus.findings]
    assert not says or any(all(words in finding for words in says) for finding in findings), findings
    texts = [text for row in corpus.train for text in (row.text, *row.targets)]
    assert first is None or texts[:2] == first


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["spill.csv", "own_predictions.csv"], "own_predictions.csv: no column looks like the label"),
        (["own_predictions.csv", "spill.csv"], "own_predictions.csv: no column looks like the label"),
        (["source_then_label.tsv"], r"as in --label 2\."),
        (["commas_in_classes.csv"], "--label-separator comma"),
        (["two_label_names.csv"], "--label target or --label sentiment"),
        (["spans.jsonl"], "holds spans"),
    ],
)
def test_what_is_refused(load, specs, message):
    with pytest.raises(DataError, match=message):
        load(*specs)


def test_no_rejected_label_is_learnt(labelled):
    assert {("early" in text, label) for text, label in labelled("prodigy_verdicts.jsonl")} == {
        (True, "GOOD"),
        (False, "BAD"),
    }


def test_classes_in_another_order_are_matched_by_name(load):
    corpus = load("order_train.parquet", test=["order_test.parquet"])
    for split in (corpus.train, corpus.test):
        names = {("early" in row.text, corpus.labels.names[corpus.labels.encode(row)]) for row in split}
        assert names == {(True, "good"), (False, "bad")}


def test_strings_are_matched_by_name_and_not_by_line(pairs):
    by_name = {(source, target) for _, source, target in pairs("strings.en.xml+strings.de.xml")}
    assert by_name == {(source, target) for _, source, target in pairs("app.de.xlf")}
    assert by_name == {
        (source, target) for _, source, target in pairs("locale/{lang}.json", source_lang="en")
    }


@pytest.mark.parametrize(("spec", "mark"), [("film.en.srt", "-->"), ("chat.jsonl", "role")])
def test_running_text_holds_no_structure(load, spec, mark):
    texts = [row.text for row in load(spec, task="lm").train]
    assert texts
    assert not any(mark in text or text.isdigit() for text in texts)
