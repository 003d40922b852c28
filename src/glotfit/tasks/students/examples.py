"""The rows that a student learns from, and those that it is compared with its teacher on.

A run keeps its teacher's outputs for these rows. One that has lost its tokens makes the rows again to
resume, and so needs these rules and numbers as they are.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from glotfit.data import Row, Split
from glotfit.data.unlabelled import is_unlabelled
from glotfit.exporters.vocabulary import script
from glotfit.predictor import row_blocks
from glotfit.progress import track

# Of each language's unlabelled texts, every so many is held out, up to a limit.
HOLD_EVERY = 10
MOST_HELD = 300

# A teacher has little new to say of the rows that it was trained on. Few rows are made up to this many
# with fragments of them, which also show the student which part of a text an answer comes from.
WANTED_ROWS = 12_000
MOST_FRAGMENTS_OF_ROW = 16
FRAGMENT_CHARACTERS = (12, 120)

# Words for other languages come from this many of the vocabulary's pieces.
SAMPLED_PIECES = 20_000
WORDS_OF_SCRIPT = 100
LEAST_WORDS = 30
MOST_SCRIPTS = 12


class Use(IntEnum):
    """What an example is for: to learn from, or to compare the student with its teacher on."""

    TRAINING = 0
    HELD_OUT = 1
    UNSEEN_WORD = 2


class Example(NamedTuple):
    """One sequence that both models read."""

    row: Row
    ids: list[int]
    is_cut: bool
    prompt: int = 0  # a task's own number for what the ids begin with
    use: Use = Use.TRAINING
    is_made_up: bool = False  # a fragment or a word, and no row of the data
    is_window: bool = False  # one of several, of a long row

    @property
    def key(self) -> str:
        """Its language, or for a word its script."""
        return self.row.key


def all_examples(
    train: Split, tokenizer: Any, examples_of: Callable[[list[Row]], Iterable[Example]]
) -> Iterator[Example]:
    """Those of the rows and of their fragments, and last those of words that none of them has."""
    hold_out = HoldOut()
    count = fragment_count(train)
    random = np.random.default_rng(0)  # not the run's seed, so that all students share the teacher's work
    seen: set[int] = set()

    def marked(rows: Iterable[Row], use: Use, is_made_up: bool) -> Iterator[Example]:
        for example in examples_of(list(rows)):
            if use == Use.TRAINING:
                seen.update(example.ids)
            yield example._replace(use=use, is_made_up=is_made_up)

    for block in row_blocks(track(train, "Tokenizing", len(train))):
        learnt: list[Row] = []
        held: list[Row] = []
        for row in block:
            (held if hold_out.takes(row) else learnt).append(row)
        yield from marked(learnt, Use.TRAINING, is_made_up=False)
        yield from marked(held, Use.HELD_OUT, is_made_up=False)
        yield from marked(fragments(learnt, count, random), Use.TRAINING, is_made_up=True)
    yield from marked(unseen_words(tokenizer, seen), Use.UNSEEN_WORD, is_made_up=True)


class HoldOut:
    """Decides, row after row, which texts are kept from the student. They are all unlabelled ones."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()

    def takes(self, row: Row) -> bool:
        if not is_unlabelled(row):
            return False
        self._seen[row.lang] += 1
        seen = self._seen[row.lang]
        return seen % HOLD_EVERY == 0 and seen <= HOLD_EVERY * MOST_HELD


def fragment_count(train: Split) -> int:
    """How many fragments each row gives."""
    return min(WANTED_ROWS // len(train) - 1, MOST_FRAGMENTS_OF_ROW) if len(train) < WANTED_ROWS else 0


def fragments(rows: Iterable[Row], count: int, random: np.random.Generator) -> Iterator[Row]:
    """For each row, `count` copies that have only a part of each of its texts."""
    for row in rows:
        for _ in range(count):
            yield replace(
                row,
                text=_fragment(row.text, random),
                second=row.second and _fragment(row.second, random),
                targets=tuple(_fragment(target, random) for target in row.targets[:1]),
                negatives=(),
            )


def _fragment(text: str, random: np.random.Generator) -> str:
    """Some whole words in a row, or some characters if the text has few spaces."""
    shortest, longest = FRAGMENT_CHARACTERS
    size = int(random.integers(shortest, max(shortest, min(longest, len(text))) + 1))
    start = int(random.integers(max(len(text) - size, 0) + 1))
    end = start + size
    space_before = text.rfind(" ", max(start - shortest, 0), start)
    space_after = text.find(" ", end, end + shortest)
    if space_before >= 0 or start <= shortest:
        start = space_before + 1
    if space_after >= 0:
        end = space_after
    elif len(text) - end <= shortest:
        end = len(text)
    return text[start:end].strip() or text


def unseen_words(tokenizer: Any, seen: set[int]) -> Iterator[Row]:
    """Pieces of the vocabulary that no training text has, as rows whose `lang` names their script."""
    unseen = sorted(set(range(len(tokenizer))) - seen - set(tokenizer.all_special_ids))
    sample = np.random.default_rng(0).permutation(unseen)[:SAMPLED_PIECES]
    by_script = defaultdict(list)
    for piece in sample.tolist():
        word = tokenizer.decode([piece]).strip()
        name, *others = {script(character) for character in word} or {None}
        if name and not others and len(word) > 1:
            by_script[name if name == "CJK" else name.title()].append(word)
    for name in sorted(by_script, key=lambda name: -len(by_script[name]))[:MOST_SCRIPTS]:
        if len(by_script[name]) >= LEAST_WORDS:
            yield from (Row(word, name) for word in by_script[name][:WORDS_OF_SCRIPT])
