import json
import random

import pytest

from glotfit.data.checks.alignment import find_slip
from glotfit.errors import DataError


def numbered(labels, start=0):
    return [(f"text number {n}", label) for n, label in enumerate(labels, start)]


def test_clean_data_has_no_findings_and_the_documented_json(write, as_csv, load):
    result = load(write("a.csv", as_csv(numbered("ab" * 200))) + "@es", valid=[]).to_json()
    assert json.loads(json.dumps(result)) == result
    assert {key: result[key] for key in ("rows", "skipped", "columns", "labels", "langs", "findings")} == {
        "rows": 400,
        "skipped": 0,
        "columns": {"text": "text", "label": ["label"]},
        "labels": {"a": 200, "b": 200},
        "langs": {"es": 400},
        "findings": [],
    }


def test_every_skipped_row_is_explained(write, as_csv, load, finding):
    corpus = load(write("a.csv", as_csv([*numbered("abab"), (" ", "a"), ("no label", ""), ("", "b")])))
    assert (corpus.rows, corpus.skipped) == (4, 3)
    assert (finding(corpus, "text is empty").lines, finding(corpus, "label is empty").lines) == ([6, 8], [7])


def test_duplicates_conflicts_and_leaks(write, as_csv, load, finding):
    write("a.csv", as_csv([*numbered("abab"), ("text number 0", "a"), ("text number 1", "a")]))
    corpus = load("a.csv", test=[write("b.csv", as_csv(numbered("baba", 3)))])
    assert corpus.rows == 6
    assert (finding(corpus, "duplicate").lines, finding(corpus, "conflicting").lines) == ([6], [3, 7])
    leak = finding(corpus, "left out of training")
    assert (leak.level, leak.file, leak.lines) == ("warning", "a.csv", [5])


def test_imbalance_and_rare_labels(write, as_csv, load, finding):
    corpus = load(write("a.csv", as_csv(numbered(["good"] * 60 + ["bad"] * 6 + ["goood"]))))
    assert finding(corpus, "imbalanced").level == "warning"
    assert finding(corpus, "'goood' is rare").lines == [68]


def test_a_word_among_numbers(write, as_csv, load):
    with pytest.raises(DataError, match=r"(?s)line 22: .*--missing-labels=unsure"):
        load(write("a.csv", as_csv(numbered([0, 1] * 10 + ["unsure"]))))
    assert load("a.csv", missing_labels="unsure").label_counts == {"0": 10, "1": 10}
    assert load("a.csv", missing_labels="none").label_counts == {"0": 10, "1": 10, "unsure": 1}


def test_a_label_seen_only_in_validation_is_named_and_kept(write, as_csv, load, finding):
    write("a.csv", as_csv(numbered("abcabc")))
    corpus = load(
        "a.csv@de", "a.csv@fr", valid=[write("b.csv", as_csv(numbered(["a", "new", "b"], 10))) + "@DE"]
    )
    assert finding(corpus, "label 'new'").lines == [3]
    assert [(row.lang, corpus.labels.encode(row)) for row in corpus.valid] == [
        ("de", 0),
        ("de", None),
        ("de", 1),
    ]
    assert (
        finding(corpus, "label 'c' is missing").level
        == finding(corpus, "language 'fr' is missing").level
        == "note"
    )


def test_a_language_that_predicts_the_label(write, as_csv, load, finding):
    def corpus(languages):
        rows = [(*row, lang) for row, lang in zip(numbered("ab" * 20), languages, strict=True)]
        return load(write("a.csv", as_csv(rows, ("text", "label", "lang"))))

    assert "100%" in finding(corpus(["de", "en"] * 20), "language alone").message
    assert corpus(["de"] * 20 + ["en"] * 20).findings == []


@pytest.mark.parametrize(
    ("text", "misread_as"),
    [
        ("Grüße", "cp1252"),
        ("à côté", "latin-1"),
        ("it’s", "cp1252"),
        ("Привет", "cp1251"),
        ("Привет", "latin-1"),
        ("你好吗", "latin-1"),
    ],
)
def test_garbled_text(write, as_csv, load, finding, text, misread_as):
    rows = [("SÃO PAULO, Âge, « été » ÄÖÜ… Роман", "a"), (text.encode().decode(misread_as), "b"), (text, "a")]
    assert finding(load(write("a.csv", as_csv(rows))), "garbled").lines == [3]


def sentences(count, seed=0):
    """Sources, and targets whose lengths follow theirs as loosely as translations do."""
    rng = random.Random(seed)
    lengths = [rng.lognormvariate(4, 0.4) for _ in range(count)]
    sources = [f"{n} " + "s" * int(length) for n, length in enumerate(lengths)]
    return sources, [
        f"{n} " + "t" * int(length * rng.lognormvariate(0.1, 0.15)) for n, length in enumerate(lengths)
    ]


@pytest.fixture
def aligned(write, load):
    def aligned(sources, targets, task="translate", **options):
        return load(
            write("a.en", "\n".join(sources)) + "+" + write("a.de", "\n".join(targets)), task=task, **options
        )

    return aligned


def test_copies_and_length_ratios(aligned, finding):
    sources, targets = sentences(200)
    assert aligned(sources, targets).findings == []
    targets[9], targets[19] = sources[9], targets[19] * 8
    corpus = aligned(sources, targets)
    assert (finding(corpus, "copy").lines, finding(corpus, "length ratio").lines) == ([10], [20])


@pytest.mark.parametrize("until", [500, 360])
def test_the_line_where_alignment_slips(aligned, finding, until):
    sources, targets = sentences(500)
    targets.insert(until, targets.pop(300))
    corpus = aligned(sources, targets, check_alignment=False)
    (line,) = finding(corpus, "slip").lines
    assert (line, corpus.rows) == (pytest.approx(301, abs=5), 500)
    with pytest.raises(DataError, match=f"(?s)line {line}: .*--no-check-alignment"):
        aligned(sources, targets)


def test_a_dialogue_is_no_slip(aligned):
    turns, _ = sentences(200)
    assert aligned(turns[:-1], turns[1:], "embed").rows == 199


def test_unequal_files_say_where_they_part(aligned):
    sources, targets = sentences(500)
    with pytest.raises(DataError, match=r"(?s)500 lines.*499 lines.*near line (19[6-9]|20[0-5])"):
        aligned(sources, targets[:200] + targets[201:])


def test_unrelated_lengths_are_no_slip():
    rng = random.Random(0)
    assert find_slip(*([rng.lognormvariate(4, 0.5) for _ in range(100_000)] for _ in range(2))) is None


def test_swapped_summaries(aligned, finding):
    sources, _ = sentences(20)
    longer = [text * 3 for text in sources]
    with pytest.raises(DataError, match=r"swapped.* --source source --target target"):
        aligned(sources, longer, "summarize")
    assert finding(aligned(sources, longer, "summarize", source="source", target="target"), "exceeds")
