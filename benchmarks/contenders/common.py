"""What the contenders share: their arguments and, for those built on `Trainer`, its set-up."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.jobs import BATCH_SIZE, JOBS, Job
from benchmarks.machine import has_bf16


def run(train: Callable[[Job, Path, Path, str], dict[str, float]]) -> None:
    """Call `train(job, data, out, variant)` with the command line's values and print its figures."""
    job, data, out, variant = sys.argv[1:]
    print(json.dumps(train(JOBS[job], Path(data), Path(out), variant)))


def _gpu_has_bf16(device: str) -> bool:
    import torch

    return device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def trainer_arguments(job: Job, out: Path, variant: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "output_dir": str(out),
        "per_device_train_batch_size": BATCH_SIZE,
        "num_train_epochs": 1,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": job.device == "cpu",
    }
    if variant != "default":
        arguments["bf16"] = has_bf16() if job.device == "cpu" else _gpu_has_bf16(job.device)
        if job.peer_can_group:
            arguments["train_sampling_strategy"] = "group_by_length"
    return arguments
