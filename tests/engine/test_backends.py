"""DDP, FSDP2 and DeepSpeed on real processes, against one process."""

import json
import socket
import subprocess
import sys

import pytest
import torch

import glotfit
from tests.support import (
    logged,
    losses,
    offered,
    on_loopback,
    read_jsonl,
    run_calls,
    run_snippet,
    weight_bytes,
    weights,
)

STEPS = {"max_steps": 10, "lr": 1e-3, "head_lr": 1e-3, "clip": 0.5, "ema": 0.9, "save_every": 5}
SHARDED = ["classify", "classify-plain", "lora", "embed", "translate", "summarize", "tag"]
BACKENDS = {
    "ddp": {},
    "fsdp": {"strategy": "fsdp"},
    **{f"zero{stage}": {"strategy": "deepspeed", "zero_stage": stage} for stage in (1, 2, 3)},
}


def params(names):
    """One xdist worker takes all the cases of a back end, which share one launch."""
    for name in names:
        speed = pytest.mark.slow if name == "ddp" else pytest.mark.full
        yield pytest.param(name, marks=[pytest.mark.xdist_group(name), speed])


@pytest.fixture(scope="module")
def alone(tasks, tmp_path_factory):
    return {
        name: glotfit.train(**offered(job | STEPS), out=tmp_path_factory.mktemp(name))
        for name, job in tasks.items()
    }


@pytest.fixture(scope="module", params=list(params(BACKENDS)))
def launched(request, tasks, alone, tmp_path_factory):
    """The folder of each job trained by two processes, and of its second half trained again."""
    folder, backend, calls = tmp_path_factory.mktemp(request.param), BACKENDS[request.param], []
    for name, job in tasks.items():
        out = folder / name
        calls.append(("train", offered(job | STEPS) | backend | {"out": out, "micro_batch_tokens": 30}))
        calls += [("rewind", {"run": out, "to": f"{out}-{use}"}) for use in ("again", "for-one")]
        calls.append(("rewind", {"run": alone[name].path, "to": f"{out}-from-one"}))
        calls += [("resume", {"run": f"{out}-{use}", **backend}) for use in ("again", "from-one")]
    in_bf16 = {"precision": "bf16", "out": folder / "bf16", "gradient_checkpointing": True}
    calls.append(("train", tasks["classify"] | STEPS | backend | in_bf16))
    in_int8 = in_bf16 | {"precision": "int8", "out": folder / "int8"}
    calls.append(("train", tasks["classify"] | STEPS | backend | in_int8))
    calls.append(("rewind", {"run": folder / "int8", "to": folder / "int8-again"}))
    calls.append(("resume", {"run": folder / "int8-again", **backend}))
    (folder / "said").write_text(run_calls(folder, calls).stderr)
    return folder


def assert_same_course(run, reference):
    assert len(losses(run)) == 10
    assert losses(run) == pytest.approx(losses(reference), abs=1e-5)
    # Adam would hide an error of scale from the losses.
    norms = [[line["grad_norm"] for line in logged(r)] for r in (run, reference)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-3, abs=1e-6)
    torch.testing.assert_close(weights(run), weights(reference), atol=2e-3, rtol=0)


@pytest.mark.parametrize("case", [*SHARDED, "lstm", "lstm-tagger", "lm"])
def test_two_processes_match_one_and_either_resumes_the_other(launched, alone, case):
    assert_same_course(launched / case, alone[case])
    assert_same_course(launched / f"{case}-from-one", alone[case])
    assert_same_course(glotfit.resume(launched / f"{case}-for-one", strategy="ddp"), alone[case])
    assert weight_bytes(launched / f"{case}-again") == weight_bytes(launched / case)


def test_the_model_is_whole_and_the_fast_path_stays_on(launched, alone):
    metrics = json.loads((launched / "classify/metrics.json").read_text())
    assert metrics["train"]["fast_path"]
    assert metrics["test"]["overall"] == pytest.approx(alone["classify"].metrics["test"]["overall"], abs=1e-4)
    logits = [run_snippet(run, ["red cat"])["logits"] for run in (launched / "classify", alone["classify"])]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
    files = (launched / "classify/checkpoints").rglob("*.*")
    suffixes = {path.suffix for path in files if "tokens" not in path.parts}  # those are bare numbers
    assert suffixes == {".json", ".md", ".safetensors"}
    fell_back = "a recurrent network has no layers to shard" in (launched / "said").read_text()
    assert fell_back != launched.name.startswith("ddp")


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_fewer_bits_with_gradient_checkpointing(launched, alone, precision):
    assert losses(launched / precision) == pytest.approx(losses(alone["classify"]), abs=0.03)
    assert losses(launched / precision) != pytest.approx(losses(alone["classify"]), abs=1e-5)


def test_two_processes_resume_exactly_in_int8(launched):
    assert weight_bytes(launched / "int8-again") == weight_bytes(launched / "int8")


@pytest.mark.full
def test_a_deepspeed_file_of_the_users_own(tasks, alone, tmp_path, capfd):
    own = {
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": "auto",
            "stage3_param_persistence_threshold": 0,
        },
        "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
        "train_batch_size": "auto",
    }
    (tmp_path / "ds.json").write_text(json.dumps(own))
    options = {"strategy": "deepspeed", "deepspeed_config": tmp_path / "ds.json", "processes": 2}
    assert_same_course(
        glotfit.train(**tasks["embed"], **STEPS, **options, out=tmp_path / "run"), alone["embed"]
    )
    said = capfd.readouterr()
    assert "ZeRO 3" in said.err
    assert "replace these of the DeepSpeed file: optimizer" in said.err
    assert not said.out


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["fsdp", pytest.param("deepspeed", marks=pytest.mark.full)])
def test_a_diverging_run_keeps_finite_weights(tasks, tmp_path, strategy):
    options = {
        "optimizer": "sgd",
        "lr": 1e25,
        "clip": 0,
        "max_steps": 9,
        "processes": 2,
        "strategy": strategy,
    }
    with pytest.raises(glotfit.RunError, match="not finite"):
        glotfit.train(**tasks["classify"], **options, out=tmp_path)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "fsdp", "optimizer": "adafactor"}, "whole matrices"),
        ({"zero_stage": 3}, "is for --strategy deepspeed"),
        ({"track": "mlflow"}, "tensorboard"),
    ],
)
def test_what_cannot_work_is_refused(tasks, tmp_path, options, message):
    with pytest.raises(glotfit.SettingsError, match=message):
        glotfit.train(**tasks["classify"], **options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.full
@pytest.mark.parametrize("remote", [False, True], ids=["shared folder", "remote path"])
def test_two_nodes(tasks, alone, tmp_path, remote):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    out = f"file://{tmp_path}/run" if remote else tmp_path / "run"
    (tmp_path / "job.yaml").write_text(json.dumps(tasks["classify"] | STEPS | {"out": out}, default=str))
    launcher = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}".split()
    command = ["--local-addr", "127.0.0.1", "-m", "glotfit", "train", "--config", tmp_path / "job.yaml"]
    nodes = [
        subprocess.Popen(
            [sys.executable, *launcher, "--node-rank", node, *command],
            env=on_loopback() | {"GLOTFIT_CACHE": str(tmp_path / node)},
        )
        for node in "01"
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_same_course(tmp_path / "run", alone["classify"])


@pytest.mark.slow
@pytest.mark.parametrize("processes", [2, pytest.param(3, marks=pytest.mark.full)])
def test_eleven_rows_give_eleven_ordered_predictions_and_one_pooled_auc(tasks, alone, tmp_path, processes):
    run, data = alone["classify"], tasks["classify"]["test"]
    options = {"precision": "fp32", "micro_batch_tokens": 30}
    glotfit.predict(run, data, out=tmp_path / "shared.jsonl", processes=processes, **options)
    shared = read_jsonl(tmp_path / "shared.jsonl")
    assert [row["id"] for row in shared] == [row["id"] for row in read_jsonl(data)]
    assert [row["p_calm"] for row in shared] == pytest.approx(
        [row["p_calm"] for row in glotfit.predict(run, data, **options)], abs=1e-6
    )
    scores = glotfit.evaluate(run, data, processes=processes, **options)["overall"]
    assert scores["rows"] == 11
    assert scores == pytest.approx(glotfit.evaluate(run, data, **options)["overall"], abs=1e-6)
