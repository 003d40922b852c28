"""Translating a file again: what is new, stale or a person's, by the hidden record beside the output.

The record has a line for each unit, with hashes of its source and of its translation as glotfit last saw it.
A translation with another hash has been edited, and one with no line is a person's too.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple, Self, TypeVar

from glotfit.data.formats.document import Document, Merge, Translation, Unit, UnmatchedError
from glotfit.data.sequences import Sign, interleaved, matched
from glotfit.data.sources.files import Source
from glotfit.errors import DataError
from glotfit.storage.outputs import local_path

_HEADER = """\
# glotfit knows by this record which translations are stale or edited. Commit it with the translated file.
# A line has hashes of a key, its source, frame, translation, input file and memory's string, and a state.
"""
_FORMAT = "1"
_NONE = "-"
# In a file that is mostly translated, a shorter copy of the source is taken for a name, such as Wi-Fi.
_LEAST_WORDS_OF_COPY = 3
_WORD = re.compile(r'(?<![^\s"])[^\W\d_]{2,}')


class State(StrEnum):
    MACHINE = auto()
    OPEN = auto()  # It had no sound translation, and is tried again.
    PERSON = auto()
    STALE = auto()  # A person's, whose source has changed. It is listed until it is edited again.
    ORPHAN = auto()  # A person's, whose source is gone.


_MACHINE_STATES = (State.MACHINE, State.OPEN)


class Entry(NamedTuple):
    """A line of the record. All but the state are hashes, or empty."""

    key: str
    source: str
    frame: str
    text: str  # Empty where a person has deleted the block.
    origin: str  # Several inputs may be translated into one file, and each removes only its own texts.
    approved: str  # what the memory had for it
    state: State


@dataclass
class Record:
    lang: str | None = None
    entries: list[Entry] = field(default_factory=list)

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        record = cls()
        for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
            match ["" if word == _NONE else word for word in line.partition("#")[0].split()]:
                case []:
                    pass
                case ["format", version]:
                    if version != _FORMAT:
                        raise DataError(f"{name} was written by a newer glotfit. Upgrade this one.")
                case ["language", lang]:
                    record.lang = lang or None
                case [key, source, frame, text, origin, approved, state] if state in list(State):
                    record.entries.append(Entry(key, source, frame, text, origin, approved, State(state)))
                case _:
                    raise DataError(
                        f"{name}, line {number}: this record of what glotfit translated is damaged, or has "
                        "a merge conflict.\nRestore it. Without it, every translation counts as a person's."
                    )
        return record

    def encoded(self) -> bytes:
        lines = [("format", _FORMAT), ("language", self.lang), *self.entries]
        return (_HEADER + "".join(" ".join(word or _NONE for word in line) + "\n" for line in lines)).encode()

    def unreviewed(self, texts: Iterable[tuple[str, str]]) -> set[str]:
        """The names of those texts that are as the model wrote them. Each comes after its name."""
        own = {entry.text for entry in self.entries if entry.state in _MACHINE_STATES and not entry.approved}
        return {name for name, text in texts if _hash(text, False) in own}


def record_name(file_name: str) -> str:
    return f".{file_name}.glotfit"


def record_beside(source: Source) -> Record | None:
    """That of a local file which glotfit has translated into."""
    path = local_path(source.path)
    if path is None or not path.name or not (record := path.with_name(record_name(path.name))).is_file():
        return None
    return Record.parse(record.read_bytes(), str(record))


def _hash(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=7).hexdigest()


def _source_hash(unit: Unit) -> str:
    return _hash(unit.source, unit.context)


def _approved_hash(unit: Unit) -> str:
    approved = [message.approved for message in unit.messages]
    return _hash(*approved) if any(approved) else ""


def _text_hash(each: Unit | Translation) -> str:
    """To take away the mark for review is to make a translation one's own."""
    return "" if each.text is None else _hash(each.text, each.is_draft)


@dataclass(eq=False)
class _Trace:
    """A translation at `--out` with its line of the record, which is brought up to date or made up."""

    translation: Translation | None  # None if it has been deleted
    entry: Entry
    is_news: bool = False  # The record does not have this text.


_Keyed = TypeVar("_Keyed", Unit, Translation)


def _by_key(items: Iterable[_Keyed]) -> dict[str, list[_Keyed]]:
    groups = defaultdict(list)
    for item in items:
        groups[_hash(item.key)].append(item)
    return groups


class Rerun:
    """Decides the fate of each unit and of each translation at `--out`, and makes the next record."""

    def __init__(self, document: Document, merge: Merge, record: Record, origin: str) -> None:
        """It fills in `merge`. `origin` is the name of the input."""
        self.merge = merge
        self._document = document
        self._origin = _hash(origin)
        self._units = _by_key(merge.units)
        self._found = list(document.translations_in(merge.earlier)) if merge.earlier else []
        self._unit_of: dict[_Trace, Unit] = {}
        self._traces: list[_Trace] = []

        entries = defaultdict(list)
        for entry in record.entries:
            entries[entry.key].append(entry)
        for key, found in _by_key(self._found).items():
            traces = self._recorded(found, entries[key]) if key in entries else self._unrecorded(key, found)
            self._match(traces, self._units.get(key, []))
            self._traces += traces
        self._match_moved()

        is_copy = self._is_mostly_copied()
        for trace in self._traces:
            if unit := self._unit_of.get(trace):
                self._decide(unit, trace, is_copy)
            elif trace.translation:
                self._decide_leftover(trace.translation, trace.entry)
        if not document.has_keys:
            merge.order = self._order()

    def _recorded(self, found: list[Translation], entries: list[Entry]) -> list[_Trace]:
        """In the record's order, with what a person has added."""
        old = [Sign(entry.text, entry.frame) for entry in entries]
        new = [Sign(_text_hash(each), _hash(each.frame)) for each in found]
        pairs = matched(old, new)
        traces = [_Trace(None, entry._replace(text="", state=State.PERSON)) for entry in entries]
        present = []
        for at, (translation, sign) in enumerate(zip(found, new, strict=True)):
            if at not in pairs:
                present.append(self._persons(translation, source=""))
                continue
            trace, entry = traces[pairs[at]], entries[pairs[at]]
            trace.translation = translation
            trace.is_news = sign.content != entry.text
            trace.entry = entry._replace(text=sign.content, state=State.PERSON) if trace.is_news else entry
            translation.is_persons = trace.entry.state not in _MACHINE_STATES
            translation.is_reframed = sign.frame != entry.frame
            present.append(trace)
        return interleaved(traces, present)

    def _unrecorded(self, key: str, found: list[Translation]) -> list[_Trace]:
        units = self._units.get(key, [])
        if not units or found[0].source is not None:
            return [
                self._persons(each, "" if each.source is None else _hash(each.source, "")) for each in found
            ]
        sources = {unit.source for unit in units}
        if len(units) != len(found) and all(each.is_open or each.text in sources for each in found):
            self.merge.removed.update(found)  # a copy of an older source
            return []
        try:
            adopted = self._document.adopted(units, found)
        except UnmatchedError as error:
            raise DataError(f"{self.merge.earlier.name}, {error}") from None

        traces = {}
        for unit, translation in adopted.items():
            source = _source_hash(unit)
            left_out = _Trace(None, Entry(key, source, _hash(unit.frame), "", "", "", State.PERSON))
            traces[translation or unit] = self._persons(translation, source) if translation else left_out
        present = [traces.get(each) or self._persons(each, source="") for each in found]
        return interleaved(list(traces.values()), present)

    def _persons(self, translation: Translation, source: str) -> _Trace:
        translation.is_persons = True
        translation.is_reframed = bool(translation.frame)
        key, frame = _hash(translation.key), _hash(translation.frame)
        return _Trace(
            translation, Entry(key, source, frame, _text_hash(translation), "", "", State.PERSON), True
        )

    def _match(self, traces: list[_Trace], units: list[Unit]) -> None:
        """Those of one key."""
        is_prose = not self._document.has_keys
        # A new block is not the changed source of one that lost its own some runs ago.
        traces = [
            trace
            for trace in traces
            if trace.entry.source and not (is_prose and trace.entry.state is State.ORPHAN)
        ]
        old = [Sign(trace.entry.source, trace.entry.frame) for trace in traces]
        new = [Sign(_source_hash(unit), _hash(unit.frame)) for unit in units]
        for new_at, old_at in matched(old, new, needs_frame=is_prose).items():
            self._unit_of[traces[old_at]] = units[new_at]

    def _match_moved(self) -> None:
        """A translation follows its source to another key."""
        homeless = defaultdict(list)
        for trace in reversed(self._traces):
            if trace not in self._unit_of and trace.translation and self._is_own(trace.entry):
                homeless[trace.entry.source].append(trace)
        matched_units = set(self._unit_of.values())
        for unit in self.merge.units if homeless else ():
            if unit not in matched_units and (traces := homeless.get(_source_hash(unit))):
                trace = traces.pop()
                assert trace.translation is not None
                self._unit_of[trace] = unit
                if trace.translation.key != unit.key:
                    self.merge.removed.add(trace.translation)

    def _is_own(self, entry: Entry) -> bool:
        """Whether it came from this input."""
        return entry.origin == self._origin or entry.key in self._units or not self._document.has_keys

    def _is_mostly_copied(self) -> bool:
        """As after `cp en.json de.json`."""
        copies = [
            trace.is_news and trace.translation.text == unit.source
            for trace, unit in self._unit_of.items()
            if trace.translation and unit.messages and not trace.translation.is_open
        ]
        return 2 * sum(copies) > len(copies)

    def _decide(self, unit: Unit, trace: _Trace, is_file_copied: bool) -> None:
        unit.earlier = earlier = trace.translation
        has_changed = trace.entry.source != _source_hash(unit)
        if earlier is None:
            # In a list, as under a key, to delete a translation is to ask for a new one.
            unit.is_kept = unit.is_persons = not has_changed and not self._document.has_keys
            return
        if earlier.is_open:
            return
        if not earlier.is_persons:
            is_current = trace.entry.state is State.MACHINE and not has_changed
            is_current &= _approved_hash(unit) in ("", trace.entry.approved)
            unit.is_kept = is_current and bool(unit.messages) and unit.own is None
        elif not self._gives_way(unit, trace, earlier, is_file_copied):
            unit.is_kept = unit.is_persons = True
            unit.is_stale = has_changed or trace.entry.state is State.STALE
        if unit.is_kept:
            unit.text, unit.is_draft = earlier.text, earlier.is_draft

    def _gives_way(self, unit: Unit, trace: _Trace, earlier: Translation, is_file_copied: bool) -> bool:
        """Whether a text that glotfit does not know as its own is no person's work either."""
        is_unrecorded = trace.is_news and not trace.entry.origin
        if self._document.is_bilingual:
            return is_unrecorded and earlier.is_draft and unit.own is not None and not unit.own.is_draft
        if not trace.is_news or earlier.text != unit.source:
            return False
        is_sentence = len(_WORD.findall(unit.source)) >= _LEAST_WORDS_OF_COPY
        return is_file_copied or not unit.messages or (is_unrecorded and is_sentence)

    def _decide_leftover(self, translation: Translation, entry: Entry) -> None:
        is_work = translation.is_persons and (translation.text.strip() or not self._document.is_bilingual)
        translation.is_ours = self._is_own(entry)
        if translation.is_ours and not is_work and not translation.is_reframed:
            self.merge.removed.add(translation)
            return
        self.merge.leftovers[translation] = None
        if entry.source and not translation.is_open:
            self.merge.orphans.append(translation)

    def _remaining(self, traces: Iterable[_Trace]) -> Iterator[Unit | Translation]:
        for trace in traces:
            if unit := self._unit_of.get(trace):
                yield unit
            elif trace.translation and trace.translation in self.merge.leftovers:
                yield trace.translation

    def _order(self) -> list[Unit | Translation]:
        """That of the earlier file, where a person may have moved blocks, unless the source's is new."""
        by_translation = {trace.translation: trace for trace in self._traces}
        in_earlier = list(
            self._remaining(by_translation[each] for each in self._found if each in by_translation)
        )
        in_source: list[Unit | Translation] = list(self.merge.units)
        positions = [self._unit_of[trace].place.position for trace in self._traces if trace in self._unit_of]
        if positions == sorted(positions):
            return interleaved(in_earlier, in_source)
        return interleaved(in_source, in_earlier)

    def record(self) -> Record:
        """For the next run. Call it once the file's text has been made."""
        entry_of = {trace.translation: trace.entry for trace in self._traces}
        units: list[Unit | Translation] = list(self.merge.units)
        leftovers = list(self.merge.leftovers)
        ordered = units + leftovers if self._document.has_keys else interleaved(units, self.merge.order)
        entries = []
        for each in ordered:
            if isinstance(each, Unit):
                entries.append(self._entry(each, entry_of[each.earlier] if each.earlier else None))
            elif (entry := entry_of[each]).source or not self._document.has_keys:
                is_orphan = entry.source and entry.state is State.PERSON
                entries.append(entry._replace(state=State.ORPHAN) if is_orphan else entry)
        return Record(self.merge.target_lang, entries)

    def _entry(self, unit: Unit, earlier: Entry | None) -> Entry:
        if unit.is_persons:
            state = State.STALE if unit.is_stale else State.PERSON
        elif unit.is_kept or unit.own or all(message.is_done for message in unit.messages):
            state = State.MACHINE
        else:
            state = State.OPEN
        hashes = _hash(unit.key), _source_hash(unit), _hash(unit.frame), _text_hash(unit), self._origin
        # A run without the memory does not make its strings the model's.
        approved = _approved_hash(unit) or (earlier.approved if unit.is_kept and earlier else "")
        return Entry(*hashes, approved, state)
