"""`export`."""

import os
from pathlib import Path
from typing import Any

from glotfit import disk
from glotfit.config.commands import ExportOptions
from glotfit.errors import SettingsError
from glotfit.models import flair
from glotfit.run import RunFolder
from glotfit.tasks.lm.model import RecurrentLanguageModel
from glotfit.workflows.request import given
from glotfit.workflows.session import model_session
from glotfit.workflows.store import open_model


def export(run: str | os.PathLike[str], options: dict[str, Any]) -> Path:
    """Returns the file that was written."""
    parsed = ExportOptions.parse(given(options))
    with model_session():
        model, notes = open_model(RunFolder(run).model_folder(), plain=False)
    if not isinstance(model, RecurrentLanguageModel):
        raise SettingsError(f"--format flair is for language models, and this is a {notes['task']} model.")
    if model.dictionary.level != "char":
        raise SettingsError(
            "Flair's embeddings read characters, and this model reads words. Train with --level char."
        )
    path = Path(parsed.out).expanduser() / ("backward.pt" if model.backward else "forward.pt")
    with disk.new_file(path, binary=True) as file:
        flair.write_model(file, model.as_flair())
    return path
