"""Model folders: the ecosystem's files, glotfit.json and a card."""

import json
from pathlib import Path

from glotfit.predictor import Predictor
from glotfit.runs import disk
from glotfit.runs.records import MODEL_FORMAT, MODEL_INFO, ModelInfo, read_model_info
from glotfit.tasks import task_spec


def save_model(predictor: Predictor, folder: Path, about: ModelInfo) -> None:
    """Of `about`, the task, the data's columns and the base model are kept. The predictor gives the rest."""
    from glotfit.report.card import model_card  # it imports the hub's client, which predicting does without

    with disk.new_folder(folder) as partial:
        kept = about.model_dump(include={"task", "columns", "base"}, exclude_unset=True)
        values = {"format_version": MODEL_FORMAT, **kept, **predictor.save(partial)}
        (partial / MODEL_INFO).write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")
        card = model_card(ModelInfo.parse(values), predictor.snippet())
        (partial / "README.md").write_text(card, encoding="utf-8", errors="backslashreplace", newline="\n")


def open_model(folder: Path, plain: bool) -> tuple[Predictor, ModelInfo]:
    """`plain` asks for the library's own forward pass."""
    info = read_model_info(folder)
    return task_spec(info.task).task_class().open(folder, info, plain), info
