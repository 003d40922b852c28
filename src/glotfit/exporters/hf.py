"""The model folder as it is, for transformers and sentence-transformers."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from glotfit.exporters.check import ANSWERS
from glotfit.exporters.written import Written
from glotfit.tasks import task_spec
from glotfit.tasks.base import Predictor


def write(source: Path, predictor: Predictor, notes: dict[str, Any], folder: Path, int8: bool) -> Written:
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)

    def load(folder: Path) -> Callable[..., Any]:
        plain = (
            task_spec(notes["task"]).task_class().open(folder, read_model_info(folder), True)
        )  # the library's own forward pass
        plain.network.eval()
        answer: Callable[..., Any] = getattr(plain, ANSWERS[notes["task"]])
        return answer

    packages = {"embed": "sentence-transformers", "lm": "torch safetensors"}.get(
        notes["task"], "torch transformers"
    )
    return Written(predictor.snippet(), packages, "", load)
