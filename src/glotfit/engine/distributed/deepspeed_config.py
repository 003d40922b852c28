"""DeepSpeed's configuration: the user's own JSON, under the settings that glotfit decides."""

import json
from pathlib import Path
from typing import Any

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError

DEFAULT_STAGE = 2
# What a run means must not depend on its back end, so these come from glotfit's settings.
OURS = (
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


def _without_auto(values: dict[str, Any]) -> dict[str, Any]:
    """Files written for `Trainer` say "auto" where a default will do."""
    return {k: _without_auto(v) if isinstance(v, dict) else v for k, v in values.items() if v != "auto"}


def read_own(settings: TrainSettings) -> dict[str, Any]:
    """The user's file, with its ZeRO stage settled."""
    path, own = settings.deepspeed_config, {}
    if path:
        try:
            own = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise SettingsError(f"{path}: {reason}. --deepspeed-config takes a JSON file.") from None
    if not isinstance(own, dict) or not isinstance(own.get("zero_optimization", {}), dict):
        raise SettingsError(f'{path}: expected an object such as {{"zero_optimization": {{"stage": 2}}}}.')
    own = _without_auto(own)
    zero = own.setdefault("zero_optimization", {})
    zero["stage"] = settings.zero_stage or zero.get("stage", DEFAULT_STAGE)
    if zero["stage"] not in (1, 2, 3):
        raise SettingsError(f"{path}: the ZeRO stage must be 1, 2 or 3. For none, use --strategy ddp.")
    return own


def full_config(own: dict[str, Any], settings: TrainSettings, precision: str) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key not in OURS} | {
        # The loop cuts the micro-batches, and marks the last one of each step.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.clip,
        "torch_autocast": {"enabled": precision == "bf16", "dtype": "bfloat16"},
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
    }
