"""The rows that trials learn from and are judged on. The test rows are taken away here, before any trial."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from glotfit.commands.request import Request
from glotfit.commands.training import data
from glotfit.data import Corpus, Split
from glotfit.data.rows.division import NO_FOLD, Relatives
from glotfit.data.rows.split import mask
from glotfit.errors import DataError

# So many independent rows can judge, as the tenth of a data set that is not small has.
ENOUGH_ROWS = 200
FEW_ROWS = 2000
LEAST_GIVEN_ROWS = 50
# Short trainings that score every row tell models apart better than long ones that score a part.
FOLDS = 3
_TENTHS = 10
_LEAST_ROWS = 6


@dataclass(frozen=True)
class HeldOut:
    corpus: Corpus  # with either folds or validation rows

    @property
    def folds(self) -> int:
        """1 if there are validation rows instead."""
        return 1 if self.corpus.folds is None else int(self.corpus.folds.max()) + 1

    @property
    def few_rows(self) -> bool:
        return len(self.corpus.train) < FEW_ROWS

    def without(self, fold: int) -> Corpus:
        """The corpus that has this fold for its validation rows."""
        corpus = self.corpus
        if corpus.folds is None:
            return corpus
        return replace(
            corpus,
            train=corpus.train.part(corpus.folds != fold),
            valid=corpus.train.part(corpus.folds == fold),
            division=replace(corpus.division, folds=None),
        )

    def judged(self, fold: int, most_rows: int) -> Split:
        """The fold's rows, or a fixed sample of them such that all folds have `most_rows`."""
        rows = self.without(fold).valid
        assert rows is not None
        most = max(2, most_rows // self.folds)
        if len(rows) <= most:
            return rows
        return rows.part(mask(len(rows), np.random.default_rng(0).choice(len(rows), most, replace=False)))

    def learned(self) -> int:
        """How many rows a trial learns from, summed over its folds."""
        return sum(len(self.without(fold).train) for fold in range(self.folds))

    def size(self) -> int:
        """How many rows could be judged."""
        folds = self.corpus.folds
        return len(self.corpus.valid or ()) if folds is None else int((folds != NO_FOLD).sum())


def choose_held_out(request: Request, corpus: Corpus, workdir: Path) -> HeldOut:
    """`corpus` is the final run's. Where its validation rows are too few, the data is divided anew."""
    has_classes = bool(getattr(request.settings, "classes", None))
    can_divide = corpus.folds is None and request.read_corpus is None and not has_classes
    rows = len(corpus.train) + len(corpus.division.held)
    divides = can_divide and not _can_judge(corpus)
    if divides:
        # What is left to learn from must not become few rows, which would change the task's defaults.
        is_near_few = FEW_ROWS <= rows < FEW_ROWS * FOLDS / (FOLDS - 1)
        is_plenty = rows >= FEW_ROWS and _independent_rows(corpus.train) >= FEW_ROWS
        folds = _TENTHS if is_near_few or is_plenty else FOLDS
        relatives = Relatives(corpus.division.groups)
        corpus = data.read_corpus(request.task, request.settings, workdir, folds=folds, relatives=relatives)

    with_unlabelled = corpus.train_and_unlabelled if has_classes else None  # the classes label them
    held_out = HeldOut(replace(corpus, test=None, to_predict=None, train_and_unlabelled=with_unlabelled))
    if held_out.size() < _LEAST_ROWS or (corpus.folds is not None and held_out.folds < 2):
        raise DataError(
            "tune compares models on labelled rows that they have not learned, and there are too few.\n"
            "Give more rows, or some as --valid. `glotfit train` needs none."
        )
    return HeldOut(held_out.without(0)) if divides and rows >= FEW_ROWS else held_out


def _can_judge(corpus: Corpus) -> bool:
    """Whether the validation rows can tell two models apart."""
    valid = corpus.valid
    if valid is None or len(valid) < LEAST_GIVEN_ROWS:
        return False
    independent = _independent_rows(valid)
    if independent >= ENOUGH_ROWS:
        return True
    if corpus.held_out:
        return False
    # The user's own rows say what the model is for, unless they are a few texts in the training's languages.
    return 2 * independent > len(valid) or _languages(valid) != _languages(corpus.train)


def _independent_rows(split: Split) -> int:
    """A text's translations are right or wrong together, so they count as one."""
    groups = Counter(group for (group,) in split.values("group"))
    return groups.pop(None, 0) + len(groups)


def _languages(split: Split) -> set[str]:
    return {row.key for row in split.kinds("lang", "target_lang", "detected")[0]}
