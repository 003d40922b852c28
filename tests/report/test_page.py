"""What the report and the model's card say."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
import yaml

import glotfit
from glotfit.cli import main
from glotfit.report.html.charts import ticks
from glotfit.report.mistakes import Case, shared_out, weakest_label
from glotfit.report.parts import Remark
from tests.report.conftest import SECRET
from tests.report.pages import next_step, remarks
from tests.tiny import labelled_rows

pytestmark = pytest.mark.xdist_group("reports")
LSTM = {"model": "lstm", "hidden_size": 16, "lr": 0.02}
HEADINGS = {
    "classify": ["Confusion matrix", "Scores per label", "ROC", "Reliability", "Mistakes"],
    "multilabel": ["Scores per label", "ROC", "Reliability", "Mistakes"],
    "embed": ["Cosines", "Failed retrievals"],
    "translate": ["The worst outputs", "The best outputs"],
    "summarize": ["The worst outputs", "The best outputs"],
    "lm": ["Samples"],
}


def verdict(run):
    return "\n".join(text for _, text in remarks(run))


def test_each_task_has_its_sections_from_the_folder_alone(marked_run, kind, tmp_path):
    run = marked_run(kind)
    page = (run.path / "report.html").read_text()
    assert {"Verdict", "Learning curves", *HEADINGS[kind]} <= set(re.findall("<h[23]>(.*?)</h", page))
    assert "<article" in page
    assert not re.search(r"\bnan\b|\bNone\b", re.sub("(?s)<article.*?</article>", "", page))
    left_out = shutil.ignore_patterns("report.html", "checkpoints", "inputs", "*.safetensors")
    moved = shutil.copytree(run, tmp_path / run.path.name, ignore=left_out)
    glotfit.resume(moved)
    assert (moved / "report.html").read_text() == page


def test_a_run_to_share_has_no_text_and_the_same_verdict(marked_run, kind):
    def holding(run):
        files = [path for path in run.path.rglob("*") if path.is_file() and "inputs" not in path.parts]
        return {path.name for path in files if re.search(f"{SECRET}|Ã³|xxxxx".encode(), path.read_bytes())}

    kept, private = marked_run(kind), marked_run(kind, keep_texts=False)
    assert "test.jsonl" in holding(kept)
    assert "README.md" not in holding(kept)
    assert holding(private) == set()
    assert not (private.path / "predictions/samples.jsonl").exists()
    assert verdict(private).split("That is")[0] == verdict(kept).split("That is")[0]


def test_the_verdict_names_the_weak_language_the_overfitting_and_the_finding(classify):
    rng = random.Random(0)

    def rows(count, seed):
        return [
            r | {"label": rng.choice(["calm", "loud"])} if r["lang"] == "de" else r
            for r in labelled_rows(count, seed)
        ]

    train = rows(100, 0)
    test = rows(300, 2) + train[:12]
    said = verdict(classify(data=train, valid=rows(300, 1), test=test, epochs=25, dropout=0, **LSTM))
    assert "clearly better than the majority baseline, at 0.500" in said
    assert re.search("weakest language is German .de., .* clearly behind the best, English", said)
    assert "The model overfits" in said
    assert "they are left out of training" in said.split("The model overfits")[1]


def test_the_verdict_does_not_flatter(classify):
    assert "not clearly different from the majority" in verdict(
        classify("barely", head="stock", max_steps=1, lr=1e-9, head_lr=1e-9)
    )
    assert "never scored on held-out rows" in verdict(classify("unscored", valid="none"))


def test_many_labels_are_listed_and_not_drawn(classify):
    rows = [row | {"label": f"topic{n % 30}"} for n, row in enumerate(labelled_rows(150))]
    page = (classify(data=rows, **LSTM).path / "report.html").read_text()
    assert "The commonest confusions among 30 labels" in page


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.5, 0.5), (0, 0), (-3, 1e7), (0.9101, 0.9104)])
def test_ticks_reach_both_ends(low, high):
    marks = ticks(low, high)
    assert marks[0] <= low <= high <= marks[-1] + 1e-12
    assert 2 <= len(marks) <= 8


def test_an_axis_of_shares_ends_at_one():
    assert ticks(1, 1)[-1] == pytest.approx(1)


def test_the_report_opens_with_the_misses_and_has_no_tick(missing_run):
    assert missing_run.metrics["test"]["overall"]["roc_auc"] > 0.6
    (tone, first), *others = remarks(missing_run)
    assert (tone, first.split(". It")[0]) == (
        "bad",
        "Of 91 test texts labelled toxic = 1, it misses 49 and finds 42",
    )
    assert "clearly better than the majority baseline" in others[0][1]
    assert "good" not in {tone for tone, _ in others}
    assert "The weakest language is Swahili (sw)" in verdict(missing_run)
    assert next_step(missing_run).endswith("glotfit calibrate RUN")


def test_the_weakest_language_is_in_every_chart_of_languages(missing_run):
    page = (missing_run.path / "report.html").read_text()
    charts = [chart for chart in re.findall("(?s)<figure>.*?</figure>", page) if "(de)" in chart]
    assert len(charts) >= 2
    assert all("Swahili (sw)" in chart for chart in charts)


def test_each_term_is_explained_once_where_it_first_appears(missing_run):
    page = (missing_run.path / "report.html").read_text().partition("<main>")[2]
    page = re.sub("(?s)<details>.*?</details>", "", page)
    for term in ("ROC AUC", "False alarm", "Majority baseline", "Precision", "Recall", "Loss"):
        before, _ = page.split(f"<dfn>{term}</dfn>")
        assert term.lower() not in "".join(before.split("<section")[:-1]).lower()
    assert not re.search(r"`|u202b", page)


def test_the_weakest_label_is_one_with_enough_cases():
    (remark,) = weakest_label({"rare": (0, 0, 2), "weak": (5, 6, 20), "fine": (30, 31, 30)})
    assert remark == Remark(
        "bad", "The weakest label is weak: it misses 15 of its 20 cases, and raises 1 false alarm."
    )


def test_a_large_language_does_not_crowd_out_the_mistakes_of_a_small_one():
    cases = [Case(number, "en") for number in range(5000)] + [Case(number, "sw") for number in range(43)]
    shown = shared_out(cases)
    assert [case.lang for case in shown[:4]] == ["en", "sw"] * 2
    assert [case.subject for case in shown if case.lang == "sw"] == list(range(43))


def test_the_card_has_the_hubs_metadata_the_licence_and_the_scores(classify, encoder, tmp_path):
    from huggingface_hub import ModelCard

    base = shutil.copytree(encoder(), tmp_path / "base")
    (base / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    run = classify("second", labelled_rows(80, seed=1), model=classify("first", model=base))
    card = ModelCard.load(run.path / "model/README.md")
    assert (card.data.license, card.data.language) == ("cc-by-nc-4.0", ["de", "en"])
    scores = {each.metric_type: each.metric_value for each in card.data.eval_results}
    assert scores["accuracy"] == pytest.approx(run.metrics["valid"]["overall"]["accuracy"], abs=1e-4)
    held = run.metrics["valid"]["overall"]["rows"]
    assert re.search(rf"(?s)Rows: {80 - held} training, {held} validation.*\| de \|.*## Limits", card.text)
    assert str(tmp_path) not in card.content


@pytest.mark.pretrained
def test_the_card_names_a_base_model_from_the_hub(classify):
    run = classify(model=None, max_steps=1)
    metadata = yaml.safe_load((run.path / "model/README.md").read_text().split("---")[1])
    assert (metadata["base_model"].split("/")[0], metadata["license"]) == (
        "sentence-transformers",
        "apache-2.0",
    )


def test_labels_are_text_in_the_card(marked_run):
    text = (marked_run("classify").path / "model/README.md").read_text()
    assert r"\<b class=live\>calm" in text
    assert not re.search(r"(?<!\\)<[bi/]|!\[", text)


def test_an_edited_card_is_left_alone(classify, capsys):
    run = classify()
    glotfit.calibrate(run, positive="loud", target_precision=0.9)
    path = run.path / "model/README.md"
    assert "thresholds were chosen" in path.read_text()
    path.write_text(edited := path.read_text().replace("# A text", "# My text"))
    glotfit.calibrate(run, target_precision=0.5)
    assert path.read_text() == edited
    assert "is left as it is" in capsys.readouterr().err
    assert json.loads((run.path / "model/glotfit.json").read_text())["calibration"]["thresholds"]


def test_the_card_shows_the_call_that_takes_texts(marked_run):
    assert "model(texts)" in (marked_run("classify").path / "model/README.md").read_text()


def test_a_tiny_validation_set_is_said_to_be_so_and_proves_nothing(classify):
    run = classify(valid=labelled_rows(8, 1), epochs=6, **LSTM)
    assert run.metrics["valid"]["overall"]["roc_auc"] == 1
    assert "good" not in {tone for tone, _ in remarks(run)}
    assert "so few rows cannot show it" in verdict(run)
    assert verdict(run).count("The validation set is small: only 8 rows") == 1


def test_labels_that_no_scored_row_has_are_named(classify):
    run = classify(data=labelled_rows(60, 0, "abc"), valid=labelled_rows(20, 1, "ab"), **LSTM)
    assert "The validation rows lack 1 of the 3 labels, so the scores say little of c." in verdict(run)


@pytest.mark.parametrize("name", ["unnamed", "embed", "translate", "summarize", "lm"])
def test_data_without_languages_is_shown_without_any(marked_run, name, capsys, tmp_path, monkeypatch):
    source = marked_run(name)
    monkeypatch.chdir(tmp_path)  # whose own name has the word "languages"
    run = shutil.copytree(source, Path("run"))
    assert set(json.loads((run / "metrics.json").read_text())["test"]["by_lang"]) <= {"und", "und-und"}
    capsys.readouterr()
    assert main(["resume", str(run)]) == main(["compare", str(run), str(run)]) == 0
    if name == "unnamed":
        assert main(["calibrate", str(run), "--target-precision", "0.99", "--positive", "loud"]) == 0
    printed = capsys.readouterr().out
    assert "rows" in printed
    assert not re.search(r"\bund\b|language", printed)
    # The examples are left out, as a text may hold any word.
    page = re.sub(r'(?s)(<p dir="auto" lang="">).*?</p>', r"\1", (run / "report.html").read_text())
    card = (run / "model/README.md").read_text()
    for text in (page, card):
        assert not re.search(r"\bund\b|per language|all languages|Language", text)
