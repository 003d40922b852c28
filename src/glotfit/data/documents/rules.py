"""What a file's format asks of the translation of one of its messages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rules:
    wrapped: bool = False  # A single line break is only layout, and a sentence may run across it.
    reserved: str = ""  # Characters of which the translation may have no more than its source.
