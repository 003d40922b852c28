import os
from collections import Counter
from pathlib import Path

import pytest

from glotfit.data.rows.holdout import quota
from glotfit.errors import DataError
from glotfit.tasks.lm.data import held_runs


@pytest.fixture
def table(write, as_csv):
    def table(count, name="a.csv", **more):
        columns = {"text": lambda n: f"text number {n}", "label": lambda n: int(n % 10 < 2), **more}
        return write(
            name, as_csv([[make(n) for make in columns.values()] for n in range(count)], list(columns))
        )

    return table


def sides(corpus, value):
    return {value(row) for row in corpus.train}, {value(row) for row in corpus.valid}


def test_a_stratified_tenth_in_input_order(table, load):
    corpus = load(table(1000, lang=lambda n: "de" if n < 300 else "en"), valid=[])
    assert Counter((row.lang, *row.labels) for row in corpus.valid) == {
        ("de", "0"): 24,
        ("de", "1"): 6,
        ("en", "0"): 56,
        ("en", "1"): 14,
    }
    train, valid = [row.line for row in corpus.train], [row.line for row in corpus.valid]
    assert (len(corpus.train), len(corpus.valid), train, valid) == (900, 100, sorted(train), sorted(valid))
    assert sorted(train + valid) == list(range(2, 1002))


def test_the_seed_decides(table, load):
    first, again, other = (load(table(100), valid=[], seed=seed) for seed in (1, 1, 2))
    assert list(first.valid) == list(again.valid) != list(other.valid)
    assert first.train.fingerprint == again.train.fingerprint != other.train.fingerprint


def test_the_fingerprint_follows_content_alone(table, load, write):
    name = table(20)
    before, stat = load(name).train.fingerprint, Path(name).stat()
    twin = write("b.tsv", "Title\n" + Path(name).read_text().replace(",", "\t"), "utf-16")
    assert load(twin).train.fingerprint == before
    write(name, Path(name).read_text().replace("number 7", "nombre 7"))
    os.utime(name, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load(name).train.fingerprint != before


def test_equal_texts_and_groups_stay_on_one_side(table, load):
    name = table(
        600, text=lambda n: f"text number {n // 2}", author=lambda n: (n + 1) // 6 + 1000 * (n // 12)
    )
    corpus = load(name, valid=[], label="label", group="author")
    assert 45 <= len(corpus.valid) <= 75
    assert set.isdisjoint(*sides(corpus, lambda row: row.text))
    assert set.isdisjoint(*sides(corpus, lambda row: row.group))


@pytest.mark.parametrize("ids", [{"id": lambda n: f"r{n}"}, {}])
def test_translations_stay_on_one_side(table, load, ids):
    for lang in ("de", "en", "fr"):
        table(100, f"{lang}.csv", text=lambda n, lang=lang: f"{lang} text {n}", **ids)
    corpus = load("{lang}.csv", valid=[])
    assert len(corpus.valid) == 30
    assert set.isdisjoint(*sides(corpus, lambda row: row.line))


def test_pairs_that_share_either_side_stay_together(write, load):
    lines = [f"source number {n // 2}\ttarget number {(n + 1) // 2 + n // 4}\n" for n in range(400)]
    corpus = load(write("a.tsv", "".join(lines)), task="translate", valid=[])
    assert len(corpus.valid) > 30
    assert set.isdisjoint(*sides(corpus, lambda row: row.text))
    assert set.isdisjoint(*sides(corpus, lambda row: row.targets))


def test_every_label_stays_in_training(table, load):
    corpus = load(table(100, label=lambda n: f"topic {min(n, 30)}"), valid=[])
    assert (len(corpus.valid), len({row.labels for row in corpus.train})) == (10, 31)


def test_too_few_rows_or_one_group(table, load, finding):
    few = load(table(6), valid=[])
    assert (few.valid, len(few.train), finding(few, "too few").level) == (None, 6, "warning")
    tied = load(table(50, shop=lambda n: "one"), valid=[], group="shop")
    assert (tied.valid, finding(tied, "tie most").level) == (None, "warning")


def test_running_text_is_held_out_in_runs():
    held = held_runs(1_000_000, 0)
    assert len(set(held)) == quota(1_000_000) == 10_000
    assert len({line - n for n, line in enumerate(held)}) == 4
    assert all(
        len(held_runs(rows, 3)) == quota(rows) and max(held_runs(rows, 3)) < rows
        for rows in range(10, 5000, 37)
    )


def test_ties_go_by_the_seed_and_the_missing_labels_are_named(table, load, finding):
    name = table(77 * 8, label=lambda n: f"class{n % 77:02d}")
    missing = []
    for seed in (0, 1):
        corpus = load(name, valid=[], seed=seed)
        in_training, held_out = sides(corpus, lambda row: row.labels[0])
        missing.append(in_training - held_out)
        assert (len(corpus.valid), len(held_out)) == (62, 62)
        assert all(f"'{label}'" in finding(corpus, "lack 15 of 77").message for label in missing[-1])
        assert finding(corpus, "only 62 rows for 77 labels").level == "warning"
    last_by_name = {f"class{n}" for n in range(62, 77)}
    assert last_by_name != missing[0] != missing[1]


def test_a_tie_goes_to_a_label_that_has_no_row_yet(table, load):
    name = table(
        30 * 4 * 4, label=lambda n: f"class{n % 30}", lang=lambda n: ["de", "en", "fr", "it"][n // 120]
    )
    assert len({row.labels for row in load(name, valid=[]).valid}) == 30


def test_the_fingerprint_is_that_of_stored_runs(table, load):
    assert load(table(100), valid=[]).train.fingerprint[:16] == "86fa9bd415d8fe7f"


def test_a_small_validation_set_is_named(table, load, finding):
    assert finding(load(table(50), valid=[]), "only 5 rows").level == "warning"
    assert finding(load(table(500), valid=[table(25, "b.csv")]), "only 25 rows").level == "note"
    assert not any("validation" in each.message for each in load(table(500), valid=[]).findings)


def test_folds_are_even_in_each_label_and_language(table, load):
    name = table(1000, lang=lambda n: "de" if n < 300 else "en")
    corpus = load(name, valid=[], folds=5)
    assert (len(corpus.train), corpus.valid) == (1000, None)
    rows = zip(corpus.folds.tolist(), corpus.train, strict=True)
    counts = Counter((fold, row.lang, *row.labels) for fold, row in rows)
    sizes = {("de", "0"): 48, ("de", "1"): 12, ("en", "0"): 112, ("en", "1"): 28}
    assert counts == {(fold, *stratum): size for fold in range(5) for stratum, size in sizes.items()}
    assert list(load(name, folds=5).folds) == list(corpus.folds) != list(load(name, folds=5, seed=1).folds)


def test_equal_texts_groups_and_translations_share_a_fold(table, load):
    grouped = table(120, text=lambda n: f"text number {n // 2}", author=lambda n: n // 6)
    folds = load(grouped, folds=4, label="label", group="author").folds
    assert all(len(set(of_author)) == 1 for of_author in folds.reshape(20, 6))
    assert set(Counter(folds.tolist()).values()) == {30}

    translated = table(120, "b.csv", id=lambda n: n % 40, lang=lambda n: ("de", "en", "fr")[n // 40])
    german, english, french = load(translated, folds=4).folds.reshape(3, 40).tolist()
    assert german == english == french


def test_folds_that_cannot_be_even(table, load):
    name = table(60, author=lambda n: max(n, 57))
    with pytest.raises(DataError, match="At most 3 folds"):
        load(name, folds=4, label="label", group="author")
    findings = load(name, folds=3, label="label", group="author").findings
    assert any("has 58 of the 60 rows" in finding.message for finding in findings)
