"""What a task tells the data layer about its rows."""

from dataclasses import dataclass

from glotfit.data.sources.layout import Shape


@dataclass(frozen=True)
class Reading:
    task: str  # for messages
    shape: Shape
