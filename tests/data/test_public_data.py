"""Public data sets as their authors saved them. GLOTFIT_DATA names the folder that holds them."""

import csv

import pytest

from glotfit.data.checks.alignment import find_slip


@pytest.mark.parametrize(
    ("task", "spec", "languages", "count"),
    [
        ("classify", "jigsaw_multilingual/validation.csv", {}, 8000),
        ("classify", "jigsaw_english", {}, 1000),
        ("classify", "sib200/{lang}/train.tsv", {}, 12 * 701),
        ("classify", "banking77", {}, 10_003),
        ("embed", "sib200/{lang}/dev.tsv", {"source_lang": "en", "target_lang": "all"}, 11 * 99),
        ("embed", "tatoeba/tatoeba.cmn-eng", {}, 1000),
        ("embed", "tatoeba/tatoeba.{lang}-eng.{lang}+tatoeba/tatoeba.{lang}-eng.eng", {}, 6000),
        ("embed", "stsb_multi_mt/stsb-de-dev.csv", {}, 1500),
        ("translate", "multi30k", {"source_lang": "en", "target_lang": "de"}, 29_000),
        ("translate", "wmt16_en_ro_sample", {}, 11),
        ("summarize", "scitldr", {}, 1992),
        ("lm", "tiny_shakespeare/input.txt", {}, 40_000),
        ("lm", "don_quijote/quijote.txt", {}, 37_454),
    ],
)
def test_every_row_is_accounted_for(public_data, monkeypatch, load, task, spec, languages, count):
    monkeypatch.chdir(public_data)
    corpus = load(spec, task=task, valid=[], **languages)
    assert corpus.rows + corpus.skipped == count
    assert task == "lm" or corpus.skipped == 0
    assert not any("slip" in finding.message for finding in corpus.findings)


def test_quoted_tab_files_match_the_csv_module(public_data, labelled):
    for path in sorted(public_data.glob("sib200/*/*.tsv")):
        with path.open(encoding="utf-8", newline="") as file:
            expected = [(row["text"], row["category"]) for row in csv.DictReader(file, delimiter="\t")]
        assert labelled(str(path)) == expected


@pytest.mark.parametrize(
    "names",
    [("multi30k/val.en", "multi30k/val.cs"), ("tatoeba/tatoeba.cmn-eng.eng", "tatoeba/tatoeba.cmn-eng.cmn")],
)
def test_a_missing_line_is_located(public_data, names):
    source, target = (
        [len(line) for line in (public_data / name).read_text("utf-8").splitlines()] for name in names
    )
    assert find_slip(source, [*target[:700], *target[701:], 40]).start == pytest.approx(700, abs=10)
