"""Models that glotfit did not train."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glotfit.config.commands import (
    ExportOptions,
    ModelOptions,
)
from glotfit.predictor import Predictor

if TYPE_CHECKING:
    pass


class Pretrained(ABC):
    """How a task recognises and opens a transformers model that glotfit did not save.

    `config` is the library's configuration. The weights are fetched only for `open`, and the folder is
    never written to.
    """

    @abstractmethod
    def misfit(self, config: Any) -> str | None:
        """Why the model cannot do this task, even if the user asks for it. None if it can."""

    @abstractmethod
    def recognizes(self, folder: Path, config: Any) -> bool:
        """Whether the files say that the model was made for this task."""

    @abstractmethod
    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Predictor:
        """A predictor that answers as the model's own library does, and that `Predictor.save` can write."""

    def columns(self, predictor: Predictor) -> dict[str, Any]:
        """The columns to prefer for each role, as a run prefers those of its training data."""
        return {}

    def prepare_export(self, predictor: Predictor, options: ExportOptions) -> None:  # noqa: B027
        """Give the predictor what a run would have learned from its data, and an export needs."""
