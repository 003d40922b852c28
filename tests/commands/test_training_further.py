"""Training further keeps the labels that the model had."""

import json
import shutil

import pytest

import glotfit
from glotfit.data import replay
from glotfit.errors import DataError, SettingsError
from tests.support import assert_resumes_exactly, read_jsonl, write_jsonl
from tests.tiny import labelled_rows, tagged_for, tagged_rows

CLASSES = ("ant", "bee", "cow", "elk")
QUICK = {"batch_size": 16, "lr": 0.01, "precision": "fp32"}


def of(labels, count, seed):
    return [row for row in labelled_rows(count, seed, CLASSES) if row["label"] in labels]


OLD = of(CLASSES[:3], 240, seed=0)
NEW = of(["elk"], 80, seed=1)
TEST = labelled_rows(120, 2, CLASSES)


@pytest.fixture(scope="module")
def parent(tmp_path_factory, encoder):
    """Its data came from memory, so only the run has its rows."""
    out = tmp_path_factory.mktemp("parent") / "run"
    return glotfit.train("classify", OLD, model=encoder(), epochs=6, refit=False, out=out, **QUICK)


def further(parent, data, out, task="classify", **options):
    return glotfit.train(task, data, model=parent, out=out, **QUICK | options)


def stored_texts(run):
    return b"".join(path.read_bytes() for path in run.path.glob("rows/*"))


def test_a_new_class_joins_the_old_ones(parent, tmp_path, capsys):
    run = further(parent, NEW, tmp_path / "run", epochs=6, test=TEST)
    assert "keeps the 3 labels" in capsys.readouterr().err
    assert str(parent.path) not in (run.path / "report.html").read_text()
    by_label = run.metrics["test"]["by_label"]
    assert list(by_label) == list(CLASSES)
    assert min(scores["f1"] for scores in by_label.values()) > 0.85

    # The parent's validation rows validate again, and no row that it learned does.
    def validated(run):
        return {row["text"] for row in read_jsonl(run.path / "predictions/valid.jsonl")}

    assert validated(parent) < validated(run) <= validated(parent) | {row["text"] for row in NEW}


def test_it_resumes_exactly_and_without_its_parent(parent, tmp_path):
    copy = shutil.copytree(parent.path, tmp_path / "parent")
    data = write_jsonl(tmp_path / "new.jsonl", NEW)
    whole = assert_resumes_exactly(tmp_path, 3, "classify", data, model=copy, epochs=1, **QUICK)
    assert further(copy, data, whole.path, epochs=1).metrics == whole.metrics
    shutil.rmtree(copy)
    assert glotfit.resume(whole, epochs=2).metrics["train"]["steps"] == 2 * whole.metrics["train"]["steps"]


def relabelled(labels, column="label"):
    return [{"text": row["text"], column: row["label"]} for row in labelled_rows(40, 3, labels)]


@pytest.mark.parametrize(
    ("data", "options", "labels"),
    [
        (relabelled(["elk"], "kind"), {}, CLASSES),
        (relabelled(["cow", "elk"]), {}, CLASSES),
        (relabelled(CLASSES), {}, CLASSES),
        (relabelled(["ant", "BEE"]), {}, CLASSES[:3]),
        (relabelled(["cow", "elk"]), {"forget": True}, ("cow", "elk")),
        (relabelled(["elk", "fox"]), {}, ("elk", "fox")),
        (relabelled(["elk", "fox"]), {"forget": False}, (*CLASSES, "fox")),
        (relabelled(["ant", "not_ant"]), {}, ("ant", "not_ant")),
        (relabelled(["0", "1"], "toxic"), {}, ("0", "1")),
    ],
)
def test_which_data_adds_to_the_labels(parent, data, options, labels):
    found = glotfit.check("classify", data, model=parent, **options)
    assert set(found["labels"]) == set(labels)
    assert (found["rows"] > len(data)) == ("bee" in labels)


def test_the_same_labels_are_learned_from_the_new_rows_alone(parent):
    assert glotfit.check("classify", relabelled(CLASSES[:3]), model=parent)["rows"] == 40


def test_another_kind_of_label_cannot_be_kept(parent):
    numbers = [{"text": row["text"], "label": number / 7} for number, row in enumerate(TEST)]
    assert glotfit.check("classify", numbers, model=parent)["label_kind"] == "regression"
    with pytest.raises(SettingsError, match="another kind of label"):
        glotfit.check("classify", numbers, model=parent, forget=False)


def test_a_new_row_replaces_the_parents_row_with_its_text(parent):
    moved = [row | {"label": "elk"} for row in OLD if row["label"] == "ant"][:10]
    counts = glotfit.check("classify", moved, model=parent)["labels"]
    assert counts == {"ant": 50, "bee": 60, "cow": 60, "elk": 10}


def test_a_sheet_alone_corrects_the_parents_rows(parent, tmp_path):
    rows = [{"text": row["text"], "prediction": "ant", "new_label": row["label"]} for row in TEST[:3]]
    found = glotfit.check("classify", write_jsonl(tmp_path / "sheet.jsonl", rows), model=parent)
    assert found["rows"] == len(OLD) + 3
    assert found["columns"]["label"] == ["label"]


def test_a_large_parent_is_sampled_and_keeps_its_rare_labels(classify, monkeypatch):
    monkeypatch.setattr(replay, "REPLAYED_ROWS", 50)
    rows = of(["ant", "bee"], 800, seed=0) + of(["cow"], 32, seed=4)
    large = classify(data=rows, valid="none", max_steps=1)
    counts = glotfit.check("classify", NEW, model=large)["labels"]
    assert (counts["cow"], counts["elk"]) == (8, 20)
    assert 50 <= counts["ant"] + counts["bee"] <= 60


def test_the_parents_columns_are_reused(classify):
    def wide(rows):
        return [
            {"a": row["text"], "b": row["text"][::-1], "x": row["label"], "y": row["lang"]} for row in rows
        ]

    first = classify(data=wide(OLD), text="b", label="x", max_steps=1)
    columns = glotfit.check("classify", wide(NEW), model=first)["columns"]
    assert (columns["text"], columns["label"]) == ("b", ["x"])


def test_nothing_is_held_out_where_only_the_new_class_could_be(classify):
    first = classify(data=OLD, valid="none", max_steps=1)
    found = glotfit.check("classify", NEW, model=first)
    assert found["splits"] == {"train": len(OLD) + len(NEW)}
    with pytest.raises(SettingsError, match="--folds has no rows"):
        classify("folds", NEW, model=first, folds=2)


def test_texts_that_the_parent_did_not_keep_are_not_kept(classify, tmp_path):
    data = write_jsonl(tmp_path / "old.jsonl", OLD)
    first = classify(data=data, keep_texts=False, max_steps=1)
    run = classify("further", NEW, model=first, max_steps=1)
    assert list(run.metrics["valid"]["by_label"]) == list(CLASSES)
    longest = max((row["text"] for row in OLD), key=len).encode()
    assert not any(longest in path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert longest in stored_texts(classify("kept", NEW, model=first, max_steps=1, keep_texts=True))


def test_without_rows_the_parent_labels_other_texts(parent, tmp_path):
    alone = shutil.copytree(parent.path / "model", tmp_path / "alone")
    with pytest.raises(DataError, match=r"(?s)no row of.*--unlabelled.*--forget"):
        further(alone, NEW, tmp_path / "run")
    texts = [{"text": row["text"]} for row in of(CLASSES[:3], 320, seed=5)]
    run = further(alone, NEW, tmp_path / "run", unlabelled=texts, epochs=4, test=TEST)
    assert run.metrics["valid"] is None  # a score against its own guesses would say nothing
    assert run.metrics["test"]["overall"]["accuracy"] > 0.8


def flags(rows, *names):
    values = {"loud": lambda row: row["label"] == "loud", "german": lambda row: row["lang"] == "de"}
    values["bird"] = lambda row: bool({"bird", "vogel"} & set(row["text"].split()))
    values["dog"] = lambda row: bool({"dog", "hund"} & set(row["text"].split()))
    return [{"text": row["text"]} | {name: int(values[name](row)) for name in names} for row in rows]


def test_new_label_columns_do_not_teach_that_the_old_labels_never_apply(classify):
    first = classify(data=flags(labelled_rows(200), "loud", "german"), epochs=8, **QUICK)
    new = flags(labelled_rows(200, 1), "bird", "dog")
    test = flags(labelled_rows(80, 2), "loud", "german", "bird", "dog")
    run = classify("further", new, model=first, forget=False, epochs=8, test=test, **QUICK)
    by_label = run.metrics["test"]["by_label"]
    assert list(by_label) == ["loud", "german", "bird", "dog"]
    assert min(scores["f1"] for scores in by_label.values()) > 0.8
    assert glotfit.evaluate(run, test)["by_label"].keys() == by_label.keys()


def test_lists_of_labels_are_read_as_the_parents_were(classify):
    rows = [{"text": row["text"], "tags": f"{row['label']}|x{row['lang']}"} for row in OLD]
    first = classify(data=rows, label="tags", label_separator="|", max_steps=1)
    found = glotfit.check("classify", [{"text": row["text"], "tags": "elk|ant"} for row in NEW], model=first)
    assert found["label_kind"] == "multilabel"
    assert list(found["labels"]) == ["ant", "bee", "cow", "xde", "xen", "elk"]


# Taggers


@pytest.fixture(scope="module", params=["transformer", "lstm"])
def tagger(request, tmp_path_factory, encoder):
    """Its rows leave every animal untagged."""
    model = {"model": encoder()}
    if request.param == "lstm":
        model = {"model": "lstm", "hidden_size": 16, "embedding_size": 16, "lr": 0.03}
    out = tmp_path_factory.mktemp("tagger") / "run"
    return glotfit.train("tag", tagged_for("COLOUR", tagged_rows(200)), epochs=6, out=out, **QUICK | model)


def faster(tagger):
    return {} if (tagger.path / "model/config.json").exists() else {"lr": 0.02}


@pytest.mark.parametrize("has_rows", [True, False])
def test_a_new_type_joins_the_old_one_though_no_row_has_both(tagger, tmp_path, has_rows):
    start = tagger if has_rows else shutil.copytree(tagger.path / "model", tmp_path / "alone")
    new = tagged_for("ANIMAL", tagged_rows(60, seed=1))
    epochs = 8 if has_rows else 30
    test = tagged_rows(40, seed=2)
    run = further(start, new, tmp_path / "run", "tag", epochs=epochs, test=test, **faster(tagger))
    by_type = run.metrics["test"]["by_type"]
    assert by_type["ANIMAL"]["f1"] > 0.9
    assert by_type["COLOUR"]["f1"] > glotfit.evaluate(tagger, test)["by_type"]["COLOUR"]["f1"] - 0.02 > 0.6
    assert "has no tag" not in (run.path / "run.json").read_text()
    # An animal is no mistake in a validation row that was not tagged for animals.
    assert run.metrics["valid"]["by_type"]["ANIMAL"]["precision"] > 0.9
    if has_rows:
        assert run.metrics["train"]["best_step"] == run.metrics["train"]["steps"]


def test_a_tagger_forgets_when_told_to_and_for_another_tag_set(tagger, tmp_path):
    new = tagged_for("ANIMAL", tagged_rows(30, seed=1))
    run = further(tagger, new, tmp_path / "run", "tag", forget=True, max_steps=1)
    assert json.loads((run.path / "model/glotfit.json").read_text())["tags"] == ["O", "B-ANIMAL", "I-ANIMAL"]
    parts_of_speech = [row | {"tags": [f"P{len(word) % 3}" for word in row["tokens"]]} for row in new]
    assert list(glotfit.check("tag", parts_of_speech, model=tagger)["labels"]) == ["P0", "P1", "P2"]
