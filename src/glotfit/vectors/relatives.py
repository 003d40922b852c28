"""Which rows are translations or near-copies of one another, where no id says so.

Near-copies are found by their letters. One row then stands for each group that is known so far, and if those
rows are in several languages, an encoder reads a sample of them. It reads all only if that has translations.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, compress, starmap
from typing import Any

import numpy as np

from glotfit.data import Finding, LabelSpace, Row, Split
from glotfit.data.detection import is_one_language
from glotfit.data.findings import counted
from glotfit.data.rows import holdout
from glotfit.data.rows.division import Relatives
from glotfit.data.rows.row import UNDETERMINED
from glotfit.data.rows.split import mask
from glotfit.data.rows.tally import numbered
from glotfit.data.spec import DataSpec
from glotfit.progress import track
from glotfit.vectors import spelling
from glotfit.vectors.neighbors import fixed_positions
from glotfit.vectors.translations import Search, Texts, has_translations, translation_groups

# The share of their runs of letters that near-copies have in common.
NEAR_OVERLAP = 0.75
# A link between splits costs a training row, and a published split should lose only what is a copy.
NEAR_OVERLAP_ACROSS_SPLITS = 0.9
# A sample of this many times the root of the rows has 50 pairs, if the data is parallel in two languages.
SAMPLE_FACTOR = 10

_BEGINNING = 400  # characters
_LEAST_ROWS = 10
_LARGE_SAMPLE = 1000
_MOST_UNDETERMINED_SHARE = 0.1  # beyond it, the languages are guessed
_NO_ENCODER = (
    "Only a pretrained encoder can find translations among these rows. "
    "If there are any, give them an equal id, or name their column with --group."
)

# Gives [texts, width] vectors, or None if the model has none.
Embed = Callable[[list[str]], np.ndarray | None]


@dataclass(frozen=True)
class RelativeFinder:
    """Without `embed`, it finds only near-copies."""

    data_spec: DataSpec
    embed: Embed | None
    search: Search

    def __call__(self, splits: Mapping[str, Split], labels: LabelSpace | None) -> Relatives:
        rows = _Rows(splits, labels, compares_labels=not self.data_spec.labels_are_structures)
        copies = rows.copy_links()
        known = holdout.components([copies, rows.own_links], rows.size)
        findings = []
        translations = np.empty((2, 0), np.int64)
        is_unsure = np.zeros(rows.size, bool)
        if self.embed:
            # Where ids link the translations, the rows that stand for them are thus all in one language.
            by_language = np.lexsort((rows.languages, -np.bincount(rows.languages)[rows.languages]))
            leaders = np.sort(by_language[np.unique(known[by_language], return_index=True)[1]])
            try:
                if found := self._translations(rows, leaders):
                    groups, is_unsure[leaders] = found
                    translations = leaders[holdout.group_links(groups + 1)]
            except _NoEncoderError:
                if not rows.guesses_languages:
                    findings.append(Finding("note", _NO_ENCODER, quotes=()))

        groups = holdout.components([copies, rows.own_links, translations], rows.size) + 1
        is_unsure = np.isin(groups, groups[is_unsure])
        groups[~np.isin(groups, groups[np.concatenate([copies[0], translations[0]])])] = 0
        if not groups.any():
            return Relatives(findings=findings)
        findings += _summary(groups, rows.signatures, found_translations=translations.size > 0)
        return Relatives(rows.by_split(groups), rows.by_split(is_unsure), findings)

    def _translations(self, rows: "_Rows", leaders: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """What `translation_groups` gives for these rows. None if they are plainly not parallel."""
        size = int(SAMPLE_FACTOR * math.sqrt(len(leaders)))
        sample = leaders[fixed_positions(len(leaders), size)]
        texts = self._texts(rows, sample, {})
        if texts is None or not has_translations(texts):
            return None
        texts = self._texts(rows, leaders, dict(zip(texts.beginnings, texts.vectors, strict=True)))
        return translation_groups(texts, self.search) if texts else None

    def _texts(self, rows: "_Rows", positions: np.ndarray, vectors: dict[str, np.ndarray]) -> Texts | None:
        """None if they are in one language. `vectors` has those of the texts that were read before."""
        assert self.embed
        languages = rows.languages[positions]
        if len(positions) < _LEAST_ROWS or not (rows.guesses_languages or np.ptp(languages)):
            return None
        beginnings = [text[:_BEGINNING] for text in compress(rows.texts(), mask(rows.size, positions))]
        if rows.guesses_languages:
            # Clusters may take the topics of one language for several, and a large sample is slow to read.
            if not vectors and len(beginnings) >= _LARGE_SAMPLE and is_one_language(beginnings):
                return None
            languages = spelling.guess_languages(beginnings)
            if not np.ptp(languages):
                return None
        if new := list(dict.fromkeys(text for text in beginnings if text not in vectors)):
            new_vectors = self.embed(new)
            if new_vectors is None:
                raise _NoEncoderError
            vectors |= zip(new, new_vectors, strict=True)
        return Texts(
            beginnings,
            rows.lengths[positions],
            np.stack([vectors[text] for text in beginnings]),
            languages,
            rows.labels[positions],
            rows.splits[positions],
            rows.guesses_languages,
        )


class _NoEncoderError(Exception):
    pass


class _Rows:
    """A few numbers for each row of all splits, in one sequence."""

    def __init__(self, splits: Mapping[str, Split], space: LabelSpace | None, compares_labels: bool) -> None:
        self._splits = splits
        sizes = [len(split) for split in splits.values()]
        self.size = sum(sizes)
        self.splits = np.arange(len(sizes)).repeat(sizes)

        self.lengths = np.empty(self.size, np.int64)
        self.signatures = spelling.minhash(
            track(self._measured_texts(), "Looking for near-copies", self.size)
        )

        languages: dict[str, int] = {UNDETERMINED: 0}
        label_sets: dict[Any, int] = {}
        numbers = []
        for split in splits.values():
            kinds, kind_of_row = split.kinds("lang", "labels", "soft_labels", "score")
            answers = [_answer(row, space if compares_labels else None) for row in kinds]
            of_kinds = numbered([row.lang for row in kinds], languages), numbered(answers, label_sets)
            numbers.append(np.array(of_kinds, np.int64)[:, kind_of_row])
        self.languages, labels = np.concatenate(numbers, axis=1)
        # Python's hashes differ from process to process, but only their equality counts here.
        groups = ((name, group) for name, split in splits.items() for (group,) in split.values("group"))
        own_groups = np.fromiter((hash(pair) if pair[1] else 0 for pair in groups), np.int64, self.size)
        self.labels = labels if compares_labels else np.zeros_like(labels)
        self.guesses_languages = bool((self.languages == 0).mean() > _MOST_UNDETERMINED_SHARE)
        links = holdout.group_links(own_groups)
        self.own_links = links if holdout.are_translations(links, labels) else links[:, :0]

    def texts(self) -> Iterator[str]:
        fields = (split.values("text", "second", "score", "targets") for split in self._splits.values())
        return starmap(_text, chain.from_iterable(fields))

    def _measured_texts(self) -> Iterator[str]:
        lengths = self.lengths.data
        for position, text in enumerate(self.texts()):
            lengths[position] = len(text)
            yield text

    def copy_links(self) -> np.ndarray:
        """[2, links] from each near-copy to its original."""
        in_split = self.labels * len(self._splits) + self.splits
        originals = [spelling.near_copies(self.signatures, in_split, NEAR_OVERLAP)]
        if len(self._splits) > 1:
            originals.append(spelling.near_copies(self.signatures, self.labels, NEAR_OVERLAP_ACROSS_SPLITS))
        links = np.stack([np.tile(np.arange(self.size), len(originals)), np.concatenate(originals)])
        return links[:, links[0] != links[1]]

    def by_split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[self.splits == number] for number, name in enumerate(self._splits)}


def _answer(row: Row, space: LabelSpace | None) -> tuple[Any, ...]:
    names = frozenset((space and space.name_of(label)) or label for label in row.labels)
    return names, row.soft_labels, row.score


def _text(text: str, second: str | None, score: float | None, targets: tuple[str, ...]) -> str:
    """A sentence recurs in many rated pairs by design, so there only the whole pair counts."""
    if second is not None:
        text = " ".join(Row(text, second=second).texts)
    return text if score is None else " ".join((text, *targets[:1]))


def _summary(groups: np.ndarray, signatures: np.ndarray, *, found_translations: bool) -> Iterator[Finding]:
    """Nothing if the groups have only equal texts, which the check for duplicates has named."""
    rows = np.flatnonzero(groups)
    _, firsts, group_of = np.unique(groups[rows], return_index=True, return_inverse=True)
    if found_translations or (signatures[rows] != signatures[rows[firsts[group_of]]]).any():
        kind = "translations or near-copies" if found_translations else "near-copies"
        message = (
            f"{len(rows):,} rows seem to be {kind} of one another, in {counted(len(firsts), 'group')}. "
            "Each group stays on one side of a split."
        )
        yield Finding("note", message, quotes=())
