"""Public data sets as their authors saved them. GLOTFIT_DATA names the folder that holds them."""

import csv

import pytest

from glotfit.data.checks.alignment import find_slip
from glotfit.errors import DataError


@pytest.mark.parametrize(
    ("task", "spec", "languages", "count"),
    [
        ("classify", "jigsaw_multilingual/validation.csv", {}, 8000),
        ("classify", "jigsaw_english", {}, 1000),
        ("classify", "sib200/{lang}/train.tsv", {}, 12 * 701),
        ("classify", "banking77", {}, 10_003),
        ("classify", "banking77_few/train_5", {}, 385),
        ("classify", "banking77_few/train_10/seq.in+banking77_few/train_10/label", {}, 770),
        ("classify", "banking77_few/test", {}, 3080),
        ("classify", "kornli/xnli.dev.ko.tsv", {}, 2490),
        ("classify", "kornli/xnli.test.ko.tsv", {}, 5010),
        ("embed", "jsts", {}, 12_451),
        ("embed", "xquad/xquad.en.json", {}, 1190),
        ("embed", "xquad/xquad.{lang}.json", {}, 3 * 1190),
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


@pytest.mark.parametrize(
    ("task", "spec", "splits", "labels"),
    [
        ("classify", "clinc150/data_full.json", {"train": 14_977, "valid": 3000, "test": 4500}, 150),
        ("classify", "sib200/eng_Latn", {"train": 701, "valid": 99, "test": 204}, 7),
        ("classify", "jigsaw_english", {"train": 1000, "valid": 1000}, 6),
        ("classify", "banking77", {"train": 8994, "valid": 999, "test": 3080}, 77),
        ("embed", "jsts", {"train": 12_451, "valid": 1457, "test": 1589}, 0),
        ("summarize", "scitldr", {"train": 1989, "valid": 619, "test": 618}, 0),
    ],
)
def test_splits_and_labels(public_data, load, task, spec, splits, labels):
    """CLINC150, Banking77 and SciTLDR lose 23, 10 and 3 training rows, whose texts are scored too."""
    corpus = load(str(public_data / spec), task=task, valid=[])
    assert (corpus.split_sizes(), len(corpus.label_counts)) == (splits, labels)
    assert not any("--label-separator" in finding.message for finding in corpus.findings)


@pytest.mark.parametrize(
    ("task", "spec"),
    [
        *((task, spec) for task in ("classify", "translate") for spec in ("uner/da", "uner/zh/dev.iob2")),
        ("translate", "xsid/de.valid.conll"),
    ],
)
def test_conll_is_refused_by_name(public_data, load, task, spec):
    with pytest.raises(DataError, match="CoNLL"):
        load(str(public_data / spec), task=task)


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
