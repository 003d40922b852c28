"""Where a starting model came from and under what licence, for the card."""

from pathlib import Path
from typing import Any

from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.runs.records import find_model_info
from glotfit.runs.urls import is_url

# A key of `base` in glotfit.json: the model is that starting model itself, with no training.
UNCHANGED = "unchanged"

# As their cards state. Other tools cache a model without its card.
_LICENCES = {
    DEFAULT_ENCODER: "apache-2.0",
    "google-t5/t5-small": "apache-2.0",
    "google/flan-t5-base": "apache-2.0",
    "google/mt5-base": "apache-2.0",
    "FacebookAI/xlm-roberta-base": "mit",
    "FacebookAI/xlm-roberta-large": "mit",
    "facebook/m2m100_418M": "mit",
}


def origin(model: str, folder: Path | None) -> dict[str, Any]:
    """`name`, `license`, and `base_model` if the name is the hub's. An earlier run passes on its own."""
    if model == RECURRENT:
        return {"name": None}
    licence = _LICENCES.get(model)
    if folder:
        info = find_model_info(folder)
        if info and info.base:
            return {key: value for key, value in info.base.items() if key != UNCHANGED}
        licence = stated(folder, "license") or licence
    if is_url(model) or Path(model).is_absolute():
        return {"name": Path(model).name, "base_model": None, "license": licence}
    return {"name": model, "base_model": model, "license": licence}


def stated(folder: Path, key: str) -> str | None:
    """What the front matter of the model's card says under `key`."""
    from huggingface_hub import ModelCard

    try:
        text = (folder / "README.md").read_text(encoding="utf-8-sig")
        if not text.startswith("---"):
            return None  # `ModelCard` would log a warning
        value = ModelCard(text, ignore_metadata_errors=True).data.get(key)
    except Exception:  # a foreign card can fail in any way, and a model works without one
        return None
    return value if isinstance(value, str) else None
