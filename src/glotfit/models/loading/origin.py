"""Where a starting model came from and under what licence, for the card."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.runs.folder import read_notes
from glotfit.runs.remote import is_url

# As their cards state. Other tools cache a model without its card.
_LICENCES = {
    **dict.fromkeys(
        [DEFAULT_ENCODER, "google-t5/t5-small", "google/flan-t5-base", "google/mt5-base"], "apache-2.0"
    ),
    **dict.fromkeys(
        ["FacebookAI/xlm-roberta-base", "FacebookAI/xlm-roberta-large", "facebook/m2m100_418M"], "mit"
    ),
}


def origin(model: str, folder: Path | None) -> dict[str, Any]:
    """`name`, `license`, and `base_model` if the name is the Hub's. An earlier run passes on its own."""
    if model == RECURRENT:
        return {"name": None}
    if folder and (earlier := read_notes(folder).get("base")):
        return dict(earlier)
    is_local = is_url(model) or Path(model).is_absolute()
    licence = _LICENCES.get(model)
    with suppress(OSError, ValueError, IndexError, AttributeError, RecursionError, yaml.YAMLError):
        card = (folder / "README.md").read_text(encoding="utf-8") if folder else ""
        stated = yaml.safe_load(card.split("---")[1]).get("license") if card.startswith("---") else None
        licence = stated if isinstance(stated, str) else licence
    return {
        "name": Path(model).name if is_local else model,
        "base_model": None if is_local else model,
        "license": licence,
    }
