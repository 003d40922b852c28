"""`audit`: how likely each training row's label is to be wrong, and what to say of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from glotfit.config.commands import AuditOptions
from glotfit.config.data import DataOptions
from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace, Row
from glotfit.data.checks.validation import uneven_folds
from glotfit.data.columns.opening import Opener
from glotfit.data.corpus import without_hold_out
from glotfit.data.findings import counted, listed
from glotfit.data.rows import holdout
from glotfit.data.rows.collection import Collection
from glotfit.data.unlabelled import without_unlabelled
from glotfit.errors import DataError, ModelError
from glotfit.events import Notice, Notify
from glotfit.metrics.classification import decisions
from glotfit.metrics.groups import has_languages, members
from glotfit.models.backends import Executor
from glotfit.models.loading import hub
from glotfit.predictor import row_blocks
from glotfit.progress import track
from glotfit.report.terminal.tables import plain_table
from glotfit.runs.predictions import Record
from glotfit.runs.records import find_model_info
from glotfit.tasks.classify.curation.label_noise import judge_labels
from glotfit.tasks.classify.curation.out_of_fold import out_of_fold_logits
from glotfit.tasks.classify.data import READING, labels_of, row_targets
from glotfit.tasks.classify.decisions import named
from glotfit.tasks.classify.linear import MOST_WEIGHTS, token_vectorizer
from glotfit.tasks.classify.model import TransformerBackend, default_head, new_transformer
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.terminal import printable
from glotfit.tokens import Cuts

# Below this, the texts tell too little of their labels to contradict them.
LEAST_EXPLAINED = 0.1
_SCORE_DECIMALS = 4


def in_folds(corpus: Corpus, options: DataOptions, seed: int, folds: int, workdir: Path) -> Corpus:
    """A run's labelled training data, with any held-out rows, divided as `train --folds` would divide it."""
    if not corpus.train:
        raise DataError("This student learned from unlabelled texts alone. Name labelled data to audit.")
    corpus = without_hold_out(without_unlabelled(corpus), workdir)
    rows = Collection(Opener(READING, options, "train"), [], workdir, rows=corpus.train)
    fold_of_rows = holdout.fold_of_rows(
        rows.tally,
        rows.row_labels(corpus.labels),
        rows.row_languages({lang: lang for lang in corpus.lang_counts}),  # stored in one spelling each
        seed,
        folds,
        grouped=options.group is not None,
    )
    return replace(
        corpus,
        valid=None,
        test=None,
        folds=fold_of_rows,
        files=[file for file in corpus.files if file.split == "train"],
        findings=list(uneven_folds(fold_of_rows, folds)),
    )


def open_encoder(labels: LabelSpace, options: AuditOptions, notify: Notify) -> Classifier:
    """The pretrained model whose vectors are cross-validated."""
    name = options.model or DEFAULT_ENCODER
    folder = None if name == RECURRENT else hub.locate(name, lambda text: notify(Notice(text)))
    if folder is None or not (folder / "config.json").is_file():
        raise ModelError(
            f"`audit` needs the vectors of a pretrained transformer, and {name} is none. Leave --model out."
        )
    info = find_model_info(folder)
    if info and "labels" in info.to_json():
        message = (
            f"{name} is a trained classifier. If it learned from these rows, it has learned their "
            "mistakes too, and most will be missed. Leave --model out, or audit a run that has --folds."
        )
        notify(Notice(message, warning=True))
    # The head is never used. These two kinds go with any encoder, and load no more than that.
    head = "folded" if default_head(folder) == "folded" else "mean"
    values = {"model": name, "head": head, "plain": options.plain, "max_length": options.max_length}
    classifier, _ = new_transformer(folder, ClassifySettings.parse(values), labels, priors=[])
    return classifier


def cross_validate(corpus: Corpus, encoder: Classifier, executor: Executor, notify: Notify) -> np.ndarray:
    """[models, rows, labels]: each row's logits from cheap models that learned from the other folds."""
    labels = labels_of(corpus)
    backend = encoder.backend
    assert corpus.folds is not None and isinstance(backend, TransformerBackend)
    cuts = Cuts()
    vectors = []

    def token_ids() -> Iterator[list[list[int]]]:
        """Each row's, as one window. The vectors are computed on the way."""
        for rows in row_blocks(track(corpus.train, "Reading the texts", len(corpus.train))):
            ids, cut = encoder.encode(rows)
            cuts.add((row.key for row in rows), cut)
            vectors.append(np.stack(backend.mean_vectors(ids, executor)))
            yield from ([sequence] for sequence in ids)

    terms = token_vectorizer(MOST_WEIGHTS // len(labels.names)).fit_transform(token_ids())
    for message in cuts.messages("texts", encoder.max_length):
        notify(Notice(message))
    return out_of_fold_logits(np.concatenate(vectors), terms, _targets(corpus), labels.kind, corpus.folds)


def stored_logits(records: list[Record]) -> np.ndarray:
    """The same, of one model, from the records of a run with folds."""
    return np.array([record["output"] for record in records], np.float32)[None]


def _targets(corpus: Corpus) -> np.ndarray:
    return np.concatenate([row_targets(rows, labels_of(corpus)) for rows in row_blocks(corpus.train)])


@dataclass(frozen=True)
class Estimate:
    """Of one language."""

    rows: int
    wrong: float  # the expected number of rows with a wrong label
    explained: float  # the share of the labels' cross-entropy that reading the texts removes


class Audit:
    """The verdicts on a corpus's training rows. Of soft labels, the majority's label is judged."""

    def __init__(self, corpus: Corpus, logits: np.ndarray) -> None:
        """`logits` is [models, rows, labels], from models that did not learn from the row."""
        self.rows = corpus.train
        self.labels = labels_of(corpus)
        multilabel = self.labels.kind == "multilabel"
        self.given = decisions(_targets(corpus), multilabel)
        self.langs = [row.key for row in self.rows]
        numbers = {lang: number for number, lang in enumerate(corpus.lang_counts)}
        lang_numbers = np.array([numbers[lang] for lang in self.langs])
        self.verdicts = judge_labels(logits, self.given, lang_numbers, multilabel)

    def most_doubtful(self, count: int | None) -> list[tuple[Row, dict[str, Any]]]:
        """Rows with their output columns, the worst first. By default as many as are probably wrong."""
        wrong = self.verdicts.wrong
        if count is None:
            count = max(round(wrong.sum()), int((wrong >= 0.5).sum()))
        positions = np.argsort(-wrong, kind="stable")[:count].tolist()
        wanted = set(positions)
        rows = {position: row for position, row in enumerate(self.rows) if position in wanted}
        return [(rows[position], self._columns(position)) for position in positions]

    def _columns(self, position: int) -> dict[str, Any]:
        return {
            "label": named(self.labels, self.given[position]),
            "suggested": named(self.labels, self.verdicts.suggested[position]),
            "score": round(float(self.verdicts.wrong[position]), _SCORE_DECIMALS),
        }

    def estimates(self) -> dict[str, Estimate]:
        """By language."""
        verdicts = self.verdicts
        return {
            lang: Estimate(
                rows=len(positions),
                wrong=float(verdicts.wrong[positions].sum()),
                explained=float(1 - verdicts.loss[positions].sum() / verdicts.guessing_loss[positions].sum()),
            )
            for lang, positions in members(self.langs).items()
        }


def print_estimates(by_lang: dict[str, Estimate], shown: int, wanted: int | None, console: Console) -> None:
    """`shown` rows are listed, and `wanted` is `--count`."""
    if len(by_lang) > 1:
        table = plain_table(["language"], ["rows", "estimated wrong", "share"])
        for lang, estimate in by_lang.items():
            share = estimate.wrong / estimate.rows
            table.add_row(printable(lang), f"{estimate.rows:,}", f"{estimate.wrong:,.0f}", f"{share:.1%}")
        console.print(table, soft_wrap=False)

    rows = sum(estimate.rows for estimate in by_lang.values())
    wrong = sum(estimate.wrong for estimate in by_lang.values())
    summary = f"Estimated wrong labels: {wrong:,.0f} in {counted(rows, 'row')} ({wrong / rows:.1%})."
    if not shown:
        summary += " No row is listed. To see the most doubtful ones anyway, give --count."
    elif wanted and wanted > shown:
        summary += f" All are listed, as there are fewer than --count {wanted}."
    else:
        summary += f" The list has {counted(shown, 'row')}, the most doubtful first."
    console.print(summary)

    if unclear := [lang for lang, estimate in by_lang.items() if estimate.explained < LEAST_EXPLAINED]:
        where = f" in {listed(unclear)}" if has_languages(by_lang) else ""
        console.print(
            f"Warning: The labels{printable(where)} could hardly be told from their texts, so wrong ones go "
            "unseen and the estimate means little. Add rows, or audit a run that was trained with --folds.",
            style="yellow",
        )
