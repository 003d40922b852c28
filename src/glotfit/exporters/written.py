"""What a format gives back once it has written its files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Written:
    snippet: str  # reads `folder` and `texts`
    packages: str  # that the snippet needs
    library: str  # the Hub's name for what loads it
    # Loads the files, and gives what stands in for the predictor's `logits`, `vectors` or `outputs`.
    load: Callable[[Path], Callable[..., Any]]


def run_snippet(snippet: str, folder: Path) -> dict[str, Any]:
    """Run the code that the export ships, so that it is what gets checked. It holds no user's text."""
    variables = {"folder": str(folder), "texts": ["a"]}
    exec(snippet, variables)
    return variables
