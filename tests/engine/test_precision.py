"""Which precision a run takes, keeps and refuses."""

import tomllib

import pytest

import glotfit
from glotfit.config.train import DeviceOptions
from glotfit.engine import hardware
from glotfit.engine.distributed.group import Group
from glotfit.engine.precision import resumed_precision, training_runtime
from glotfit.models.packed import int8, products
from glotfit.models.quantized import has_onednn
from glotfit.tasks import task_spec
from tests.support import (
    assert_resumes_exactly,
    flags,
    losses,
    offered,
    prepared,
    start_until_step,
    stop_at,
    weight_bytes,
    weights,
)

needs_onednn = pytest.mark.skipif(not has_onednn(), reason="oneDNN has no fast products here")

AVX2 = "AuthenticAMD avx2"
VNNI = "GenuineIntel avx512f avx512_vnni"
ZEN_4 = "AuthenticAMD avx512f avx512_vnni avx512_bf16"


@pytest.fixture
def processor(monkeypatch):
    """Sets the processor's flags. The tiny models count as wide enough."""
    monkeypatch.setattr(products, "LEAST_WIDTH", 32)
    return lambda cpu: monkeypatch.setattr(hardware, "_cpu_info", lambda: cpu)


def precisions(run):
    """As each of the run's records gives it."""
    config = tomllib.loads((run.path / "config.toml").read_text())
    return {config["precision"], run.metrics["train"]["precision"]}


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("classify", {"gradient_checkpointing": True}),
        ("lora", {}),
        ("tag", {"preset": "fast"}),
        ("embed", {"micro_batch_tokens": 40}),
        ("translate", {}),
    ],
)
def test_a_run_in_int8_resumes_exactly(tasks, tmp_path, case, options):
    job = offered(tasks[case] | {"precision": "int8", "dropout": 0.1, "epochs": 2} | options)
    assert precisions(assert_resumes_exactly(tmp_path, 4, **job)) == {"int8"}


@pytest.mark.slow
def test_a_killed_run_in_int8_ends_in_the_undisturbed_weights(classify, encoder, reviews, tmp_path):
    settings = {"model": encoder(), "precision": "int8", "epochs": 6, "batch_size": 8, "lr": 3e-3}
    run = tmp_path / "killed"
    command = ["train", "classify", reviews, *flags(settings), "--save-every", 4, "--out", run]
    process = start_until_step(command, run, 10)
    process.kill()
    process.communicate()
    assert not (run / "metrics.json").exists()
    assert weight_bytes(glotfit.resume(run)) == weight_bytes(classify("whole", **settings))


def test_only_the_steps_are_in_int8(classify, monkeypatch):
    floats = classify("floats", precision="auto", head="mean")
    calls, linear = [], int8.linear
    monkeypatch.setattr(int8, "linear", lambda *arguments: calls.append(1) or linear(*arguments))
    run = classify("int8", precision="int8", head="mean")
    assert len(calls) == run.metrics["train"]["steps"] * 12  # and none for the validation rows
    assert losses(run) != losses(floats)
    assert losses(run) == pytest.approx(losses(floats), abs=0.03)
    layouts = [{name: (own.shape, own.dtype) for name, own in weights(one).items()} for one in (run, floats)]
    assert layouts[0] == layouts[1]


@needs_onednn
@pytest.mark.parametrize(
    ("cpu", "case", "options", "expected"),
    [
        (AVX2, "classify", {}, "fp32"),
        (VNNI, "classify", {}, "int8"),
        ("avx2 avx_vnni", "lora", {}, "int8"),
        ("amx_int8 amx_bf16", "classify", {}, "int8"),
        (ZEN_4, "classify", {"precision": "bf16"}, "bf16"),
        (ZEN_4, "classify-plain", {}, "bf16"),
        (VNNI, "embed", {}, "int8"),
        (VNNI, "lstm", {}, "fp32"),
        (VNNI, "summarize", {}, "fp32"),  # it has not been studied
    ],
)
def test_what_a_new_run_takes(tasks, tmp_path, processor, capsys, cpu, case, options, expected):
    processor(cpu)
    with prepared(**tasks[case] | {"precision": "auto"} | options, out=tmp_path, quiet=False) as fit:
        assert fit.settings.precision == expected
        assert fit.run.read_record().hardware["precision"] == expected
    assert ("with int8 products" in " ".join(capsys.readouterr().err.split())) == (expected == "int8")


def test_a_narrow_model_stays_in_floats(classify, monkeypatch):
    monkeypatch.setattr(hardware, "_cpu_info", lambda: VNNI)
    assert precisions(classify(precision="auto")) == {"fp32"}


def test_a_student_stays_in_floats():
    assert not task_spec("classify").for_settings({"student"}).learns_in_int8


@needs_onednn
@pytest.mark.parametrize(("first", "then", "kept"), [(VNNI, AVX2, "int8"), (AVX2, ZEN_4, "fp32")])
@pytest.mark.parametrize("command", ["resume", "train"])
def test_a_run_keeps_its_precision_on_another_processor(
    tasks, tmp_path, processor, first, then, kept, command
):
    job = tasks["classify"] | {"precision": "auto", "epochs": 1, "out": tmp_path}
    processor(first)
    stop_at(1, **job)
    processor(then)
    run = glotfit.resume(tmp_path) if command == "resume" else glotfit.train(**job)
    assert precisions(run) == {kept}


@needs_onednn
def test_a_run_in_bf16_never_turns_to_int8_unless_told(tasks, tmp_path, processor):
    processor("avx512_bf16")
    stop_at(1, **tasks["classify"] | {"precision": "auto", "epochs": 1, "out": tmp_path})
    processor(ZEN_4)
    assert precisions(glotfit.resume(tmp_path)) == {"bf16"}
    assert precisions(glotfit.resume(tmp_path, epochs=2, precision="int8")) == {"int8"}
    assert precisions(glotfit.resume(tmp_path, epochs=3)) == {"int8"}
    assert glotfit.resume(tmp_path, epochs=4, precision="auto").metrics["train"]["precision"] == "bf16"


@pytest.mark.parametrize("case", ["lstm", "lm", "classify-plain"])
def test_int8_is_refused_without_packed_layers(tasks, tmp_path, case):
    with pytest.raises(glotfit.SettingsError, match="int8 trains only a transformer on the fast path"):
        glotfit.train(**tasks[case] | {"precision": "int8"}, out=tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()


def test_int8_is_for_a_cpu(monkeypatch):
    monkeypatch.setattr(hardware, "usable_gpus", lambda: 1)
    with pytest.raises(glotfit.SettingsError, match="int8 runs on a CPU, not on cuda"):
        training_runtime(DeviceOptions.parse({"precision": "int8"}), Group())
    assert resumed_precision("int8", "auto") == "auto"  # a run that chose int8 by itself can move to a GPU


@needs_onednn
def test_fp32_goes_through_onednn_on_amd_with_avx512(tasks, tmp_path, processor):
    job = tasks["translate"] | {"dropout": 0.1, "epochs": 2}
    for index, (cpu, expected) in enumerate([(AVX2, None), (VNNI, None), (ZEN_4, "onednn")]):
        processor(cpu)
        with prepared(**job, out=tmp_path / str(index)) as fit:
            assert fit.learner.products == expected
    assert precisions(assert_resumes_exactly(tmp_path, 4, **job)) == {"fp32"}
