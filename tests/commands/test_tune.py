"""`tune`: what it chooses, what it keeps out of the choice, and how it goes on."""

import os
import shlex
import subprocess
import time
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pytest

import glotfit
from glotfit.cli import main
from glotfit.commands.request import scratch_folders, training_request
from glotfit.commands.training import trainer
from glotfit.commands.tuning import budget, outcome, search, starts, state, trials
from glotfit.commands.tuning.held_out import choose_held_out
from glotfit.commands.tuning.judging import CLEAR_START, Judge, Judgement, clear_among
from glotfit.config.files import read_config
from glotfit.models.packed.encoder import PackedEncoder
from glotfit.runs.folder import RunFolder
from glotfit.tasks import task_spec, tuning
from glotfit.tasks.classify import start as classify_start
from glotfit.tasks.classify.task import Classify
from glotfit.tasks.classify.tuning import ClassifierTuner, brier_scores
from tests.support import GLOTFIT, TINY_LSTM, flags, write_jsonl
from tests.tiny import labelled_rows, parallel_rows, tagged_rows

THREE = ("calm", "loud", "odd")
QUICK = {"precision": "fp32", "max_minutes": 30, "epochs": 2, "batch_size": 16}


@pytest.fixture(autouse=True)
def cheap_and_offline(monkeypatch):
    monkeypatch.setattr(search, "MOST_SETTINGS_TRIALS", 0)
    monkeypatch.setattr("glotfit.commands.training.data.relative_finder", lambda *_: None)
    monkeypatch.setattr(starts, "is_here", os.path.exists)
    monkeypatch.setattr(trials.gc, "collect", lambda: None)  # it takes longer than a tiny trial


def offer(monkeypatch, default, *others):
    """Tiny models in place of the default and the candidates."""
    monkeypatch.setattr(classify_start, "DEFAULT_ENCODER", str(default))
    candidates = [tuning.Candidate(str(name), 3e4, 2e4, 1e9) for name in others]
    monkeypatch.setattr(ClassifierTuner, "candidates", lambda *_: candidates)


def stored(run):
    return read_config(run.path / "config.toml")


def scores(run):
    return [(trial["settings"], trial["score"]) for trial in run.metrics["trials"]]


@pytest.fixture(scope="module")
def teacher(encoder, tmp_path_factory):
    """A start that knows the task already, from other rows."""
    out = tmp_path_factory.mktemp("teacher") / "run"
    rows = labelled_rows(300, seed=9, labels=THREE)
    options = {"epochs": 4, "lr": 3e-3, "valid": "none", "precision": "fp32"}
    return glotfit.train("classify", rows, model=encoder(), out=out, **options).path / "model"


# The choice


def test_a_clearly_better_start_replaces_the_default_and_a_broken_one_is_left_out(
    monkeypatch, encoder, teacher, tmp_path, capsys
):
    (tmp_path / "broken").mkdir()
    offer(monkeypatch, encoder(), tmp_path / "broken", tmp_path / "absent", teacher)
    run = glotfit.tune("classify", labelled_rows(90, labels=THREE), out=tmp_path / "run", **QUICK)

    default, better = run.metrics["trials"]
    assert (default["default"], default["chosen"], better["chosen"]) == (True, False, True)
    assert better["score"] > default["score"] and better["lead"] > CLEAR_START and better["seconds"] > 0
    assert (default["rows"], run.metrics["tuning"]["folds"]) == (90, 3)
    assert stored(run)["model"] == better["settings"]["model"] == str(teacher)
    left_out = run.metrics["tuning"]["left_out"]
    assert "no config.json" in left_out[str(tmp_path / "broken")]
    assert "does not exist" in left_out[str(tmp_path / "absent")]
    assert f"It will download {tmp_path / 'absent'} (1.0 GB)" in capsys.readouterr().err
    assert run.metrics["train"]["refit_step"]
    assert not (run.path / ".glotfit-tuning").exists()
    section = (run.path / "report.html").read_text().split("<h2>Trials</h2>")[1].split("</section>")[0]
    assert section.index("the default") < section.index("chosen") < section.index("broken")
    assert str(tmp_path) not in section


def test_a_start_that_is_far_behind_is_pruned_and_the_run_is_that_of_train(
    monkeypatch, encoder, teacher, tmp_path
):
    offer(monkeypatch, teacher, encoder())
    rows = labelled_rows(90, labels=THREE)
    run = glotfit.tune("classify", rows, out=tmp_path / "run", **QUICK)
    assert [(trial["state"], trial["chosen"]) for trial in run.metrics["trials"]] == [
        ("complete", True),
        ("pruned", False),
    ]
    plain = glotfit.train("classify", rows, out=tmp_path / "plain", **QUICK | {"max_minutes": None})
    weights = [(own.path / "model/model.safetensors").read_bytes() for own in (run, plain)]
    assert weights[0] == weights[1]


def judged(logits, rows, tmp_path):
    """Each set of logits, as a classifier's on these rows."""
    with scratch_folders() as scratch:
        request = training_request({"task": "classify", "data": rows, "out": tmp_path / "run"}, scratch)
        corpus = request.corpus(scratch.work)
        tuner = ClassifierTuner(task_spec("classify"), corpus, request.settings)
        scored = [*corpus.train, *corpus.valid]
        truth = np.eye(3)[[corpus.labels.encode(row) for row in scored]]
    judge = Judge(tuner, "macro_f1")
    return judge, [judge(scored, tuner.records_of(scored, own(truth))) for own in logits]


def test_the_luckiest_of_many_equal_models_is_not_clearly_better(tmp_path):
    random = np.random.default_rng(0)

    def model(skill):
        return lambda truth: skill * truth + random.normal(size=truth.shape)

    judge, (default, good, *equals) = judged(
        [model(1), model(2), *[model(1)] * 12], labelled_rows(200, labels=THREE), tmp_path
    )
    luckiest = max(equals, key=lambda judgement: judgement.value)
    assert luckiest.value > default.value
    assert not judge.is_clearly_better(luckiest, default, clear_among(12))
    assert judge.is_clearly_better(good, default, clear_among(12))
    assert not judge.is_clearly_better(replace(good, score=default.score - 0.001), default, CLEAR_START)


def test_confidence_alone_gains_nothing():
    logits = np.random.default_rng(0).normal(size=(50, 3)) + np.eye(3)[np.arange(50) % 3]
    truth = np.eye(3)[np.arange(50) % 3]
    assert brier_scores(5 * logits, truth).mean() == pytest.approx(brier_scores(logits, truth).mean())


def test_an_undefined_score_leads_nothing():
    undefined = Judgement(None, np.full(5, np.nan))
    assert undefined.lead_over(Judgement(0.5, np.arange(5.0))) == 0


def test_settings_are_searched_on_shared_tokens_and_frozen_layers(monkeypatch, encoder, tmp_path):
    monkeypatch.setattr(search, "MOST_SETTINGS_TRIALS", 4)
    spied = {
        name: mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
        for owner, name in [(Classify, "_tokenize"), (trials.OpenStart, "__init__")]
    }
    computed = []
    frozen_outputs = PackedEncoder.frozen_outputs

    def counting(self, batch, patterns=None):
        if self.training:
            computed.append(len(batch))
        return frozen_outputs(self, batch, patterns)

    monkeypatch.setattr(PackedEncoder, "frozen_outputs", counting)
    with spied["_tokenize"] as tokenize, spied["__init__"] as opened:
        options = QUICK | {"model": encoder(), "freeze": "1", "head_lr": 1e-3, "learn_names": False}
        run = glotfit.tune("classify", labelled_rows(60), out=tmp_path / "run", **options)

    tried = [trial["settings"] for trial in run.metrics["trials"]]
    assert len(tried) == 5 and len({settings["lr"] for settings in tried}) >= 4
    assert {(own["model"], own["epochs"], own["head_lr"]) for own in tried} == {(str(encoder()), 2, 1e-3)}
    # Once for all the trials and their folds, and once for the final run.
    assert (opened.call_count, tokenize.call_count, sum(computed)) == (1, 2, 2 * 60)
    chosen = next(trial for trial in run.metrics["trials"] if trial["chosen"])
    assert stored(run)["lr"] == chosen["settings"]["lr"]


def test_the_test_rows_play_no_part(encoder, tmp_path):
    answer = trials.OpenStart.answer
    seen = set()

    def noting(self, split, *arguments):
        seen.update(row.id for row in split)
        return answer(self, split, *arguments)

    rows, test = labelled_rows(40), labelled_rows(60, seed=1)
    with mock.patch.object(trials.OpenStart, "answer", noting):
        run = glotfit.tune("classify", rows, test=test, model=encoder(), out=tmp_path / "run", **QUICK)
    assert seen and seen <= {row["id"] for row in rows}
    assert run.metrics["test"]["overall"]["rows"] == 60


def numbers(count, seed=0):
    return [row | {"label": 1000 + 7.5 * len(row["text"])} for row in labelled_rows(count, seed)]


@pytest.mark.parametrize(
    ("task", "rows", "options"),
    [
        ("classify", numbers, {"label_kind": "regression"}),
        ("tag", tagged_rows, {"lr": 1e-2, "head_lr": 1e-2}),
        ("embed", parallel_rows, {"lr": 1e-3}),
        ("translate", parallel_rows, {"lr": 1e-2, "beams": 1, "max_output_length": 8, "best_by": "chrf"}),
    ],
)
def test_a_full_trial_scores_as_the_run_itself(encoder, encoder_decoder, tmp_path, task, rows, options):
    model = encoder_decoder() if task == "translate" else encoder()
    made = rows(120)
    options = QUICK | {"model": model, "valid": made[60:], "eval_every": 1000} | options
    run = glotfit.tune(task, made[:60], out=tmp_path / "run", **options)
    (trial,) = run.metrics["trials"]
    assert trial["score"] > 0
    assert trial["score"] == pytest.approx(
        run.metrics["valid"]["overall"][run.metrics["tuning"]["score"]], rel=1e-4
    )


def test_few_rows_of_any_task_are_judged_on_folds(encoder, tmp_path):
    run = glotfit.tune("tag", tagged_rows(30), model=encoder(), out=tmp_path / "run", **QUICK)
    assert (run.metrics["trials"][0]["rows"], run.metrics["tuning"]["folds"]) == (30, 3)


def translated(texts, first=0, langs=("en", "de", "fr", "es")):
    ids = range(first, first + texts)
    return [
        {"id": n, "text": f"{lang} text {n}", "lang": lang, "label": THREE[n % 3]}
        for lang in langs
        for n in ids
    ]


@pytest.mark.parametrize(
    ("train", "valid", "folds", "judged_rows"),
    [
        (translated(2400, langs=["en"]), None, 1, 240),  # its own tenth
        (translated(2400, langs=["en"]), "none", 1, 240),
        (translated(300, langs=["en"]), None, 3, 300),
        (translated(300, langs=["en"]), translated(60, 5000, ["en"]), 1, 60),
        (translated(300, langs=["en"]), translated(9, 5000, ["en"]), 3, 300),
        (translated(900), translated(30, 5000), 1, 1200),  # 30 texts in four languages are too few
        (translated(300, langs=["en"]), translated(30, 5000), 1, 120),  # but they say what it is for
    ],
)
def test_which_rows_judge(tmp_path, train, valid, folds, judged_rows):
    with scratch_folders() as scratch:
        options = {"task": "classify", "data": train, "valid": valid, "out": tmp_path / "run"}
        request = training_request(options, scratch)
        held_out = choose_held_out(request, request.corpus(scratch.work), scratch.work)
        assert (held_out.folds, held_out.size()) == (folds, judged_rows)
        for fold in range(folds):
            corpus = held_out.without(fold)
            assert not {row.id for row in corpus.train} & {row.id for row in corpus.valid}


# Blends


def test_a_blend_is_advised_only_where_it_wins(monkeypatch, encoder, tmp_path, capsys):
    """The trials' answers are replaced: each model is right on average, and has errors of its own."""
    monkeypatch.chdir(tmp_path)
    offer(monkeypatch, encoder(), encoder("distilbert"))
    random = np.random.default_rng(0)

    def answer(self, split, answers, with_logits=False):
        rows = list(split)
        logits = 1.5 * np.eye(3)[[self.predictor.labels.encode(row) for row in rows]]
        logits += random.normal(size=logits.shape)
        answers.rows += rows
        answers.records += self.tuner.records_of(rows, logits)
        answers.logits += [logits] * with_logits

    monkeypatch.setattr(trials.OpenStart, "answer", answer)
    monkeypatch.setattr(search, "_PRUNED_BEHIND", 99)
    data = write_jsonl(tmp_path / "my rows.jsonl", labelled_rows(150, labels=THREE))
    run = glotfit.tune("classify", data, out="run", **QUICK | {"epochs": 1})

    blend = run.metrics["tuning"]["blend"]
    assert sorted(blend["trials"]) == [1, 2]
    assert blend["score"] > max(trial["score"] for trial in run.metrics["trials"])
    train, join = blend["commands"]
    assert train in capsys.readouterr().err
    other = f"run-{blend['trials'][1]}"
    assert join == f"glotfit blend run {other} --out run-blend"
    assert main(shlex.split(train)[1:]) == 0
    settings = read_config(tmp_path / other / "config.toml")
    assert settings["model"] == run.metrics["trials"][blend["trials"][1] - 1]["settings"]["model"]
    assert (settings["epochs"], settings["precision"], "max_minutes" in settings) == (1, "fp32", False)


def test_a_blend_of_a_tagger_with_itself_scores_as_it_does(monkeypatch, encoder, tmp_path):
    found = []

    def own_blend(tuning_search, chosen):
        rows = list(tuning_search.held_out.judged(0, 1000))
        records = tuning_search.tuner.records_of(rows, tuning_search.state.logits(chosen))
        found.append(tuning_search.judge(rows, records).score)

    monkeypatch.setattr(outcome, "winning_blend", own_blend)
    options = QUICK | {"model": encoder(), "valid": tagged_rows(60, seed=1), "lr": 1e-2, "head_lr": 1e-2}
    run = glotfit.tune("tag", tagged_rows(60), out=tmp_path / "run", **options)
    assert found == [run.metrics["trials"][0]["score"]] and found[0] > 0


# Time

WORK = budget.Workload(1000, 2000, trainings=1, trial_size=1, trial_openings=1, trial_rows=1000)
DEFAULT = budget.Cost(5, 0.4, 0.004, 800, 3, layer_weights=21e6, model_bytes=5e8, checkpoint_bytes=3e8)
CANDIDATES = [tuning.GRANITE_311M, tuning.XLM_R_BASE, tuning.GRANITE_97M, tuning.XLM_R_LARGE]


@pytest.mark.parametrize("minutes", [5, 10, 20, 30, 60, 240, 1000])
def test_the_trials_and_the_final_run_fit_the_budget(minutes):
    seconds = 60 * minutes
    plan = budget.schedule(DEFAULT, CANDIDATES, WORK, seconds, seconds - 20)
    costs = [DEFAULT, *(DEFAULT.of(own) for own in CANDIDATES if own.name in plan.challengers)]
    trial_seconds = sum(
        own.trial(WORK, plan.share * own.length_within(WORK, plan.final_seconds)) for own in costs
    )
    final_seconds = min(plan.final_seconds, max(own.final_run(WORK) for own in costs))
    assert 20 + trial_seconds - DEFAULT.opening + final_seconds <= seconds * 1.001
    assert {*plan.challengers, *plan.left_out} == {own.name for own in CANDIDATES}
    assert bool(plan.challengers) == (minutes > 10)
    assert (len(plan.challengers) == 4 and plan.share == 1) == (minutes >= 240)


def test_it_keeps_to_its_time_on_a_slow_machine(monkeypatch, encoder, tmp_path):
    """A step takes a minute, by clocks that are put forward."""
    monkeypatch.setattr(search, "MOST_SETTINGS_TRIALS", 16)
    offer(monkeypatch, encoder(), encoder("distilbert"))
    ahead = [0.0]
    for name in ("monotonic", "time"):
        monkeypatch.setattr(time, name, partial(lambda clock: clock() + ahead[0], getattr(time, name)))
    monkeypatch.setattr(trainer.Loop.__init__, "__defaults__", (time.monotonic,))
    loss = Classify.loss

    def slow(*arguments):
        ahead[0] += 60
        return loss(*arguments)

    monkeypatch.setattr(Classify, "loss", slow)
    for minutes in (40, 200):
        began = time.monotonic()
        options = {"precision": "fp32", "max_minutes": minutes, "save_minutes": 1000}
        run = glotfit.tune("classify", labelled_rows(60), out=tmp_path / str(minutes), **options)
        assert 0.5 * minutes < (time.monotonic() - began) / 60 <= 1.1 * minutes
        assert run.metrics["train"]["refit_step"]
        assert (run.metrics["train"]["steps"] == 48) == (minutes == 200)


def test_a_start_that_does_not_fit_in_memory_is_not_opened():
    assert starts.fits_in_memory(tuning.Candidate("small", 1e6, 1e6, 1))
    assert not starts.fits_in_memory(tuning.Candidate("huge", 1e13, 1e13, 1))


def test_a_slow_download_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(starts, "_DOWNLOAD", "import time; time.sleep(600)")
    with (
        starts.Download(str(tmp_path / "absent")) as download,
        pytest.raises(glotfit.ModelError, match="in time"),
    ):
        download.wait(0.1)


# Going on


class Killed(BaseException):
    """No handler of glotfit's takes it."""


def test_it_goes_on_after_a_kill_in_the_search_and_in_the_final_run(monkeypatch, encoder, reviews, tmp_path):
    monkeypatch.setattr(search, "MOST_SETTINGS_TRIALS", 2)
    out = tmp_path / "run"
    options = QUICK | {"model": encoder(), "out": out}
    add = state.State.add
    added = []

    def add_unless_second(self, trial, *arguments):
        added.append(trial.number)
        if added == [1, 2]:
            raise Killed
        add(self, trial, *arguments)

    monkeypatch.setattr(state.State, "add", add_unless_second)
    with pytest.raises(Killed):
        glotfit.tune("classify", reviews, **options)
    with pytest.raises(glotfit.RunError, match="holds a different search"):
        glotfit.tune("classify", reviews, **options | {"lr": 1e-3})
    with mock.patch.object(trainer.Trainer, "_publish_model", side_effect=Killed), pytest.raises(Killed):
        glotfit.resume(out)
    assert added == [1, 2, 2, 3]

    run = glotfit.tune("classify", reviews, **options)
    assert added == [1, 2, 2, 3] and len(run.metrics["trials"]) == 3
    assert glotfit.tune("classify", reviews, **options).metrics == run.metrics
    assert glotfit.resume(out, epochs=3).metrics["trials"] == run.metrics["trials"]
    with pytest.raises(glotfit.RunError, match="holds a different run"):
        glotfit.tune("classify", reviews, **options | {"max_minutes": 31})


@pytest.mark.full
def test_the_command_goes_on_after_sigkill(reviews, tmp_path):
    out = tmp_path / "run"
    arguments = ["tune", "classify", str(reviews), "--out", str(out), "--group", "id"]
    with subprocess.Popen([*GLOTFIT, *arguments, *flags(TINY_LSTM | {"max_minutes": 30})]) as process:
        while not (out / ".glotfit-tuning/trial-2.npz").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    first = state.stored_search(RunFolder(out)).trials[0]
    assert main(["resume", str(out)]) == 0
    assert RunFolder(out).read_metrics()["trials"][0]["seconds"] == round(first.seconds, 2)


def test_a_start_in_which_the_process_keeps_dying_is_left_out(monkeypatch, encoder, reviews, tmp_path):
    offer(monkeypatch, encoder(), encoder("distilbert"))
    index = tmp_path / "run/.glotfit-tuning/search.json"
    left_by_kill = []

    def die(*_):
        left_by_kill.append(index.read_bytes())
        raise Killed

    monkeypatch.setattr(search.Search, "_challenger_trial", die)
    for _ in range(2):
        with pytest.raises(Killed):
            glotfit.tune("classify", reviews, out=tmp_path / "run", **QUICK)
        index.write_bytes(left_by_kill[-1])
    run = glotfit.resume(tmp_path / "run")
    assert "memory" in run.metrics["tuning"]["left_out"][str(encoder("distilbert"))]


@pytest.mark.parametrize(
    ("task", "rows", "options", "message"),
    [
        ("classify", 40, {}, "--max-minutes 15"),
        ("lm", 40, {"max_minutes": 1}, "tune serves classify"),
        ("classify", 4, {"max_minutes": 1}, "too few"),
    ],
)
def test_refusals_leave_nothing(encoder, tmp_path, task, rows, options, message):
    with pytest.raises(glotfit.GlotfitError, match=message):
        glotfit.tune(task, labelled_rows(rows), model=encoder(), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
