"""Checks of a classifier's labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection as Container
from collections.abc import Iterator

import numpy as np

from glotfit.data.checks.rows import SPLIT_NAMES, mixed
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.formats.table import as_number
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.tally import Integers
from glotfit.errors import DataError
from glotfit.terminal import excerpt

_RARE = 5
_IMBALANCE = 5
_MIN_ROWS = 20


def _rows_with(data: Collection, space: LabelSpace, names: Container[str]) -> Integers:
    wanted = set(names)
    sets = [index for index, labels in enumerate(data.label_names(space)) if wanted.intersection(labels)]
    return np.flatnonzero(np.isin(data.tally.numbers("labels"), sets))


def require_something_to_learn(data: Collection, space: LabelSpace) -> None:
    name, column = data.files[0].name, listed(space.columns)
    kinds = len(data.tally.label_sets) if space.soft else len(set(data.label_names(space)))
    if kinds < 2 and not (space.soft and space.kind == "multilabel"):
        only = listed(next(iter(data.tally.label_sets))) or "none"
        raise DataError(
            f"{name}: every row has the same label ({only}), so there is nothing to learn.\n"
            f"Add rows with another label, or name another column than {column} with --label."
        )
    numbers = [as_number(label) for label in space.names]
    if len(numbers) > 20 and sum(bool(number and number % 1) for number in numbers) > len(numbers) / 2:
        raise DataError(
            f"{name}: column {column} holds measurements such as {listed(space.names[1:4])}, not classes.\n"
            "Scale them to shares from 0 to 1, round them to classes, or name another column with --label."
        )


def conflicts(data: Collection, labels: Integers) -> Iterator[Finding]:
    texts = data.tally.hashes("text")
    _, first = np.unique(mixed(texts, labels), return_index=True)
    distinct, versions = np.unique(texts[first], return_counts=True)
    if len(disputed := distinct[versions > 1]):
        message = f"conflicting labels for {counted(len(disputed), 'text')}. All are kept; settle on one."
        yield data.tally.finding("warning", np.flatnonzero(np.isin(texts, disputed)), message)


def balance(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    counts, rows = data.label_counts(space), data.tally.size
    present = {name: count for name, count in counts.items() if count}
    if absent := [name for name in counts if name not in present]:
        yield Finding(
            "warning", f"No training row has the label {listed(absent)}. Add some, or leave it out."
        )
    if rows < _MIN_ROWS or not present:
        return
    if rare := [name for name, count in present.items() if count < _RARE]:
        fix = "Correct typing mistakes, add rows or merge labels."
        if len(rare) > rows / 2:
            fix = "Nearly every row has its own; if the column holds ids or text, name another with --label."
        message = f"the label {listed(rare)} is rare, with fewer than {_RARE} rows. {fix}"
        yield data.tally.finding("warning", _rows_with(data, space, rare), message)
    most, least = max(present, key=present.__getitem__), min(present, key=present.__getitem__)
    if present[most] >= _IMBALANCE * present[least]:
        message = (
            f"the labels are imbalanced: {excerpt(least)} has {counted(present[least], 'row')}, and the "
            f"commonest has {present[most]:,}. Judge by macro F1 or ROC AUC rather than accuracy, "
            "and try --balance label."
        )
        severe = present[most] >= 2 * _IMBALANCE * present[least] and space.kind != "multilabel"
        yield data.tally.finding("warning" if severe else "note", _rows_with(data, space, [least]), message)


def strays(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    """Words such as `n/a` among labels that are otherwise numbers."""
    counts = data.label_counts(space)
    words = [name for name in counts if as_number(name) is None]
    if space.kind == "multiclass" and 0 < sum(counts[name] for name in words) <= 0.1 * data.tally.size:
        message = (
            f"the label {listed(words)} is not a number like the others, so it is a class of its own. "
            "If it stands for a missing label, empty those cells."
        )
        yield data.tally.finding("warning", _rows_with(data, space, words), message)


def lookalikes(data: Collection, space: LabelSpace) -> Iterator[Finding]:
    counts, families = data.label_counts(space), defaultdict(list)
    for name in counts:
        folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        families[re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", folded)].append(name)
    for family in [family for family in families.values() if len(family) > 1][:10]:
        usual, *others = sorted(family, key=lambda name: -counts[name])
        message = (
            f"the labels {listed([usual, *others])} differ only in case or punctuation, and are separate "
            "classes. Spell them alike if they mean the same."
        )
        if len(rows := _rows_with(data, space, others)):
            yield data.tally.finding("warning", rows, message)


def language_shortcut(data: Collection, labels: Integers, languages: Integers) -> Iterator[Finding]:
    """Warns if guessing each language's commonest label removes most of the majority guess's errors."""
    rows = data.tally.size
    if rows < _MIN_ROWS or not 0 < languages.max() < rows / 4:
        return
    cells, counts = np.unique(languages.astype(np.int64) << 32 | labels, return_counts=True)
    best = np.zeros(languages.max() + 1, np.int64)
    np.maximum.at(best, cells >> 32, counts)
    majority = np.bincount(labels).max()
    if best.sum() - majority >= 0.5 * (rows - majority) > 0:
        message = (
            f"the language alone predicts the label of {best.sum() / rows:.0%} of the rows, against "
            f"{majority / rows:.0%} for the commonest label. The model may learn the language instead; "
            "add each label in each language, or try --balance label-lang."
        )
        yield data.tally.finding("warning", np.sort(np.unique(languages, return_index=True)[1]), message)


def missing_labels(other: Collection, space: LabelSpace) -> Iterator[Finding]:
    counts, name = other.label_counts(space), SPLIT_NAMES[other.split]
    if unseen := [label for label in counts if space.position(label) is None]:
        rows = _rows_with(other, space, unseen)
        message = (
            f"the label {listed(unseen)} is in {counted(len(rows), name + ' row')} but missing from "
            "training, so those count as errors. Correct the spelling, or add training rows."
        )
        yield other.tally.finding("warning", rows, message)
    if absent := [label for label in space.names if not counts[label]]:
        yield Finding(
            "note", f"The label {listed(absent)} is missing from the {name} data; add rows to score it."
        )
