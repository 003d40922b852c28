"""DeepSpeed's configuration: the user's own JSON, under the settings that glotfit decides."""

import json
from pathlib import Path
from typing import Any

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError

DEFAULT_STAGE = 2
# What a run means must not depend on its back end, so these come from glotfit's settings.
REPLACED_KEYS = (
    "train_batch_size",
    "train_micro_batch_size_per_gpu",
    "gradient_accumulation_steps",
    "gradient_clipping",
    "optimizer",
    "scheduler",
    "fp16",
    "bf16",
    "amp",
    "torch_autocast",
)


def read_user_config(settings: TrainSettings) -> dict[str, Any]:
    """The file of `--deepspeed-config`, if there is one, with its ZeRO stage settled."""
    path = settings.deepspeed_config
    config = _read_json(path) if path else {}
    if not isinstance(config, dict) or not isinstance(config.get("zero_optimization", {}), dict):
        raise SettingsError(f'{path}: expected an object such as {{"zero_optimization": {{"stage": 2}}}}.')
    config = _without_auto(config)
    zero = config.setdefault("zero_optimization", {})
    zero["stage"] = settings.zero_stage or zero.get("stage", DEFAULT_STAGE)
    if zero["stage"] not in (1, 2, 3):
        raise SettingsError(f"{path}: the ZeRO stage must be 1, 2 or 3. For none, use --strategy ddp.")
    return config


def full_config(user_config: dict[str, Any], settings: TrainSettings, precision: str) -> dict[str, Any]:
    """What `deepspeed.initialize` is given."""
    kept = {key: value for key, value in user_config.items() if key not in REPLACED_KEYS}
    return kept | {
        # The loop cuts the micro-batches, and marks the last one of each step.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.clip,
        "torch_autocast": {"enabled": precision == "bf16", "dtype": "bfloat16"},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }


def _read_json(path: str) -> Any:
    try:
        return json.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SettingsError(f"{path}: {reason}. --deepspeed-config takes a JSON file.") from None


def _without_auto(config: dict[str, Any]) -> dict[str, Any]:
    """Files written for transformers' `Trainer` say "auto" where a default will do."""
    kept = {}
    for key, value in config.items():
        if isinstance(value, dict):
            kept[key] = _without_auto(value)
        elif value != "auto":
            kept[key] = value
    return kept
