"""Model folders: the ecosystem's files, glotfit's notes and a card."""

import json
from pathlib import Path
from typing import Any

from glotfit import disk
from glotfit.errors import RunError
from glotfit.report.card import model_card
from glotfit.run import FORMAT_VERSION, MODEL_NOTES, read_notes
from glotfit.task import Predictor
from glotfit.tasks import task_class


def save_model(predictor: Predictor, folder: Path, task: str, columns: dict[str, Any]) -> None:
    with disk.new_folder(folder) as partial:
        notes = {
            "format_version": FORMAT_VERSION,
            "task": task,
            "columns": columns,
            **predictor.save(partial),
        }
        (partial / MODEL_NOTES).write_text(json.dumps(notes, indent=2) + "\n", encoding="utf-8")
        (partial / "README.md").write_text(model_card(task, predictor.snippet()), encoding="utf-8")


def open_model(folder: Path, plain: bool) -> tuple[Predictor, dict[str, Any]]:
    notes = read_notes(folder)
    if not notes:
        raise RunError(f"{folder} has lost its {MODEL_NOTES}. Restore it from a copy.")
    return task_class(notes["task"]).open(folder, notes, plain), notes
