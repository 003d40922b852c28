"""How many tokens of a text a pretrained model is given. `check` and `train` agree through this."""

from pathlib import Path
from typing import Any

from glotfit.config.models import DefaultLengths
from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError
from glotfit.models.loading.pretrained import load_config
from glotfit.models.packed.families import first_position
from glotfit.runs.records import find_model_info
from glotfit.storage import disk

_UNLIMITED = 10**9  # a tokenizer that has no limit states a huge one
_USUAL_LIMIT = 512  # for a model that states none


def planned_limits(defaults: DefaultLengths, folder: Path, settings: TrainSettings) -> tuple[int, int | None]:
    """The limits for texts and for targets: the user's, else an earlier run's, else the task's defaults."""
    info = find_model_info(folder)
    if info and info.max_length and getattr(info, "head", None) == "lstm":
        return settings.max_length or info.max_length, None  # it has no table of positions to run out of

    default = defaults.text
    if info and info.max_length:
        default = info.max_length
    elif defaults.sentence_limit:
        default = _sentence_limit(folder) or default
    most = _most_tokens(load_config(folder))
    limit = _limit(settings.max_length, default, most, "--max-length")
    if defaults.target is None:
        return limit, None

    wanted = getattr(settings, "max_target_length", None)
    default = getattr(info, "max_target_length", defaults.target)
    return limit, _limit(wanted, default, most, "--max-target-length")


def own_limit(folder: Path) -> int:
    """The most tokens of a text that the model's own library gives it."""
    limits = [_sentence_limit(folder) or _tokenizer_limit(folder), _most_tokens(load_config(folder))]
    return min((limit for limit in limits if limit and limit < _UNLIMITED), default=_USUAL_LIMIT)


def _tokenizer_limit(folder: Path) -> int | None:
    tokenizer_config = folder / "tokenizer_config.json"
    if not tokenizer_config.is_file():
        return None
    limit = disk.read_json(tokenizer_config).get("model_max_length")
    return int(limit) if limit else None


def _sentence_limit(folder: Path) -> int | None:
    """The limit that sentence-transformers would use, if the model is one of theirs."""
    sentence_config = folder / "sentence_bert_config.json"
    if not sentence_config.is_file():
        return None
    if limit := disk.read_json(sentence_config).get("max_seq_length"):
        return int(limit)
    # Since its version 6, sentence-transformers keeps the limit in the tokenizer alone.
    return _tokenizer_limit(folder)


def _most_tokens(config: Any) -> int | None:
    """How many tokens the model has positions for. None if there is no limit, as with relative positions."""
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or positions < 0:
        return None
    return int(positions) - first_position(config)


def _limit(wanted: int | None, default: int, most: int | None, flag: str) -> int:
    if wanted is None:
        return min(default, most) if most else default
    if most and wanted > most:
        raise SettingsError(f"{flag} is {wanted}, but this model reads at most {most} tokens. Lower it.")
    return wanted
