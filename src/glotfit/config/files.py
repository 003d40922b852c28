"""Config files: TOML or YAML in, TOML out."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError


def read_config(path: Path) -> dict[str, Any]:
    """The file's settings. Keys may be spelt as flags are, with dashes."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = yaml.safe_load(text) if path.suffix.lower() in (".yaml", ".yml") else tomllib.loads(text)
    except OSError as error:
        raise SettingsError(f"{path}: cannot read the config file: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}\nA config file is TOML, or YAML if it ends in .yaml.") from None
    if not isinstance(values, dict | None):
        raise SettingsError(f"{path}: expected one setting a line, such as `epochs: 3`.")
    return {str(key).replace("-", "_"): value for key, value in (values or {}).items()}


def config_text(task: str, settings: TrainSettings) -> str:
    return tomli_w.dumps({"task": task, **settings.model_dump(exclude_none=True)})
