"""A text's words as a transformer's pieces, in overlapping windows. No torch is needed here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from glotfit.errors import SettingsError
from glotfit.models.backends import Executor
from glotfit.tasks.tag.decoding import UNKNOWN_TAG, Emissions, TagSet
from glotfit.tasks.tag.words import Words


@dataclass(frozen=True)
class Pieces:
    """One text, without special tokens."""

    ids: list[int]
    words: np.ndarray  # [pieces]: the word that each belongs to, or -1 for one of white space
    firsts: np.ndarray  # [words]: the piece that gives each word its logits

    @property
    def shares_piece(self) -> np.ndarray:
        """[words]: whether a word has no piece of its own, and so goes with the word before."""
        return np.diff(self.firsts, prepend=-1) == 0

    def targets(self, word_tags: np.ndarray, continuations: np.ndarray) -> np.ndarray:
        """[pieces]: a word's first piece has its tag, and the others continue it."""
        piece_tags = word_tags[self.words]
        is_tagged = (self.words >= 0) & (piece_tags != UNKNOWN_TAG)
        targets = np.where(is_tagged, continuations[piece_tags.clip(0)], UNKNOWN_TAG)
        has_piece = ~self.shares_piece
        targets[self.firsts[has_piece]] = word_tags[has_piece]
        return targets


class Window(NamedTuple):
    """It reads the pieces from `start` to `end`, and answers for those from `core_start` to `core_end`."""

    start: int
    end: int
    core_start: int
    core_end: int


def windows(pieces: int, size: int) -> list[Window]:
    """Each piece is in the core of one window, with context of an eighth of `size` or more on each side."""
    if pieces <= size:
        return [Window(0, pieces, 0, pieces)]
    count = 1 + int(np.ceil((pieces - size) / max(1, size * 3 // 4)))
    starts = np.linspace(0, pieces - size, count).round().astype(int)
    handovers = [0, *((starts[1:] + starts[:-1] + size) // 2).tolist(), pieces]
    return [Window(start, start + size, *handovers[at : at + 2]) for at, start in enumerate(starts.tolist())]


class PieceReader:
    """Turns words into windows of pieces, and a transformer's logits for the pieces back into the words'."""

    def __init__(self, tokenizer: Any, tag_set: TagSet, max_length: int) -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`."""
        self.tag_set = tag_set
        self.tokenizer = tokenizer
        # SentencePiece gives it the offsets of the next character. Models from elsewhere learned tags there.
        self._lone_space = tokenizer.token_to_id("▁") if tag_set.native else None
        framed = self._encode(["a"], special=True)[0]
        inner = [position for position, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        self.opening: list[int] = framed.ids[: inner[0]]
        self.closing: list[int] = framed.ids[inner[-1] + 1 :]
        self.window_size = max_length - len(self.opening) - len(self.closing)
        if self.window_size < 1:
            raise SettingsError(f"--max-length {max_length} leaves no room beside the special tokens.")

    def emissions(self, texts: list[Words], backend: Any, executor: Executor) -> list[Emissions]:
        """`backend` is one that `Encodes`, with [sequences, length, tags] "logits"."""
        by_text = self.pieces(texts)
        planned = [windows(len(pieces.ids), self.window_size) for pieces in by_text]
        sequences = [
            self.framed(pieces, window)
            for pieces, text_windows in zip(by_text, planned, strict=True)
            for window in text_windows
        ]

        def run(batch: list[list[int]]) -> Any:
            return backend.run(batch, ["logits"], executor)[0]

        outputs = iter(executor.map(run, sequences, list(map(len, sequences))))

        emissions = []
        for words, pieces, text_windows in zip(texts, by_text, planned, strict=True):
            parts = [next(outputs)[self.core(window)] for window in text_windows]
            logits = np.concatenate(parts)[pieces.firsts]  # [words, tags]
            joined = words.joined | pieces.shares_piece
            # Logits say nothing of a word that they were not learned for.
            logits[pieces.shares_piece if self.tag_set.native else joined] = 0
            emissions.append(Emissions(logits, joined))
        return emissions

    def framed(self, pieces: Pieces, window: Window) -> list[int]:
        """The window's ids between the special tokens."""
        return self.opening + pieces.ids[window.start : window.end] + self.closing

    def core(self, window: Window) -> slice:
        """Where the pieces that a window answers for are among its framed ids."""
        shift = len(self.opening) - window.start
        return slice(window.core_start + shift, window.core_end + shift)

    def pieces(self, texts: list[Words]) -> list[Pieces]:
        """The tokenizer reads each text as it was written, and its offsets lead back to the words."""
        encodings = self._encode([words.text for words in texts])
        return [self._pieces(words, encoding) for words, encoding in zip(texts, encodings, strict=True)]

    def _encode(self, texts: list[str], special: bool = False) -> list[Any]:
        # The tokenizer remembers the limit of whoever used it last.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        return list(self.tokenizer.encode_batch(texts, add_special_tokens=special))

    def _pieces(self, words: Words, encoding: Any) -> Pieces:
        """Split each piece that reaches across a word's start, and then match the pieces to the words."""
        cuts = self._cuts(words)
        ids: list[int] = []
        ends = []
        is_blank: list[bool] = []
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            start = end - len(words.text[start:end].lstrip())
            inner = [position for position in range(start + 1, end) if position in cuts]
            for first, last in zip([start, *inner], [*inner, end], strict=True):
                part_ids = [piece]
                if inner:
                    has_space = words.text[first - 1 : first].isspace() and not any(is_blank[-1:])
                    part_ids = self._ids_of_part(words.text[first:last], has_space)
                ids += part_ids
                ends += [last] * len(part_ids)
                is_blank += [first == last or part_id == self._lone_space for part_id in part_ids]

        # A word gets its logits from the first piece that ends after its start, and is not white space.
        filled = np.flatnonzero(np.logical_not(is_blank))
        if not len(filled):  # the normalizer has left nothing of the text
            return Pieces(self._encode(["?"])[0].ids[:1], np.array([0]), np.zeros(len(words), np.int64))
        filled_ends = np.maximum.accumulate(np.array(ends)[filled])
        firsts = filled[np.searchsorted(filled_ends, words.starts, "right").clip(max=len(filled) - 1)]
        piece_words = np.full(len(ids), -1)
        piece_words[filled] = np.searchsorted(firsts, filled, "right") - 1
        return Pieces(ids, piece_words, firsts)

    def _cuts(self, words: Words) -> set[int]:
        """Where a span may begin, so that no piece may reach across."""
        cuts = {start for start, _ in words.tokens or ()}
        if self.tag_set.native:
            # Cut into letters, a script such as Thai would lose all that the model knows of its words.
            starts = words.starts.tolist()
            cuts.update(start for word, start in enumerate(starts) if not words.is_inner_syllable(word))
        return cuts

    def _ids_of_part(self, part: str, has_space: bool) -> list[int]:
        """`has_space` says that a space precedes it, which has no piece yet."""
        if not has_space and (piece := self.tokenizer.token_to_id(part)) is not None:
            return [piece]
        return list(self.tokenizer.encode(" " * has_space + part, add_special_tokens=False).ids)
