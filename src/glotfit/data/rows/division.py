"""What becomes of each row that was read, so that no score rests on a row that the model has learned.

A training row whose text is also scored leaves the training rows, so the scored rows stay as they were given.
So does a translation or a near-copy of a scored row.
A row that the starting model has learned cannot be unlearned, so it is never held out, and never scored.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from glotfit.data.findings import Finding
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split
from glotfit.data.rows.tally import Integers, row_key

# The fold of a row that every fold learns from.
NO_FOLD = -1


class LearnedRows:
    """The rows that a model has learned from, as hashes of their normalised texts."""

    def __init__(self, keys: Integers | None = None) -> None:
        self.keys = np.empty(0, np.uint64) if keys is None else np.unique(keys)

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "LearnedRows":
        return cls(_keys(rows))

    def __or__(self, other: "LearnedRows") -> "LearnedRows":
        return LearnedRows(np.concatenate([self.keys, other.keys]))

    def among(self, rows: Iterable[Row]) -> np.ndarray:
        """[rows], true for each that was learned."""
        return np.isin(_keys(rows), self.keys)


def _keys(rows: Iterable[Row]) -> Integers:
    return np.frombuffer(b"".join(map(row_key, rows)), np.uint64)


@dataclass
class Relatives:
    """The translations and near-copies that were found. Each array has an entry for each row of a split."""

    # A number that is equal within a group, in all splits. It is 0 for a row in none.
    groups: dict[str, Integers] = field(default_factory=dict)
    # Whether the row's group may lack a member, which is then in another one.
    is_unsure: dict[str, np.ndarray] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


FindRelatives = Callable[[Mapping[str, Split], LabelSpace | None], Relatives]


@dataclass
class Division:
    """Indexes count the rows of a split as they were read. A run stores its division."""

    sizes: dict[str, int]  # the rows that were read for each split
    left_out: dict[str, list[int]] = field(default_factory=dict)  # by split
    held: list[int] = field(default_factory=list)  # of the training rows, to validate on
    folds: Integers | None = None  # for each training row that is not left out: from 0, or NO_FOLD
    groups: dict[str, Integers] = field(default_factory=dict)  # those of `Relatives`

    def learned_rows(self, split: str) -> int:
        """How many rows the scores of "valid" or "test" lack, because the starting model had learned them."""
        if split == "valid" and self.folds is not None:
            return int((self.folds == NO_FOLD).sum())
        return len(self.left_out.get(split, ()))


def divide(
    splits: Mapping[str, Collection],
    learned: LearnedRows | None,
    relatives: Relatives,
    hold_out: Callable[[Collection], list[int]] | None = None,
    folds: Callable[[Collection], Integers] | None = None,
) -> Division:
    """`hold_out` or `folds` is given the training rows that may be scored. Without `learned`, that is all."""
    train = splits["train"]
    division = Division({name: split.tally.size for name, split in splits.items()}, groups=relatives.groups)
    is_kept = may_be_scored = np.ones(train.tally.size, bool)
    if relatives.groups:
        train.tally.add_groups(relatives.groups["train"])

    def with_relatives(is_listed: np.ndarray, name: str, rows: np.ndarray) -> np.ndarray:
        """Of the training rows: those that are listed, or in a group with these rows of a split."""
        if not relatives.groups:
            return is_listed
        groups = relatives.groups[name][rows]
        return is_listed | np.isin(relatives.groups["train"], groups[groups != 0])

    if learned is not None:
        for name in splits.keys() - {"train"}:
            keys = splits[name].tally.keys()
            is_learned = np.isin(keys, learned.keys)
            division.left_out[name] = np.flatnonzero(is_learned).tolist()
            is_kept = is_kept & ~with_relatives(
                np.isin(train.tally.keys(), keys[~is_learned]), name, ~is_learned
            )
        division.left_out["train"] = np.flatnonzero(~is_kept).tolist()
        is_learned = np.isin(train.tally.keys(), learned.keys)
        may_be_scored = is_kept & ~with_relatives(is_learned, "train", is_learned)
    # So long as most rows remain to choose from, no group is held out that may have a member in training.
    if hold_out and relatives.groups:
        is_sure = may_be_scored & ~relatives.is_unsure["train"]
        if is_sure.sum() >= may_be_scored.sum() / 2:
            may_be_scored = is_sure

    indexes = np.flatnonzero(may_be_scored)
    candidates = train if may_be_scored.all() else train.subset(indexes)
    if hold_out and len(indexes):
        division.held = indexes[hold_out(candidates)].tolist()
    if folds:
        fold_of_rows = np.full(train.tally.size, NO_FOLD, np.int32)
        if len(indexes):
            fold_of_rows[indexes] = folds(candidates)
        division.folds = fold_of_rows[is_kept]
    return division
