"""A translator's memory and glossary: those that it stores, with those that a command names."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from glotfit.config.commands import EvaluateOptions
from glotfit.config.data import FILE_LIMITS, DataOptions
from glotfit.errors import DataError
from glotfit.events import Notify
from glotfit.predictor import Direction
from glotfit.tasks.seq2seq.languages import base_language
from glotfit.tasks.seq2seq.translation.entries import (
    KINDS,
    Entry,
    Kind,
    file_states,
    for_direction,
    read_entries,
)
from glotfit.tasks.seq2seq.translation.glossary import Glossary
from glotfit.tasks.seq2seq.translation.memory import Memory

# A server's clients can spell a pair in any number of ways.
_CACHED_DIRECTIONS = 64


@dataclass
class Resources:
    """What one command translates with. Each language pair's index is built when it is first needed."""

    entries: dict[Kind, list[Entry]] = field(default_factory=dict)
    _indexes: dict[Direction, tuple[Memory, Glossary]] = field(default_factory=dict)

    def has(self, kind: Kind) -> bool:
        return bool(self.entries.get(kind))

    def memory(self, direction: Direction) -> Memory:
        return self._indexed(direction)[0]

    def glossary(self, direction: Direction) -> Glossary:
        return self._indexed(direction)[1]

    def _indexed(self, direction: Direction) -> tuple[Memory, Glossary]:
        if found := self._indexes.get(direction):
            return found
        if len(self._indexes) >= _CACHED_DIRECTIONS:
            self._indexes.clear()
        memory, glossary = (for_direction(self.entries.get(kind, []), direction) for kind in KINDS)
        found = self._indexes[direction] = Memory(memory), Glossary(glossary)
        return found


class ResourceCache:
    """Files are read again only when they change, as `model(texts)` and a server ask with every call."""

    def __init__(self, stored: dict[Kind, list[Entry]]) -> None:
        self.stored = stored
        self._latest: tuple[object, Resources] = None, Resources()

    def resources(
        self, options: EvaluateOptions, directions: Sequence[Direction], notify: Notify, recalls: bool = True
    ) -> Resources:
        """Without `recalls`, the stored memory is left out."""
        limits = DataOptions.model_construct(**{name: getattr(options, name) for name in FILE_LIMITS})
        specs = {kind: getattr(options, kind) for kind in KINDS}
        key = [recalls, tuple(directions)] if any(specs.values()) else [recalls]
        for kind in KINDS:
            try:
                key.append(file_states(specs[kind], limits))
            except DataError as error:
                raise DataError(f"--{kind}: {error}") from None
        latest_key, resources = self._latest
        if key != latest_key:
            given = {kind: read_entries(kind, specs[kind], directions, limits, notify) for kind in KINDS}
            stored = self.stored if recalls else self.stored | {"memory": []}
            resources = Resources({kind: overlaid(stored.get(kind, []), given[kind]) for kind in KINDS})
            self._latest = key, resources
        return resources


def overlaid(earlier: list[Entry], later: list[Entry]) -> list[Entry]:
    """Both, without the earlier entries whose sources the later ones translate into the same language."""
    replaced = {(entry.source, base_language(entry.target_lang)) for entry in later}
    return [
        entry for entry in earlier if (entry.source, base_language(entry.target_lang)) not in replaced
    ] + later
