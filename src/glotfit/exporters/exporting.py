"""What a task tells `export`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exporting:
    pass
