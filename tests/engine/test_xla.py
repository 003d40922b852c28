"""Static shapes, and real training on the XLA CPU device in an environment of its own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import glotfit
from glotfit.engine.batching import Buckets, bucket_lengths
from glotfit.plan import ExamplePlan
from tests.support import RANKS, logged, losses, weight_bytes, weights, write_calls, write_jsonl
from tests.tiny import labelled_rows, parallel_rows

STEPS = {"epochs": 3, "lr": 1e-3, "head_lr": 1e-3, "clip": 0.5, "ema": 0.9}


def test_a_thousand_lengths_give_no_more_shapes_than_buckets():
    lengths = np.random.default_rng(0).integers(1, 225, 1000)
    every = Buckets(bucket_lengths(224), budget=1024, most_rows=30, devices=2)
    assert every.lengths == (16, 32, 64, 128, 224)
    plan = ExamplePlan(lengths, 30, seed=0)
    settled, shapes = every.settled(plan), [set() for _ in range(20)]
    for batch in map(plan.batch, range(20 * plan.steps_in(0))):
        micro_batches = settled.cut(batch.tokens)
        assert sorted(p for part in micro_batches for p in part.positions[: part.real_rows]) == list(
            range(len(batch.rows))
        )
        shapes[batch.epoch] |= {
            (len(p.positions), settled.length_for(batch.tokens[p.positions].max())) for p in micro_batches
        }
    assert set().union(*shapes) == shapes[0]
    scored = {(len(p.positions), every.length_for(lengths[p.positions].max())) for p in every.cut(lengths)}
    assert len(scored | shapes[0]) <= len(every.lengths)
    assert all(rows % 2 == 0 and rows * length <= 2 * 1024 for rows, length in scored)


def test_without_torch_xla_the_install_line_is_given(classify):
    with pytest.raises(glotfit.SettingsError, match=r"pip install .*torch_xla"):
        classify(device="xla")


def on_xla(folder, calls, chips):
    python = os.environ.get("GLOTFIT_XLA_PYTHON") or pytest.skip("GLOTFIT_XLA_PYTHON is not set")
    # TPU_SKIP_MDS_QUERY keeps torch_xla from asking a cloud's metadata address.
    env = {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1", "CPU_NUM_DEVICES": str(chips)}
    done = subprocess.run(
        [python, RANKS, write_calls(folder, calls)], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2500:]
    return done.stderr


@pytest.mark.full
@pytest.mark.parametrize("chips", [1, 2])
@pytest.mark.parametrize("case", ["classify", "lstm"])
def test_classifiers_match_eager_and_later_epochs_compile_nothing(tasks, tmp_path, case, chips):
    rows = labelled_rows(29)
    if case == "classify":
        rows[0]["text"] += " dog" * 20  # a second bucket
    job = (
        tasks[case]
        | STEPS
        | {"data": write_jsonl(tmp_path / "rows.jsonl", rows), "valid": tasks[case]["test"]}
    )
    job |= {"max_length": 8, "long_texts": "cut", "bidirectional": chips == 1} if case == "lstm" else {}
    eager, xla, again = (tmp_path / name for name in ("eager", "xla", "again"))
    calls = [
        ("train", job | {"out": xla, "device": "xla"}),
        ("train", job | {"out": eager}),
        ("rewind", {"run": xla, "to": again}),
        ("resume", {"run": again}),
    ]
    assert f"({chips} x CPU)" in on_xla(tmp_path, calls, chips)
    assert losses(xla) == pytest.approx(losses(eager), abs=1e-5)
    torch.testing.assert_close(weights(xla), weights(eager), atol=2e-3, rtol=0)
    assert weight_bytes(again) == weight_bytes(xla)
    scores = [json.loads(Path(run, "metrics.json").read_text())["test"]["overall"] for run in (xla, eager)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    # The count at the second epoch's first step includes the evaluation before it.
    counts = [line["compilations"] for line in logged(xla) if line["epoch"] > 1]
    assert counts[0] > 0
    assert set(counts) == {counts[0]}


@pytest.mark.full
def test_the_other_tasks_take_steps_and_bf16_stays_near(tasks, tmp_path):
    short = {"max_steps": 2, "lr": 1e-3}
    names = ("embed", "translate", "summarize", "tag", "lstm-tagger", "lm", "classify")
    jobs = {name: tasks[name] | short for name in names}
    test = write_jsonl(tmp_path / "test.jsonl", parallel_rows(6, seed=1))
    jobs["translate"] |= {"test": test, "beams": 1, "max_output_length": 4}
    jobs["lm"] |= {"sequence_length": 4}
    calls = [("train", job | {"out": tmp_path / name}) for name, job in jobs.items()]
    jobs["classify"] |= {"precision": "bf16"}
    calls += [
        ("train", job | {"out": tmp_path / f"{name}-xla", "device": "xla"}) for name, job in jobs.items()
    ]
    on_xla(tmp_path, calls[::-1], chips=1)  # XLA must come first in a process
    for name in jobs:
        tolerance = 0.02 if name == "classify" else 1e-4
        assert losses(tmp_path / f"{name}-xla") == pytest.approx(losses(tmp_path / name), abs=tolerance), name
