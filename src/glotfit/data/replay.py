"""Training further without catastrophic forgetting: the parent's rows are replayed beside the new ones.

The parent is the model that `--model` names. Each task says how its labels join, in a subclass of `Replay`.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from glotfit.data.columns.sheets import NEW_LABEL
from glotfit.data.findings import Finding, counted, listed
from glotfit.data.rows.collection import Collection
from glotfit.data.rows.division import NO_FOLD, Division, LearnedRows
from glotfit.data.rows.labels import LabelSpace
from glotfit.data.rows.row import Row
from glotfit.data.rows.split import Split
from glotfit.errors import SettingsError

# So many rows are replayed, or more where the labels or the new rows are many.
REPLAYED_ROWS = 1000
ROWS_FOR_A_LABEL = 20
ROWS_FOR_A_NEW_ROW = 2
LEAST_ROWS_OF_A_LABEL = 10
VALIDATION_SHARE = 0.2
# The `extra` of a row that only the parent has labelled.
GUESSED = "guessed"


@dataclass(frozen=True)
class ParentRows:
    """What is left of a parent's data."""

    train: Split | None = None
    valid: Split | None = None
    learned: LearnedRows | None = None
    unlabelled: Iterable[Row] = ()
    why_none: str = ""


@dataclass(frozen=True)
class Parent:
    name: str
    labels: LabelSpace
    columns: Mapping[str, Any]
    is_pretrained: bool  # glotfit did not train it
    rows: Callable[[], ParentRows]
    # Each row with the columns that `predict --top-k 1` gives it.
    predict: Callable[[Iterable[Row]], Iterator[tuple[Row, dict[str, Any]]]]


class Replay(ABC):
    """One reading of the new data. `forget` is the setting: False asks for a replay, and None decides."""

    @staticmethod
    @abstractmethod
    def labels_of(info: Any) -> LabelSpace:
        """The labels in the record of one of the task's models."""

    def __init__(self, parent: Parent, forget: bool | None, seed: int) -> None:
        self.parent = parent
        self.forget = forget
        self.seed = seed
        # Whether some rows are fit to score both the old labels and the new ones.
        self.can_validate = True
        self.replayed = 0
        self._validation = range(0)  # where the parent's validation rows are among the training rows
        self._guessed = range(0)  # and the rows that only the parent has labelled

    @cached_property
    def parent_rows(self) -> ParentRows:
        return self.parent.rows()

    @property
    def columns(self) -> dict[str, Any]:
        """The parent's, to look for in the new data. Where each label has a column, the data may add some."""
        columns = dict(self.parent.columns)
        if len(columns.get("label", ())) > 1:
            del columns["label"]
        return columns

    @property
    def known_labels(self) -> LabelSpace | None:
        """Labels by which the new data's cells are read."""
        return None

    @abstractmethod
    def is_same_kind(self, train: Collection) -> bool:
        """Whether one model can have both the parent's labels and those of these rows."""

    @abstractmethod
    def continues(self, train: Collection, known: list[str], new: list[str]) -> bool:
        """Whether data with these labels, which are not simply the parent's, is of the parent's task."""

    @abstractmethod
    def joint_labels(self, train: Collection, new: list[str]) -> LabelSpace:
        """The parent's labels, and then the new ones."""

    @abstractmethod
    def add_rows(self, train: Collection, labels: LabelSpace, absent: list[str], new: list[str]) -> None:
        """Give `train` what keeps the old labels. The `absent` ones are in none of its rows."""

    def written_labels(self, train: Collection) -> list[str]:
        """The labels that the new data speaks of."""
        return sorted(train.tally.label_names)

    def extend(self, train: Collection) -> LabelSpace | None:
        """The labels to learn, with the rows for them in `train`. None if the data is learned alone."""
        parent = self.parent
        if not self.is_same_kind(train):
            if self.forget is False:
                raise SettingsError(
                    f"--no-forget cannot keep the labels of {parent.name}: the data has another kind of "
                    "label or of text.\nLeave it out, and the model gets a new head."
                )
            return None
        written = self.written_labels(train)
        known = list(dict.fromkeys(filter(None, map(parent.labels.name_of, written))))
        new = [label for label in written if parent.labels.position(label) is None]
        absent = [name for name in parent.labels.names if name not in known]
        # A sheet of `suggest` or `audit` adds to what the parent has learned, whichever labels it has.
        is_sheet = train.files[0].columns["label"] == [NEW_LABEL] and not parent.is_pretrained
        if self.forget is None and not is_sheet and not self._is_wanted(train, known, new, absent):
            return None
        if is_sheet and parent.columns:
            train.files[0] = replace(train.files[0], columns=dict(parent.columns))

        labels = self.joint_labels(train, new)
        new = list(labels.names[len(parent.labels.names) :])
        self.add_rows(train, labels, absent, new)
        added = f" and learns {listed(new)}" if new else ""
        how = f"{counted(self.replayed, 'row')} of its own" if self.replayed else "its own predictions"
        message = (
            f"The model keeps the {counted(len(parent.labels.names), 'label')} of {parent.name}{added}, "
            f"by replaying {how}. --forget learns only the new data's labels."
        )
        train.findings.append(Finding("note", message, quotes=[listed(new)] if new else ()))
        return labels

    def _is_wanted(self, train: Collection, known: list[str], new: list[str], absent: list[str]) -> bool:
        if self.parent.is_pretrained and not (new and absent):
            return False  # a published model is a start for any labels, and has no rows to replay
        if not new and not absent:
            return False
        if self.continues(train, known, new):
            return True
        if not self.parent.is_pretrained:
            message = (
                f"The data is taken for another task than that of {self.parent.name}, so its "
                f"{counted(len(absent), 'other label')} will be gone. --no-forget keeps them."
            )
            train.findings.append(Finding("note", message, quotes=()))
        return False

    def add_stored_rows(self, train: Collection, as_replayed: Callable[[Row], Row]) -> None:
        """Add samples of the parent's training and validation rows. A new row replaces one with its text."""
        stored = self.parent_rows
        size = self.replay_size(train)
        own = LearnedRows(train.tally.keys())
        learned = stored.learned or LearnedRows()
        rows = self._sample(stored.train, own, size)
        valid = self._sample(stored.valid, own, round(VALIDATION_SHARE * size), least=2)
        is_learned = learned.among(valid)  # as after a refit
        rows += [row for row, was in zip(valid, is_learned, strict=True) if was]
        valid = [row for row, was in zip(valid, is_learned, strict=True) if not was]
        self._append(train, map(as_replayed, rows))
        self._validation = self._append(train, map(as_replayed, valid))

    def add_guessed_rows(self, train: Collection, rows: Iterable[Row]) -> None:
        """Add rows that the parent has labelled. They are never scored."""
        self._guessed = self._append(train, (replace(row, extra=GUESSED) for row in rows))

    def replay_size(self, train: Collection) -> int:
        labels = len(self.parent.labels.names)
        return max(REPLAYED_ROWS, ROWS_FOR_A_LABEL * labels, ROWS_FOR_A_NEW_ROW * train.tally.size)

    @property
    def has_validation_rows(self) -> bool:
        return bool(self._validation)

    def _append(self, train: Collection, rows: Iterable[Row]) -> range:
        first = train.tally.size
        train.add_rows(rows)
        self.replayed += train.tally.size - first
        return range(first, train.tally.size)

    def _sample(
        self, split: Split | None, without: LearnedRows, size: int, least: int = LEAST_ROWS_OF_A_LABEL
    ) -> list[Row]:
        """Random rows, which keep the labels' shares, and enough of each rare label."""
        if not split:
            return []
        split = split.part(~without.among(split))
        ranks = np.random.default_rng(self.seed).permutation(len(split))
        is_kept = ranks < size
        members: dict[str, list[int]] = defaultdict(list)
        for position, row in enumerate(split):
            for label in row.labels:
                members[label].append(position)
        for positions in map(np.array, members.values()):
            is_kept[positions[np.argsort(ranks[positions])[:least]]] = True
        return list(split.part(is_kept))

    def why_not_validated(self, has_folds: bool) -> Finding:
        if has_folds:
            raise SettingsError(
                f"--folds has no rows that could score both the labels of {self.parent.name} and the new "
                "ones.\nLeave it out and give such rows as --test, or give --forget."
            )
        message = (
            "No rows are held out, as none could score both the old labels and the new. "
            "Give such rows as --valid or --test."
        )
        return Finding("note", message, quotes=())

    def adjust(self, division: Division, holds_out: bool) -> None:
        """The parent's validation rows validate again, and the rows that it labelled never do."""
        left_out = division.left_out.get("train", [])
        if division.folds is not None:
            kept = np.delete(np.arange(division.sizes["train"]), left_out)
            division.folds[np.isin(kept, self._guessed)] = NO_FOLD
        if holds_out:
            held = {*division.held, *self._validation}.difference(self._guessed, left_out)
            division.held = sorted(held - self._relatives_of_new_rows(division))

    def _relatives_of_new_rows(self, division: Division) -> set[int]:
        """The parent's validation rows of which a new training row is a translation or a near-copy."""
        groups = division.groups.get("train")
        if groups is None:
            return set()
        new_rows = np.setdiff1d(np.arange(len(groups) - self.replayed), division.held)
        trained = set(groups[new_rows].tolist()) - {0}
        return {row for row in self._validation if groups[row] in trained}
