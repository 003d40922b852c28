"""What a task tells the report, the model card and `compare`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reporting:
    pass
