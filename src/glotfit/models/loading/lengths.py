"""How many tokens of a text a pretrained model is given. `check` and `train` agree through this."""

from pathlib import Path
from typing import Any

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError
from glotfit.models.loading.pretrained import load_config
from glotfit.runs import disk
from glotfit.runs.folder import read_notes

# For texts or sources, and for targets.
_DEFAULTS = {"classify": (224, None), "embed": (224, None), "translate": (256, 256), "summarize": (512, 128)}
_COUNTS_FROM_PAD = ("roberta", "camembert", "mpnet", "longformer", "xmod")


def planned_limits(task: str, folder: Path, settings: TrainSettings) -> tuple[int, int | None]:
    """The user's limits, else those that the model was trained with, else the task's defaults."""
    notes, (default, target_default) = read_notes(folder), _DEFAULTS[task]
    if notes.get("head") == "lstm":
        return settings.max_length or notes["max_length"], None
    sentence_config = folder / "sentence_bert_config.json"
    if task == "embed" and sentence_config.is_file():
        # Since its version 6, sentence-transformers keeps the limit in the tokenizer alone.
        stored = disk.read_json(sentence_config).get("max_seq_length")
        default = stored or disk.read_json(folder / "tokenizer_config.json").get("model_max_length", default)
    most = _most_positions(load_config(folder))
    limit = _within(most, settings.max_length, notes.get("max_length", default), "--max-length")
    if target_default is None:
        return limit, None
    wanted = getattr(settings, "max_target_length", None)
    return limit, _within(most, wanted, notes.get("max_target_length", target_default), "--max-target-length")


def _most_positions(config: Any) -> int | None:
    most = getattr(config, "max_position_embeddings", None)
    if most is None or most < 0:
        return None
    from_pad = any(family in config.model_type for family in _COUNTS_FROM_PAD)
    return int(most - config.pad_token_id - 1 if from_pad else most)


def _within(most: int | None, wanted: int | None, default: int, flag: str) -> int:
    if wanted and most and wanted > most:
        raise SettingsError(f"{flag} is {wanted}, but this model reads at most {most} tokens. Lower it.")
    return wanted or min(default, most or default)
