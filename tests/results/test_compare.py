import json
import shutil

import pytest

import glotfit
from glotfit.cli import main
from tests.tiny import labelled_rows, parallel_rows

TEST = labelled_rows(120, seed=3)
LSTM = {"model": "lstm", "hidden_size": 8, "epochs": 4, "lr": 0.02}


def test_a_copy_is_no_different_and_a_barely_trained_run_is_worse(classify, tmp_path, capsys):
    good = classify("good", test=TEST, **LSTM)
    barely = classify(
        "barely", test=TEST[::-1], **LSTM | {"max_steps": 1, "lr": 1e-6}
    )  # the order is no matter
    copy = shutil.copytree(good, tmp_path / "copy")
    capsys.readouterr()
    assert main(["compare", str(good.path), str(copy), str(barely.path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    same, worse = result["comparisons"]
    assert result["settings"]["max_steps"] == [None, None, 1]
    assert (same["verdict"], same["overall"]["roc_auc"]["interval"]) == ("unclear", [0, 0])
    assert worse["verdict"] == worse["by_lang"]["de"]["roc_auc"]["verdict"] == "worse"
    assert glotfit.compare(barely, good)["comparisons"][0]["verdict"] == "better"
    assert main(["compare", str(good.path), str(copy)]) == 0
    assert "The settings and the data are the same.\n\nNo difference beyond noise" in capsys.readouterr().out
    assert main(["compare", str(good.path), str(copy), "--split", "valid"]) == 0
    assert "So few rows cannot show a difference" in capsys.readouterr().out


def test_runs_scored_on_other_rows_are_refused(classify, capsys):
    relabelled = [TEST[0] | {"label": "loud"}, *TEST[1:]]
    runs = [str(classify(name, test=test, **LSTM).path) for name, test in (("a", TEST), ("b", relabelled))]
    assert main(["compare", *runs]) == 2
    assert "120 and 120 rows, of which 119 are the same" in capsys.readouterr().err
    assert glotfit.compare(runs, split="valid")["split"] == "valid"
    with pytest.raises(glotfit.RunError, match="has no validation scores"):
        glotfit.compare(runs[0], classify("c", valid="none", **LSTM))
    with pytest.raises(glotfit.SettingsError, match="at least two"):
        glotfit.compare(runs[0])


@pytest.mark.parametrize("task", ["classify", "embed", "rated", "translate", "summarize", "lm"])
def test_the_scores_are_those_of_metrics_json_also_without_the_texts(
    task, encoder, encoder_decoder, tmp_path
):
    lines = parallel_rows(40, langs=("en", "de", "fr"))
    short = {"max_output_length": 8, "beams": 1}
    rows, options = {
        "classify": (labelled_rows(60, 0, "abc"), {"model": encoder()}),
        "embed": (lines, {"model": encoder(), "source_lang": "en", "target_lang": "de,fr"}),
        "rated": (
            [{"source": r["en"], "target": r["de"], "score": n % 5} for n, r in enumerate(lines)],
            {"model": encoder()},
        ),
        "translate": (
            lines,
            {"model": encoder_decoder(), "source_lang": "en", "target_lang": "de,fr", **short},
        ),
        "summarize": (
            [{"article": r["en"], "summary": r["en"][:9]} for r in lines],
            {"model": encoder_decoder(), **short},
        ),
        "lm": ([{"text": r["en"]} for r in lines], {"hidden_size": 8, "level": "word"}),
    }[task]
    rows, test = rows[:20], rows[20:]
    options |= {"test": test, "lr": 0.01, "precision": "fp32"}
    runs = [
        glotfit.train(
            task.replace("rated", "embed"),
            rows,
            out=tmp_path / str(n),
            max_steps=n,
            keep_texts=n == 1,
            **options,
        )
        for n in (1, 12)
    ]
    result = glotfit.compare(*runs)
    (found,) = result["comparisons"]
    for lang, paired in {None: found["overall"], **found["by_lang"]}.items():
        stored = [
            run.metrics["test"]["by_lang"][lang] if lang else run.metrics["test"]["overall"] for run in runs
        ]
        for name in (paired.keys() & stored[0].keys() - {"rows"}) | {result["score"]}:
            assert [paired[name]["first"], paired[name]["score"]] == pytest.approx(
                [scores[name] for scores in stored]
            )
