"""The checks. Each returns its figures, or raises. They run in a worker process, which may die."""

import gc
import json
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import glotfit
from benchmarks import jobs as bench
from benchmarks.gpu_check.jobs import JOBS, TIMED, Job, Writer
from benchmarks.gpu_check.models import random_model, saved_model, small_sizes
from benchmarks.gpu_check.worker import KILLED, Failed
from glotfit.config.train import DeviceOptions
from glotfit.engine import hardware
from glotfit.engine.memory import release_cached
from glotfit.engine.runtime import Runtime
from glotfit.engine.self_check import layouts_to_try
from glotfit.events import Stepped
from glotfit.models.comparison import FastPathCheck
from glotfit.models.packed.families import ENCODER_DECODERS, ENCODERS
from glotfit.report.log import Log

Figures = dict[str, Any]

# How far a loss or a gradient's norm may be from the reference's, as a share. cuDNN's fp32 is really TF32.
TOLERANCES = {"fp32": 0.005, "bf16": 0.03, "fp16": 0.03}
RESUME_TOLERANCE = 0.01  # a GPU's backward pass adds in no fixed order. A CPU must give the same bits
STEPS = {"max_steps": 3, "batch_size": 8, "lr": 2e-5, "valid": "none"}
RESUMED = STEPS | {"max_steps": 6, "save_every": 3}
KILLED_AFTER = 4
TIMED_STEPS = 100
MEMORY_SHARE = 0.6  # of what a step takes when it has room


@dataclass(frozen=True)
class Checks:
    device: str
    small: bool
    scratch: Path

    def machine(self) -> Figures:
        device = self._runtime().device
        figures = {
            "device": self._runtime().describe(),
            "flash_attention": hardware.has_flash_attention(device),
            "system": platform.platform(),
            "python": platform.python_version(),
            **{name: version(name) for name in ("glotfit", "torch", "transformers")},
            "cuda": torch.version.cuda,
            "rocm": torch.version.hip,
        }
        if device.type == "cuda":
            figures["capability"] = torch.cuda.get_device_capability(device)
            figures["memory_gb"] = torch.cuda.get_device_properties(device).total_memory / 1e9
        return figures

    def families(self) -> Figures:
        """The check that a run makes at its start, for each family and each kernel."""
        runtime = self._runtime(self._precisions()[-1])
        faults = {}
        for family in (*ENCODERS, *ENCODER_DECODERS):
            model = random_model(family, small_sizes(family))
            if "t5" in family and runtime.precision == "fp16":
                continue  # it never runs in fp16
            for layout in layouts_to_try(runtime):
                try:
                    FastPathCheck(model, None, runtime.device, runtime.autocast, learns=True).check(layout)
                except Exception as error:
                    faults[f"{family}, {'flash' if layout.variable_length else 'padded'}"] = repr(error)
        if faults:
            raise Failed("the fast path is wrong", faults)
        return {"precision": runtime.precision, "families": [*ENCODERS, *ENCODER_DECODERS]}

    def against_cpu(self, name: str) -> Figures:
        """Training and scoring without dropout, against the plain path on the CPU."""
        job = JOBS[name]
        settings = STEPS | {"dropout": 0}
        scored = self._data(job, 8)

        def trace(**machine: Any) -> Figures:
            run = self._train(job, "run", 24, settings | machine)
            score = glotfit.load(run, **machine).evaluate(scored, **job.scoring)["overall"]["loss"]
            return {"losses": _logged(run, "loss"), "norms": _logged(run, "grad_norm"), "score": [score]}

        figures = {"cpu": trace(device="cpu", precision="fp32", plain=True)}
        for precision in self._precisions():
            figures[precision] = trace(device=self.device, precision=precision)
        for precision in self._precisions():
            compared = figures[precision]
            if None in compared["norms"]:  # fp16 overflowed and skipped a step, so the runs part ways
                compared = {"losses": compared["losses"][:1]}
            for kind, values in compared.items():
                if not _close(values, figures["cpu"][kind][: len(values)], TOLERANCES[precision]):
                    raise Failed(f"the {kind} in {precision} differ from the CPU's", figures)
        return figures

    def train_until_killed(self, name: str) -> Figures:
        """End this process without warning, one step after a checkpoint."""
        show = Log.show

        def show_and_die(log: Log, event: Any) -> None:
            show(log, event)
            if isinstance(event, Stepped) and event.step == KILLED_AFTER:
                os._exit(KILLED)

        with mock.patch.object(Log, "show", show_and_die):
            self._train(JOBS[name], "killed", 48, RESUMED | {"device": self.device})
        raise Failed("the run ended before it was killed")

    def resume(self, name: str) -> Figures:
        """The killed run must end as one that was left alone, dropout included."""
        resumed = glotfit.resume(self.scratch / "killed")
        whole = self._train(JOBS[name], "run", 48, RESUMED | {"device": self.device})
        weights = [Path(run, "model/model.safetensors").read_bytes() for run in (whole, resumed)]
        figures = {
            "whole": _logged(whole, "loss"),
            "resumed": _logged(resumed, "loss"),
            "same_bits": weights[0] == weights[1],
        }
        is_near = _close(figures["resumed"], figures["whole"], RESUME_TOLERANCE)
        if not (figures["same_bits"] or (is_near and self.device != "cpu")):
            raise Failed("the resumed run differs from the whole one", figures)
        return figures

    def out_of_memory(self, name: str) -> Figures:
        """With less memory than it took before, a step must be repeated in parts, with the same loss."""
        rows = 16 if self.small else 160
        settings = STEPS | {"max_steps": 2, "batch_size": rows, "dropout": 0}
        settings |= {"device": self.device, "precision": "fp32"}
        device = self._runtime().device
        release_cached(device)
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        ample = self._train(JOBS[name], "run", 2 * rows, settings)
        figures = {"ample": _logged(ample, "loss"), "halvings_before": _halvings(ample)}
        with _less_memory(device, _logged(ample, "tokens")[0]):
            tight = self._train(JOBS[name], "run", 2 * rows, settings)
        figures |= {"tight": _logged(tight, "loss"), "halvings": _halvings(tight)}
        if figures["halvings"] <= figures["halvings_before"]:
            raise Failed("memory never ran out, so nothing was tested", figures)
        if not _close(figures["tight"], figures["ample"], TOLERANCES["fp32"]):
            raise Failed("the repeated step gave another loss", figures)
        return figures

    def speed(self, name: str) -> Figures:
        """The training steps of one epoch, as `make bench` times them."""
        job, peer = TIMED[name]
        assert job.model
        model = str(saved_model(job.model, self.scratch, self.small))
        steps = 2 if self.small else TIMED_STEPS
        data = self._data(job, steps * bench.BATCH_SIZE)
        timed = bench.Job(job.task, model, peer, lambda *_: data, peer != "sbert", self.device)

        def contend(module: str, variant: str, rows: Path) -> float:
            train = import_module(f"benchmarks.contenders.{module}").train
            result = train(timed, rows, self._empty("run"), variant)
            release_cached(self._runtime().device)
            return float(result["seconds"])

        ours = contend("ours", "glotfit", data)
        contend(peer, "tuned", self._data(job, bench.BATCH_SIZE))  # its kernels are loaded off the clock
        theirs = contend(peer, "tuned", data)
        return {"steps": steps, "seconds": ours, "peer": peer, "peer_seconds": theirs, "lead": theirs / ours}

    def _runtime(self, precision: str = "auto") -> Runtime:
        return Runtime(DeviceOptions.parse({"device": self.device, "precision": precision}))

    def _precisions(self) -> list[str]:
        """fp32, and the 16-bit format that the device has, if any."""
        runtime = self._runtime()
        if runtime.precision == "bf16":
            return ["fp32", "bf16"]
        return ["fp32", "fp16"] if runtime.device.type == "cuda" else ["fp32"]

    def _data(self, job: Job, count: int) -> Path:
        writer = Writer(self.small)
        rows = [job.row(writer, number) for number in range(count)]
        return bench.write_records(self.scratch / f"{job.row.__name__}-{count}.jsonl", rows)

    def _empty(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        return self.scratch / name

    def _train(self, job: Job, out: str, rows: int, settings: dict[str, Any]) -> Any:
        if job.model:
            settings = settings | {"model": saved_model(job.model, self.scratch, self.small)}
        return glotfit.train(job.task, self._data(job, rows), out=self._empty(out), **job.settings | settings)


@contextmanager
def _less_memory(device: torch.device, tokens: int) -> Iterator[None]:
    """Allow a share of the memory that the last run took, in steps of so many `tokens`."""
    if device.type == "cpu":  # it has no limit to set, so the error is made up

        def refuse(module: torch.nn.Module, inputs: Any) -> None:
            looks_up = isinstance(module, torch.nn.Embedding) and module.training
            if looks_up and inputs[0].numel() > MEMORY_SHARE * tokens:
                raise torch.OutOfMemoryError

        with torch.nn.modules.module.register_module_forward_pre_hook(refuse):
            yield
        return

    if device.type == "cuda":
        backend: Any = torch.cuda
        share = torch.cuda.max_memory_allocated() / torch.cuda.get_device_properties(device).total_memory
    else:
        backend = torch.mps
        share = torch.mps.driver_allocated_memory() / torch.mps.recommended_max_memory()
    gc.collect()
    release_cached(device)
    backend.set_per_process_memory_fraction(MEMORY_SHARE * share)
    try:
        yield
    finally:
        backend.set_per_process_memory_fraction(1.0)


def _logged(run: Any, key: str) -> list[Any]:
    lines = bench.read_records(Path(run, "log.jsonl"))
    return [line[key] for line in lines if line["event"] == "step"]


def _halvings(run: Any) -> int:
    state = max(Path(run).glob("checkpoints/step-*/state.json"))
    return int(json.loads(state.read_text())["progress"]["halvings"])


def _close(values: list[float], reference: list[float], tolerance: float) -> bool:
    return len(values) == len(reference) and np.allclose(values, reference, rtol=tolerance, atol=1e-4)
