"""No score rests on a row that the model has learned, unless it is titled so."""

import json
import random
import shutil
from pathlib import Path

import pytest

import glotfit
from glotfit.cli import main
from glotfit.runs.folder import RunFolder
from glotfit.runs.rows import open_corpus
from glotfit.tasks import run_spec
from tests.report.pages import remarks
from tests.support import TINY_LSTM, read_jsonl, write_jsonl
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

DISTINCT = {row["text"]: row for row in labelled_rows(500) if len(row["text"].split()) > 6}
ROWS = [{key: row[key] for key in ("text", "lang", "label")} for row in DISTINCT.values()]
FIRST, SECOND, NEW = ROWS[:40], ROWS[40:80], ROWS[80:140]
OPTIONS = TINY_LSTM | {"valid": "none", "positive": "loud"}


def respelt(rows):
    return [row | {"text": row["text"].upper() + "."} for row in rows]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    first = glotfit.train("classify", FIRST, test=NEW, out=folder / "first", **OPTIONS)
    second = glotfit.train("classify", SECOND, test=NEW, out=folder / "second", **OPTIONS)
    return first, second


def test_evaluate_leaves_out_learned_rows_and_says_so(runs, capsys):
    run, _ = runs
    clean = glotfit.evaluate(run, NEW)
    assert clean["learned_rows"] == 0
    assert "learned" not in capsys.readouterr().err
    mixed = [*respelt(FIRST[:25]), *NEW]
    for scores in (glotfit.evaluate(run, mixed), glotfit.load(run.path / "model").evaluate(mixed)):
        assert scores == clean | {"learned_rows": 25}
    assert capsys.readouterr().err.count("leave out 25 rows that the model has learned") == 2


def test_scores_of_learned_rows_alone_are_titled_so(runs, tmp_path, capsys):
    command = ["evaluate", str(runs[0].path), str(write_jsonl(tmp_path / "a.jsonl", FIRST))]
    assert main(command) == 0
    assert capsys.readouterr().out.startswith("Scores on learned rows")
    assert main([*command, "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["all_learned"], scores["learned_rows"], scores["overall"]["rows"]) == (True, 40, 40)


def test_a_model_outside_its_run_does_not_claim_to_know(runs, tmp_path, capsys):
    scores = glotfit.evaluate(shutil.copytree(runs[0].path / "model", tmp_path / "model"), FIRST)
    assert "learned_rows" not in scores
    assert "no record here of the rows that this model has learned" in capsys.readouterr().err


@pytest.mark.slow
def test_several_processes_leave_out_the_same_rows(runs, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    scores = glotfit.evaluate(runs[0], FIRST + NEW, processes=2)
    assert (scores["learned_rows"], scores["overall"]["rows"]) == (40, 60)


@pytest.mark.parametrize("task", ["tag", "embed", "translate"])
def test_other_tasks_leave_them_out_too(task, encoder, encoder_decoder, tmp_path):
    pairs = [{"source": row["en"], "target": row["de"]} for row in parallel_rows(30)]
    rows, options = {
        "tag": (tagged_rows(30), {"model": encoder()}),
        "embed": (pairs, {"model": encoder()}),
        "translate": (pairs, {"model": encoder_decoder(), "max_output_length": 4, "beams": 1}),
    }[task]
    run = glotfit.train(task, rows[:18], valid="none", max_steps=1, out=tmp_path / "run", **options)
    scores = glotfit.evaluate(run, rows)
    assert (scores["learned_rows"], scores["overall"]["rows"]) == (18, 12)
    copy = shutil.copytree(run, tmp_path / "copy")
    result = glotfit.compare(run, copy, data=rows)
    (found,) = result["comparisons"]
    assert (result["learned_rows"], found["overall"]["rows"]) == (18, 12)
    assert found["overall"][result["score"]]["score"] == pytest.approx(scores["overall"][result["score"]])


def test_a_run_shows_the_rows_that_its_parent_learned_and_is_compared_on_the_others(runs, tmp_path, capsys):
    options = {"valid": "none", "max_steps": 2}
    parent = glotfit.train("classify", NEW[:20], out=tmp_path / "parent", **OPTIONS)
    child = glotfit.train("classify", SECOND, test=NEW, model=parent, out=tmp_path / "child", **options)
    note = "The scores leave out 20 rows that the model has learned."
    assert note in capsys.readouterr().err
    assert ("plain", f"Test rows: {note}") in remarks(child)
    for pair in ((runs[0], child), (child, runs[0])):
        result = glotfit.compare(*pair)
        assert (result["learned_rows"], result["comparisons"][0]["overall"]["rows"]) == (20, 40)


def test_compare_scores_the_runs_on_rows_that_none_has_learned(runs, tmp_path, capsys):
    data = write_jsonl(tmp_path / "a.jsonl", [*FIRST[:7], *NEW, *respelt(SECOND[:4])])
    command = ["compare", *(str(run.path) for run in runs), "--data", str(data)]
    assert main([*command, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["split"], result["learned_rows"]) == ("data", 11)
    (found,) = result["comparisons"]
    for name in ("accuracy", "macro_f1", "roc_auc"):
        expected = [glotfit.evaluate(run, NEW)["overall"][name] for run in runs]
        assert [found["overall"][name][key] for key in ("first", "score")] == pytest.approx(expected)
    assert main(command) == 0
    shown = capsys.readouterr().out
    assert "on 60 rows" in shown
    assert "leave out 11 rows that one of the runs has learned" in shown


def test_compare_refuses_what_it_cannot_do(runs):
    with pytest.raises(glotfit.DataError, match="was learned by one of the runs"):
        glotfit.compare(*runs, data=FIRST + SECOND)
    with pytest.raises(glotfit.SettingsError, match="each choose the rows"):
        glotfit.compare(*runs, data=NEW, split="test")
    with pytest.raises(glotfit.SettingsError, match="--label is for scoring --data"):
        glotfit.compare(*runs, label="label")


def test_scores_on_rows_that_calibrate_used_are_marked(runs, tmp_path, capsys):
    run = shutil.copytree(runs[0], tmp_path / "run")
    glotfit.calibrate(run, NEW[:45], target_precision=0.6)
    note = "The model was calibrated on 45 of these rows, so the scores lean high."
    assert ("bad", f"Test rows: {note}") in remarks(run)
    assert glotfit.compare(runs[1], run)["calibrated_rows"] == [0, 45]
    assert glotfit.compare(runs[1], run, data=NEW[40:])["calibrated_rows"] == [0, 5]
    assert "calibrated_rows" not in glotfit.evaluate(run, NEW[45:])
    capsys.readouterr()
    assert glotfit.evaluate(run, respelt(NEW))["calibrated_rows"] == 45
    assert note in capsys.readouterr().err
    assert main(["compare", str(runs[1].path), str(run)]) == 0
    assert f"{run}: {note}" in capsys.readouterr().out


def plain(text):
    return text.lower().rstrip(".")


def texts_of(rows):
    return {plain(row["text"]) for row in rows}


class Lineage:
    """Runs that start from one another, and the texts that each has learned, from the rows it trained on."""

    def __init__(self, folder, seed):
        self.folder = folder
        self.random = random.Random(seed)
        self.learned = {}

    def some_rows(self, most=70):
        rows = self.random.sample(ROWS[:110], self.random.randint(most // 2, most))
        return respelt(rows) if self.random.random() < 0.4 else rows

    def train(self):
        parent = self.random.choice(list(self.learned)[-2:]) if self.learned else None
        options = {"model": parent, "max_steps": 4} if parent else TINY_LSTM
        ways = [{}, {"refit": True, "epochs": 2}, {"folds": 2}, {"valid": self.some_rows(20)}]
        options = options | self.random.choice(ways) | {"test": self.some_rows(24), "positive": "loud"}
        out = self.folder / str(len(self.learned))
        run = glotfit.train("classify", self.some_rows(), out=out, **options)

        corpus = open_corpus(RunFolder(out), run_spec(RunFolder(out)).data_spec().label_class)
        inherited = self.learned.get(parent, set())
        learned = inherited | {plain(row.text) for row in corpus.train}
        # A fold's model has not learned the rows that it scores.
        assert self.scored(out, "valid").isdisjoint(inherited if "folds" in options else learned)
        if run.metrics["train"]["refit_step"]:
            learned |= {plain(row.text) for row in corpus.valid}
        assert self.scored(out, "test").isdisjoint(learned)
        self.learned[out] = learned

    def scored(self, run, split):
        path = Path(run, f"predictions/{split}.jsonl")
        return texts_of(read_jsonl(path)) if path.exists() else set()

    def run_and_rows(self):
        """Also those of the rows that the run has not learned. Now and then there are none."""
        run = self.random.choice(list(self.learned))
        rows = self.some_rows()
        if self.random.random() < 0.25:
            rows = [row for row in rows if plain(row["text"]) in self.learned[run]]
        return run, rows, [row for row in rows if plain(row["text"]) not in self.learned[run]]

    def calibrate(self):
        run, rows, new = self.run_and_rows()
        if not new:
            with pytest.raises(glotfit.DataError, match="learned"):
                glotfit.calibrate(run, rows)
            return
        result = glotfit.calibrate(run, rows)
        assert (result["rows"], result["learned_rows"]) == (len(new), len(rows) - len(new))
        assert self.scored(run, "calibration") == texts_of(new)
        assert self.scored(run, "test").isdisjoint(self.learned[run])

    def evaluate(self):
        run, rows, new = self.run_and_rows()
        numbered = [row | {"which": f"row {number}"} for number, row in enumerate(rows)]
        scores = glotfit.evaluate(run, numbered, by="which")  # a group for each row shows which were scored
        assert set(scores["by_column"]) == {f"row {rows.index(row)}" for row in new or rows}
        assert scores["learned_rows"] == len(rows) - len(new)
        assert scores.get("all_learned", False) == (not new)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]
)
def test_no_chain_of_commands_scores_a_learned_row_untitled(seed, tmp_path):
    lineage = Lineage(tmp_path, seed)
    lineage.train()
    steps = [lineage.train, lineage.calibrate, lineage.evaluate] * 3
    lineage.random.shuffle(steps)
    for step in [*steps, lineage.evaluate]:
        step()
