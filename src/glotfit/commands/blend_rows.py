"""A blend's rows: all that its members learned from, and those that can judge every one of them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, compress
from operator import or_
from pathlib import Path
from typing import Any

import numpy as np

from glotfit.commands.training.data import corpus_or_reason, learned_rows
from glotfit.data import Corpus, Row, Split
from glotfit.data.rows.division import NO_FOLD, Division, LearnedRows
from glotfit.data.rows.split import Spool
from glotfit.data.rows.tally import row_key
from glotfit.data.unlabelled import without_unlabelled
from glotfit.errors import RunError
from glotfit.report.results import Results
from glotfit.runs.predictions import Record
from glotfit.tasks.blend import Blend


class MemberRun:
    """A finished run that is to join a blend."""

    def __init__(self, results: Results, workdir: Path) -> None:
        self.results = results
        self.run = results.run
        learned = learned_rows(self.run.path)
        if learned is None:
            raise RunError(
                f"{self.run} has no record of the rows that it learned, so no score of a blend could be "
                f"trusted.\nPut its data back, or correct the path in {self.run}/config.toml."
            )
        self.learned: LearnedRows = learned
        corpus = corpus_or_reason(self.run, workdir)
        self.corpus = without_unlabelled(corpus) if isinstance(corpus, Corpus) else None

    @property
    def learned_its_validation_rows(self) -> bool:
        """If so, their records are of earlier weights: a fold's, or those from before the refit."""
        return bool(self.results.folds or self.results.refit_step)

    def scored(self, split: str) -> Split | None:
        """The rows of its "valid" or "test" scores."""
        corpus = self.corpus
        if corpus and split == "valid" and corpus.folds is not None:
            return corpus.train.part(corpus.folds != NO_FOLD)
        return corpus.splits().get(split) if corpus else None


@dataclass(frozen=True)
class JudgingRows:
    """Labelled rows for which each member has an output from weights that had not learned them."""

    split: Split
    stored: list[list[Record | None]]  # by member and row. None where the member has to run
    left_out: int  # rows that a member has learned
    is_outdated: bool  # whether a member went on to learn some of these


def joined(splits: Iterable[Split | None], workdir: Path) -> Split | None:
    """The first split, followed by those rows of the others that have a new text."""
    distinct: dict[str, Split] = {}
    for split in filter(None, splits):
        distinct.setdefault(split.fingerprint, split)
    if len(distinct) < 2:
        return next(iter(distinct.values()), None)
    first, *others = distinct.values()
    seen = set(map(row_key, first))
    spool = Spool(workdir, first)
    for other in others:
        spool.extend(row for row in other if row_key(row) not in seen)
        seen.update(map(row_key, other))
    return first if spool.size == len(first) else Split.of(spool)


def judging_rows(name: str, candidates: Split, members: Sequence[MemberRun], blend: Blend) -> JudgingRows:
    """Those of the candidates for the split "valid" or "test" that can judge all members."""
    rows = list(candidates)
    is_fair = np.ones(len(rows), bool)
    is_learned_by_any = np.zeros(len(rows), bool)
    stored = []
    for number, member in enumerate(members):
        records = member.results.rows(name) if name in member.results.splits else []
        found = blend.find_records(number, rows, records)
        is_learned = member.learned.among(rows)
        is_learned_by_any |= is_learned
        if name == "valid" and member.learned_its_validation_rows:
            is_learned &= np.array([record is None for record in found])
        is_fair &= ~is_learned
        stored.append(found)
    return JudgingRows(
        candidates if is_fair.all() else candidates.part(is_fair),
        [list(compress(found, is_fair)) for found in stored],
        left_out=int((~is_fair).sum()),
        is_outdated=bool((is_learned_by_any & is_fair).any()),
    )


def blend_corpus(
    members: Sequence[MemberRun], valid: Split | None, test: Split | None, workdir: Path
) -> Corpus | None:
    """What `distill`, `audit` and `--explain` will read. None if no member has its rows."""
    with_rows = [(member, member.corpus) for member in members if member.corpus]
    if not with_rows:
        return None
    lead, first = with_rows[0]
    corpora = [corpus for _, corpus in with_rows]
    # Held-out rows count too, as a refit or another member may have learned them.
    held_out = [corpus.valid for corpus in corpora if corpus.held_out]
    labelled = joined([*(corpus.train for corpus in corpora), *held_out], workdir) or first.train
    learned = reduce(or_, (member.learned for member in members))
    is_scored = LearnedRows.of(chain(valid or (), test or ())).among(labelled)
    is_out_of_fold = (
        valid is not None
        and not any(member.results.refit_step for member in members)
        and learned.among(valid).all()
    )

    # Where it can, it keeps the first member's division, so that the user's files still give its rows.
    has_same_training = _keys(labelled if is_out_of_fold else labelled.part(~is_scored)) == _keys(first.train)
    if has_same_training and _fingerprint(valid) == _fingerprint(lead.scored("valid")):
        division = first.division
        if _fingerprint(test) != _fingerprint(first.test):
            division = _with_other_test(division, len(test or ()))
        return replace(first, test=test, to_predict=None, division=division)

    train = labelled.part(~is_scored | learned.among(labelled))
    folds = None
    if valid and is_out_of_fold:
        # As in a run with folds, the scored rows are training rows. No fold is trained, so one number serves.
        train = Split.of(Spool(workdir, chain(valid, labelled.part(~is_scored))))
        folds = np.where(np.arange(len(train)) < len(valid), 0, NO_FOLD).astype(np.int32)
        valid = None
    corpus = replace(first, train=train, valid=valid, test=test, to_predict=None, rows=len(train))
    lang_counts = dict(Counter(row.key for row in train))
    return replace(corpus, division=Division(corpus.split_sizes(), folds=folds), lang_counts=lang_counts)


def _keys(rows: Iterable[Row]) -> list[bytes]:
    return list(map(row_key, rows))


def _fingerprint(split: Split | None) -> str | None:
    return split.fingerprint if split else None


def _with_other_test(division: Division, size: int) -> Division:
    def without_test(by_split: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_split.items() if name != "test"}

    return replace(
        division,
        sizes=without_test(division.sizes) | ({"test": size} if size else {}),
        left_out=without_test(division.left_out),
        groups=without_test(division.groups),
    )
