"""A classifier's part in `audit` and `suggest`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glotfit.config.commands import AuditOptions
from glotfit.config.models import DEFAULT_ENCODER, RECURRENT
from glotfit.data import Corpus, LabelSpace, Row
from glotfit.errors import ModelError
from glotfit.events import Notice, Notify
from glotfit.metrics.classification import decisions
from glotfit.models.backends import Executor
from glotfit.models.label_noise import judge_labels
from glotfit.models.loading import hub
from glotfit.models.out_of_fold import out_of_fold_logits
from glotfit.models.tfidf import MOST_WEIGHTS, token_vectorizer
from glotfit.predictor import Predictor, row_blocks
from glotfit.progress import track
from glotfit.runs.predictions import Record
from glotfit.runs.records import find_model_info
from glotfit.tasks.classify.predictor import BaseClassifier, target_matrix
from glotfit.tasks.classify.scores import decide, named
from glotfit.tasks.classify.settings import ClassifySettings
from glotfit.tasks.classify.transformer import TransformerClassifier, default_head
from glotfit.tasks.curator import Curator, Doubts
from glotfit.tokens import Cuts

_TERMS_IN_A_VECTOR = 1024


class ClassifyCurator(Curator):
    def obstacle(self, labels: LabelSpace | None) -> str | None:
        if labels and labels.kind == "regression":
            return "the labels are numbers to predict, and not classes"
        return None

    def encoder(self, corpus: Corpus, options: AuditOptions, notify: Notify) -> Predictor:
        name = options.model or DEFAULT_ENCODER
        folder = None if name == RECURRENT else hub.locate(name, lambda text: notify(Notice(text)))
        if folder is None or not (folder / "config.json").is_file():
            raise ModelError(
                f"`audit` needs the vectors of a pretrained transformer, and {name} is none. "
                "Leave --model out."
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
        classifier, _ = TransformerClassifier.create(
            folder, ClassifySettings.parse(values), _labels(corpus), shares=[]
        )
        return classifier

    def cross_validate(
        self, corpus: Corpus, encoder: TransformerClassifier, executor: Executor, notify: Notify
    ) -> Doubts:
        labels = _labels(corpus)
        assert corpus.folds is not None
        cuts = Cuts()
        vectors = []

        def token_ids() -> Iterator[list[list[int]]]:
            """Each row's, as one window. The vectors are computed on the way."""
            for rows in row_blocks(track(corpus.train, "Reading the texts", len(corpus.train))):
                ids, cut = encoder.encode(rows)
                cuts.add((row.key for row in rows), cut)
                vectors.append(np.stack(encoder.vectors(ids, executor)))
                yield from ([sequence] for sequence in ids)

        terms = token_vectorizer(MOST_WEIGHTS // len(labels.names)).fit_transform(token_ids())
        for message in cuts.messages("texts", encoder.max_length):
            notify(Notice(message))
        shares = _shares(corpus)
        logits = out_of_fold_logits(np.concatenate(vectors), terms, shares, labels.kind, corpus.folds)
        return _doubts(corpus, logits, shares)

    def judge_records(self, corpus: Corpus, records: list[Record]) -> Doubts:
        logits = np.array([record["output"] for record in records], np.float32)
        return _doubts(corpus, logits[None], _shares(corpus))

    def uncertainty(
        self, predictor: BaseClassifier, rows: list[Row], executor: Executor
    ) -> tuple[np.ndarray, list[Any]]:
        """The runner-up over the winner. Their difference would favour junk, where no label is likely."""
        logits = predictor.logits(rows, executor, Cuts())
        probabilities = predictor.calibration.probabilities(logits, predictor.multilabel)
        if predictor.multilabel:
            second = np.minimum(probabilities, 1 - probabilities).max(1)  # of the closest yes or no
            first = 1 - second
        else:
            second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        langs = [row.key for row in rows]
        chosen = decide(predictor.calibration, probabilities, langs, predictor.multilabel)
        return second / first, [named(predictor.labels, labels) for labels in chosen]

    def vectors(self, predictor: BaseClassifier, rows: list[Row], executor: Executor) -> np.ndarray:
        ids, _ = predictor.encode(rows)
        if isinstance(predictor, TransformerClassifier):
            return np.stack(predictor.vectors(ids, executor))
        # Other models give only their outputs, which tell too little of what a text is about.
        terms = token_vectorizer(_TERMS_IN_A_VECTOR).fit_transform([sequence] for sequence in ids)
        return np.asarray(terms.astype(np.float32).toarray())


CURATOR = ClassifyCurator()


def _labels(corpus: Corpus) -> LabelSpace:
    assert corpus.labels is not None  # the task's `Reading` always finds them
    return corpus.labels


def _shares(corpus: Corpus) -> np.ndarray:
    """[rows, labels]: 0 or 1, or the share of raters."""
    labels = _labels(corpus)
    blocks = ([labels.encode(row) for row in rows] for rows in row_blocks(corpus.train))
    return np.concatenate([target_matrix(encoded, len(labels.names)) for encoded in blocks])


def _doubts(corpus: Corpus, logits: np.ndarray, shares: np.ndarray) -> Doubts:
    """`logits` is [models, rows, labels]. Of raters' shares, the majority's label is judged."""
    labels = _labels(corpus)
    multilabel = labels.kind == "multilabel"
    given = decisions(shares, multilabel)
    numbers = {key: number for number, key in enumerate(corpus.lang_counts)}
    langs = np.array([numbers[row.key] for row in corpus.train])
    verdicts = judge_labels(logits, given, langs, multilabel)

    def columns(position: int) -> dict[str, Any]:
        return {
            "label": named(labels, given[position]),
            "suggested": named(labels, verdicts.suggested[position]),
        }

    return Doubts(verdicts.wrong, columns, verdicts.loss, verdicts.guessing_loss)
