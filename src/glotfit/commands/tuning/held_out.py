"""The rows that trials learn from and are judged on. The test rows are taken away here, before any trial."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from glotfit.commands.request import Request
from glotfit.commands.training import data
from glotfit.data import Corpus, Split
from glotfit.data.rows.division import NO_FOLD
from glotfit.data.rows.split import mask
from glotfit.errors import DataError

# A tenth of fewer rows than this is too few to judge by.
FEW_ROWS = 2000
# The user's own validation rows say what the model is for, so they judge unless they are fewer than this.
LEAST_VALID_ROWS = 50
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

    def size(self) -> int:
        """How many rows could be judged."""
        folds = self.corpus.folds
        return len(self.corpus.valid or ()) if folds is None else int((folds != NO_FOLD).sum())


def choose_held_out(request: Request, corpus: Corpus, workdir: Path) -> HeldOut:
    """`corpus` is the final run's. Where its validation rows are too few, the data is divided into folds."""
    has_classes = bool(getattr(request.settings, "classes", None))
    few_rows = len(corpus.train) < FEW_ROWS
    is_enough = len(corpus.valid or ()) >= LEAST_VALID_ROWS and not (corpus.held_out and few_rows)
    can_divide = corpus.folds is None and request.read_corpus is None and not has_classes
    divides = can_divide and not is_enough
    if divides:
        corpus = data.read_corpus(
            request.task, request.settings, workdir, folds=FOLDS if few_rows else _TENTHS
        )

    with_unlabelled = corpus.train_and_unlabelled if has_classes else None  # the classes label them
    held_out = HeldOut(replace(corpus, test=None, to_predict=None, train_and_unlabelled=with_unlabelled))
    if held_out.size() < _LEAST_ROWS or (corpus.folds is not None and held_out.folds < 2):
        raise DataError(
            "tune compares models on labelled rows that they have not learned, and there are too few.\n"
            "Give more rows, or some as --valid. `glotfit train` needs none."
        )
    return HeldOut(held_out.without(0)) if divides and not few_rows else held_out
