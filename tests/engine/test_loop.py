import itertools
import json
import math

import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.config.train import ResolvedSettings
from glotfit.engine import hardware
from glotfit.engine.optimizer import lr_factor
from glotfit.events import Stepped
from tests.support import logged, prepared, weights
from tests.tiny import labelled_rows


def changed(run):
    start = load_file(run.path / "checkpoints/start/model.safetensors")
    return {name for name, value in weights(run).items() if not torch.equal(value, start[name])}


@pytest.mark.parametrize(("every", "expected"), [(10, [10, 20, 25]), (100, [25])])
def test_the_last_step_is_scored_and_can_be_the_best(classify, every, expected):
    run = classify(
        epochs=None, max_steps=25, eval_every=every, best_by="loss", valid=labelled_rows(60, 1), head="mean"
    )
    assert [line["step"] for line in logged(run, "evaluation")] == expected
    assert run.metrics["train"]["best_step"] == 25


def contrary_rows():
    """The better a model learns the training rows, the worse it does on these."""
    return labelled_rows(40, seed=1, labels=("loud", "calm"))


def test_the_best_weights_are_kept_and_patience_stops(classify):
    run = classify(epochs=20, valid=contrary_rows(), best_by="loss", patience=3, head="mean")
    scores = {line["step"]: line["valid"]["overall"]["loss"] for line in logged(run, "evaluation")}
    best = min(scores, key=scores.get)
    assert run.metrics["train"]["best_step"] == best
    assert run.metrics["train"]["steps"] == best + 30
    assert glotfit.evaluate(run, contrary_rows(), precision="fp32")["overall"]["loss"] == pytest.approx(
        scores[best]
    )


def test_a_plateau_lowers_the_lr(classify):
    plateau = {"schedule": "plateau", "plateau_patience": 1, "plateau_factor": 0.25, "warmup": 0}
    run = classify(epochs=5, valid=contrary_rows(), best_by="loss", head="mean", **plateau)
    setbacks = sum(not line["best"] for line in logged(run, "evaluation")[:-1])
    assert setbacks
    assert logged(run)[-1]["lr"] == pytest.approx(3e-3 * 0.25**setbacks)


@pytest.mark.parametrize(
    ("schedule", "quarter"), [("linear", 0.75), ("cosine", 0.5 + 0.5**1.5), ("constant", 1)]
)
def test_schedules(schedule, quarter):
    settings = ResolvedSettings(
        model="lstm", batch_size=1, lr=1, best_by="loss", schedule=schedule, warmup=0.2
    )
    factors = [lr_factor(step, 100, settings) for step in range(100)]
    assert 0 < factors[0] < factors[10] < factors[20] == 1
    assert factors[40] == pytest.approx(quarter)
    assert factors[-1] > 0


def test_the_schedule_fits_the_minutes_and_they_add_up_over_resumes(encoder, reviews, tmp_path):
    def steps(limit=None):
        with prepared("classify", reviews, out=tmp_path, model=encoder(), max_minutes=2, save_every=1) as fit:
            now = [0.0]
            fit.loop.clock = lambda: now[0]
            fit.loop.learner.optimizer.register_step_post_hook(lambda *_: now.__setitem__(0, now[0] + 4))
            return list(itertools.islice((e for e in fit.loop.run() if isinstance(e, Stepped)), limit))

    steps(limit=11)
    rest = steps()
    assert (rest[0].step, rest[-1].step) == (11, 30)
    assert rest[-1].lr < rest[0].lr / 10


@pytest.mark.parametrize(
    ("freeze", "frozen", "moving"),
    [("embeddings", "embeddings", "layer.0"), ("1", "layer.0", "layer.1"), ("body", "encoder", "classifier")],
)
@pytest.mark.parametrize("plain", [False, True])
def test_freezing(classify, freeze, frozen, moving, plain):
    names = changed(classify(freeze=freeze, plain=plain, max_steps=2))
    assert not any(frozen in name or "embeddings" in name for name in names)
    assert any(moving in name for name in names)


def test_body_and_head_have_their_own_lr(classify):
    run = classify(head="stock", lr=1e-5, head_lr=1e-2, max_steps=1, warmup=0, weight_decay=0)
    start = load_file(run.path / "checkpoints/start/model.safetensors")
    # Adam's first step moves a weight by its learning rate.
    moved = {name: float((value - start[name]).abs().max()) for name, value in weights(run).items()}
    assert moved["classifier.weight"] == pytest.approx(1e-2, rel=0.02)
    assert moved["bert.encoder.layer.0.output.dense.weight"] == pytest.approx(1e-5, rel=0.05)


def test_clipping_bounds_the_update(classify):
    sgd = {"optimizer": "sgd", "lr": 1, "head_lr": 1, "weight_decay": 0, "warmup": 0}
    run = classify(head="stock", max_steps=1, clip=0.01, **sgd)
    start = load_file(run.path / "checkpoints/start/model.safetensors")
    assert logged(run)[0]["grad_norm"] > 0.01
    assert math.hypot(*((v - start[n]).norm() for n, v in weights(run).items())) == pytest.approx(
        0.01, rel=0.01
    )


def test_the_moving_average_is_what_is_saved(classify):
    start, live, average = (
        tensors["classifier.weight"]
        for run in [classify("ema", ema=0.9, max_steps=1)]
        for tensors in (
            load_file(run.path / "checkpoints/start/model.safetensors"),
            weights(classify("live", max_steps=1)),
            weights(run),
        )
    )
    torch.testing.assert_close(average, 0.1 * start + 0.9 * live)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_good_weights(classify, tmp_path):
    with pytest.raises(glotfit.RunError, match=r"not finite at step \d+"):
        classify(optimizer="sgd", lr=1e30, clip=0, eval_every=1)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())
    assert all(json.dumps(line, allow_nan=False) for line in logged(tmp_path / "run"))


@pytest.mark.parametrize(("flags", "expected"), [("avx2 avx512f", "fp32"), ("avx2 amx_bf16", "bf16")])
def test_auto_takes_bf16_only_where_the_processor_has_it(monkeypatch, flags, expected):
    monkeypatch.setattr(hardware, "_cpu_info", lambda: f"flags : {flags}")
    assert hardware.choose_precision("auto", torch.device("cpu")) == expected


@pytest.mark.parametrize("epochs", [None, 50])
def test_a_time_limit_keeps_the_refit_also_over_a_resume(encoder, reviews, tmp_path, epochs):
    def batches(limit=None):
        options = {"model": encoder(), "max_minutes": 1, "epochs": epochs, "save_every": 1}
        with prepared("classify", reviews, out=tmp_path, **options) as fit:
            now = [0.0]
            fit.loop.clock = lambda: now[0]
            fit.loop.learner.optimizer.register_step_post_hook(lambda *_: now.__setitem__(0, now[0] + 4))
            steps = itertools.islice((e.step for e in fit.loop.run() if isinstance(e, Stepped)), limit)
            return fit, {step: fit.task.plan.batch(step - 1).rows for step in steps}

    _, before = batches(limit=11)
    fit, after = batches()
    # The refit begins within the second epoch, once half of the 60 seconds have passed.
    assert (fit.task.plan.refit_step, fit.loop.progress.evaluated_step, max(after)) == (8, 8, 15)
    held_out = set(range(len(fit.task.plan.judged.tokens), len(fit.task.plan.tokens)))
    assert not held_out & {row for step in range(1, 9) for row in before[step]}
    assert held_out <= {row for rows in after.values() for row in rows}
    assert fit.loop.refitted
