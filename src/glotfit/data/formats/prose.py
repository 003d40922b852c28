"""Files without keys, which are a sequence of blocks: plain text, and the base of Markdown and subtitles."""

import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple, Self

from glotfit.data.edits import Edit, edited
from glotfit.data.formats.document import Document, Merge, Message, MessageRules, Translation, Unit

_PARAGRAPH = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")


class Block(NamedTuple):
    position: int  # among its file's blocks
    gap: str  # what stands between it and the one before
    start: int
    text_start: int  # after a cue's number and times
    end: int
    frame: str


class Written(NamedTuple):
    """A block on its way into the translated file."""

    text: str
    unit: Unit | None  # None for a person's that has no source
    earlier: Translation | None


class Prose(Document):
    """Its blocks cover all but blank lines, so a person's edit of code or front matter is seen too."""

    has_keys = False

    def read(self) -> None:
        self.blocks: list[Block] = []
        self.read_blocks()

    @abstractmethod
    def read_blocks(self) -> None:
        """Call `add_block` for each, in order."""

    @abstractmethod
    def add_messages(self, units: list[Unit]) -> None:
        """Give each block's unit its messages."""

    def add_block(self, start: int, end: int, frame: str = "", text_start: int | None = None) -> None:
        gap = self.source[self.blocks[-1].end if self.blocks else 0 : start]
        text_start = start if text_start is None else text_start
        self.blocks.append(Block(len(self.blocks), gap, start, text_start, end, frame))

    def block_at(self, position: int) -> Block:
        return self.blocks[bisect_right(self.blocks, position, key=lambda block: block.start) - 1]

    def text_of(self, block: Block) -> str:
        return self.source[block.text_start : block.end]

    def units(self, target_lang: str | None) -> list[Unit]:
        units = [
            Unit((), self.text_of(block), self.line_at(block.start), [], block, block.frame)
            for block in self.blocks
        ]
        self.add_messages(units)
        return units

    def translations_in(self, earlier: Self) -> Iterator[Translation]:
        for block in earlier.blocks:
            text = earlier.text_of(block)
            yield Translation((), text, earlier.line_at(block.start), block, block.frame, is_open=not text)

    def adopted(self, units: list[Unit], found: list[Translation]) -> dict[Unit, Translation | None]:
        for unit, translation in zip(units, found, strict=False):
            if unit.frame != translation.frame:
                raise self.unmatched(translation)
        if len(units) != len(found):
            raise self.unmatched(found[min(len(units), len(found) - 1)])
        return dict(zip(units, found, strict=True))

    def translation(self, merge: Merge) -> str:
        blocks = []
        for each in merge.order:
            if isinstance(each, Translation):
                blocks.append(Written(each.text, None, each))
                continue
            if not each.is_kept:
                each.text = self.filled(each, merge)
            if each.text is not None:  # else a person has deleted it
                blocks.append(Written(each.text, each, each.earlier))
        blocks = self.finished(blocks, merge)

        pieces = []
        for before, block in zip([None, *blocks], blocks, strict=False):
            pieces += [_gap(before, block), block.text]
        like = merge.earlier if merge.earlier and merge.earlier.blocks else self
        return "".join(pieces) + like.source[like.blocks[-1].end if like.blocks else 0 :]

    def filled(self, unit: Unit, merge: Merge) -> str:
        """The block's text with its translations."""
        edits = (Edit(each.start, each.start + len(each.raw), each.result) for each in unit.messages)
        return edited(self.source, edits, unit.place.text_start, unit.place.end)

    def finished(self, blocks: list[Written], merge: Merge) -> list[Written]:
        """With what depends on the whole file, such as the numbers of cues."""
        return blocks


def _gap(before: Written | None, block: Written) -> str:
    """That of a file in which the two are neighbours."""
    in_earlier = before and before.earlier, block.earlier
    in_source = before and before.unit, block.unit
    is_kept = block.unit is None or block.unit.is_kept
    for first, second in (in_earlier, in_source) if is_kept else (in_source, in_earlier):
        position = first.place.position + 1 if first else 0
        if second and second.place.position == position and bool(first) == bool(before):
            return str(second.place.gap)
    if before is None:
        return ""
    # The rows of a table stay together when one between them goes.
    own, other = (each.unit or each.earlier for each in (block, before))
    is_alike = own and other and own.frame == other.frame and own.place.position
    return str(own.place.gap) if own and is_alike else "\n\n"


class Paragraphs(Prose):
    """Plain text as paragraphs between blank lines."""

    title = "plain text"
    endings = ()

    def read_blocks(self) -> None:
        for paragraph in _PARAGRAPH.finditer(self.source):
            self.add_block(paragraph.start(), paragraph.start() + len(paragraph[0].rstrip()))

    def add_messages(self, units: list[Unit]) -> None:
        for unit in units:
            rules = MessageRules(wrapped=True)
            unit.messages.append(Message(unit.source, unit.line, unit.place.start, unit.source, str, rules))
