"""Config files: TOML or YAML in, TOML out."""

import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w
import yaml

from glotfit.config.train import TrainSettings
from glotfit.errors import SettingsError

# Python keeps each byte of a file name that is not UTF-8 as a surrogate, which TOML cannot hold.
# It is stored as the six characters of its escape.
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


def read_config(path: Path) -> dict[str, Any]:
    """The file's settings. Keys may be spelt as flags are, with dashes."""
    parse = yaml.safe_load if path.suffix.lower() in (".yaml", ".yml") else tomllib.loads
    try:
        values = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: cannot read the config file: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise SettingsError(f"{path}: {error}\nA config file is TOML, or YAML if it ends in .yaml.") from None
    if values is None:
        return {}
    if not isinstance(values, dict):
        raise SettingsError(f"{path}: expected one setting a line, such as `epochs: 3`.")
    settings = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        settings[name] = list(map(_unescaped, value)) if isinstance(value, list) else _unescaped(value)
    return settings


def config_text(task: str, settings: TrainSettings) -> str:
    """A run's config.toml."""
    text = tomli_w.dumps({"task": task, **settings.model_dump(exclude_none=True)})
    return _RAW_BYTE.sub(lambda match: rf"\\u{ord(match[0]):x}", text)


def _unescaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _ESCAPED_BYTE.sub(lambda match: chr(int(match[1], 16)), value)
