"""glotfit, in floats on its fast path, or with `int8` or `plain`."""

from pathlib import Path

from safetensors import safe_open

import glotfit
from benchmarks.contenders.common import run
from benchmarks.jobs import BATCH_SIZE, LSTM, MAX_LENGTH, Job
from glotfit.engine.hardware import choose_device, choose_precision


def weights_per_token(task: str, model: Path) -> float:
    """The weights that a token is multiplied by. Looking up an embedding costs nothing."""
    with safe_open(model / "model.safetensors", "numpy") as file:
        names = file.keys()
        shapes = {name: file.get_slice(name).get_shape() for name in names}
    sizes = {name: shape[0] * shape[1] for name, shape in shapes.items() if len(shape) == 2}
    total = sum(size for name, size in sizes.items() if "embed" not in name and "pooler" not in name)
    # A token passes through one half of an encoder-decoder; its shared table is the output layer.
    return total / 2 if task == "translate" else total


def train(job: Job, data: Path, out: Path, variant: str) -> dict[str, float]:
    if job.task == "lm":
        settings = {**LSTM}
    else:
        settings = {"valid": "none", "epochs": 1, "batch_size": BATCH_SIZE, "max_length": MAX_LENGTH}
    if job.task == "classify":
        settings["head"] = "stock"  # the same work as the peer: its head, and every layer
        settings["lora"] = job.lora
    if job.task in ("embed", "translate"):
        settings |= {"source_lang": "en", "target_lang": "de"}
    floats = choose_precision("auto", choose_device(job.device))
    settings["precision"] = "int8" if variant == "int8" else floats
    done = glotfit.train(
        job.task, data, out=out, model=job.model, plain=variant == "plain", device=job.device, **settings
    )
    figures = {name: done.metrics["train"][name] for name in ("seconds", "tokens")}
    operations = 4 if job.lora else 6  # a frozen weight needs no gradient
    figures["gflop"] = operations * figures["tokens"] * weights_per_token(job.task, out / "model") / 1e9
    if job.task == "lm":
        figures["bits_per_char"] = done.metrics["test"]["overall"]["bits_per_char"]
    return figures


if __name__ == "__main__":
    run(train)
