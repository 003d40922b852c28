"""Model folders: the ecosystem's files, glotfit's notes and a card."""

import json
from pathlib import Path
from typing import Any

from glotfit.report.card import model_card
from glotfit.runs import disk
from glotfit.runs.folder import FORMAT_VERSION, MODEL_NOTES
from glotfit.runs.records import ModelInfo, read_model_info
from glotfit.tasks import task_spec
from glotfit.tasks.base import Predictor


def save_model(predictor: Predictor, folder: Path, about: dict[str, Any]) -> None:
    """Of `about`, the task, the data's columns and the base model go into the notes."""
    with disk.new_folder(folder) as partial:
        kept: dict[str, Any] = {key: about[key] for key in ("task", "columns", "base") if key in about}
        notes = {"format_version": FORMAT_VERSION, **kept, **predictor.save(partial)}
        (partial / MODEL_NOTES).write_text(json.dumps(notes, indent=2) + "\n", encoding="utf-8")
        (partial / "README.md").write_text(
            model_card(ModelInfo.parse(notes), predictor.snippet()), encoding="utf-8", newline="\n"
        )


def open_model(folder: Path, plain: bool) -> tuple[Predictor, ModelInfo]:
    notes = read_model_info(folder)
    return task_spec(notes.task).task_class().open(folder, notes, plain), notes
