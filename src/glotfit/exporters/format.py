from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glotfit.exporters.exporter import ExportJob, Format, Quantizations, SingleFile, TaskPredictor  # noqa: F401  # MOVED

StandIn = Callable[..., Any]  # MOVED: gone


@dataclass(frozen=True)
class Exported:
    """What a writer says of the files that it wrote."""

    snippet: str  # Python for the card, which reads `folder` and `texts`
    packages: str  # that the snippet needs
    library: str  # the Hub's name for what loads the files; empty for the model's usual one
    load: Callable[[], StandIn]  # reads the files back, for the check
    manifest_keys: dict[str, Any] = field(default_factory=dict)  # what the snippet needs in export.json
    quantizations: Quantizations = field(default_factory=dict)  # for the check to choose from


def run_snippet(snippet: str, folder: Path) -> dict[str, Any]:
    """Run the code that an export ships, so that it is what gets checked. It holds no user's text."""
    variables = {"folder": str(folder), "texts": ["a"]}
    exec(snippet, variables)
    return variables
