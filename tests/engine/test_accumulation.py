"""One batch, micro-batches and two processes give one gradient. Plain SGD shows any error of scale."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import glotfit
from glotfit.engine.batching import divide
from tests.support import losses, offered, run_calls, weights

SGD = {"optimizer": "sgd", "momentum": 0, "clip": 0, "weight_decay": 0, "schedule": "constant", "warmup": 0}
CASES = ["classify", "classify-plain", "lstm", "embed", "translate", "lm"]

pytestmark = pytest.mark.xdist_group("accumulation")


@pytest.fixture(scope="module")
def jobs(tasks):
    return {name: offered(tasks[name] | SGD | {"lr": 0.1, "head_lr": 0.1, "max_steps": 3}) for name in CASES}


@pytest.fixture(scope="module")
def whole(jobs, tmp_path_factory):
    return {name: glotfit.train(**job, out=tmp_path_factory.mktemp(name)) for name, job in jobs.items()}


@pytest.fixture(scope="module")
def two_ranks(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    small = {"micro_batch_tokens": 30}
    run_calls(folder, [("train", job | small | {"out": folder / name}) for name, job in jobs.items()])
    return folder


def assert_same_updates(run, reference):
    start = load_file(reference.path / "checkpoints/start/model.safetensors")
    moved, expected = (
        {name: value - start[name] for name, value in weights(r).items()} for r in (run, reference)
    )
    assert max(float(change.abs().max()) for change in expected.values()) > 1e-3
    torch.testing.assert_close(moved, expected, rtol=1e-3, atol=5e-6)
    assert losses(run) == pytest.approx(losses(reference), abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_micro_batches(jobs, whole, tmp_path, case):
    assert_same_updates(glotfit.train(**jobs[case], micro_batch_tokens=26, out=tmp_path), whole[case])


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_two_processes(two_ranks, whole, case):
    assert_same_updates(two_ranks / case, whole[case])


@pytest.mark.slow
def test_two_processes_score_each_row_once(two_ranks, whole):
    scores = json.loads((two_ranks / "classify/metrics.json").read_text())["test"]["overall"]
    assert scores["rows"] == 11
    assert scores == pytest.approx(whole["classify"].metrics["test"]["overall"], abs=1e-5)


@pytest.mark.parametrize("padded", [False, True])
def test_every_row_is_in_one_micro_batch_within_the_budget(padded):
    random = np.random.default_rng(0)
    for _ in range(200):
        tokens, size = random.integers(1, 60, random.integers(1, 40)), int(random.integers(1, 5))
        ranks = [divide(tokens, 100, padded, rank, size) for rank in range(size)]
        real = [part.positions for parts in ranks for part in parts if not part.filler]
        assert len({len(parts) for parts in ranks}) == 1
        assert sorted(np.concatenate(real)) == list(range(len(tokens)))
        assert all((tokens[p].max() * len(p) if padded else tokens[p].sum()) <= 100 for p in real)
