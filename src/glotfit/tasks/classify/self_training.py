"""Self-training: a teacher's probabilities become the pseudo-labels of the unlabelled texts."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from glotfit.data import Corpus, Row
from glotfit.data.rows.row import UNDETERMINED
from glotfit.engine.task import SelfTraining
from glotfit.metrics import classification
from glotfit.metrics.bootstrap import OVERALL, interval, resampled
from glotfit.metrics.groups import Scores, defined, members
from glotfit.metrics.score import Score
from glotfit.models.backends import Executor
from glotfit.plan import ExamplePlan, PartPlan, Plan
from glotfit.predictor import Evaluation
from glotfit.runs.predictions import record_groups
from glotfit.tasks.classify.decisions import Calibration
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.scores import ScoredRows
from glotfit.tokens import Cuts

# With fewer texts than this for each class, a language's class frequencies are mostly chance.
LEAST_TEXTS_OF_A_CLASS = 5
_ALIGNING_ROUNDS = 100


def aligned_to_priors(logits: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Distribution alignment: [rows, classes] probabilities whose mean is `priors`, by a bias for each class.

    In a language that it never trained on, a model favours some classes, and would teach that mistake.
    """
    tiny = np.finfo(float).tiny
    bias = np.zeros(len(priors))
    for _ in range(_ALIGNING_ROUNDS):
        probabilities = classification.probabilities(logits + bias, multilabel=False)
        bias += np.log(priors.clip(tiny)) - np.log(probabilities.mean(0).clip(tiny))
    return probabilities


class ClassifierSelfTraining(SelfTraining):
    def __init__(
        self,
        classifier: Classifier,
        corpus: Corpus,
        executor: Executor,
        plan: ExamplePlan,
        aligns: bool,
        plan_with: Callable[[np.ndarray], Plan],
    ) -> None:
        """`plan` is of all examples, the unlabelled ones last. `plan_with` gives those their pseudo-labels.

        `aligns` is `--match-shares`.
        """
        self.classifier = classifier
        self.corpus = corpus
        self.executor = executor
        self.whole_plan = plan
        self.aligns = aligns
        self.plan_with = plan_with
        self.rows = len(corpus.all_training) - len(corpus.train)
        self._outputs: dict[str, np.ndarray] = {}

    def _unlabelled(self) -> Iterable[Row]:
        return islice(self.corpus.all_training, len(self.corpus.train), None)

    def teacher_plan(self) -> Plan:
        return PartPlan(self.whole_plan, np.arange(len(self.whole_plan.tokens) - self.rows))

    def teacher_outputs(self) -> dict[str, np.ndarray]:
        splits = {"unlabelled": self._unlabelled(), "valid": self.corpus.valid, "test": self.corpus.test}
        return {
            name: self.classifier.all_outputs(rows, self.executor, Cuts())
            for name, rows in splits.items()
            if rows
        }

    def student_plan(self, outputs: dict[str, np.ndarray]) -> Plan:
        self._outputs = outputs
        logits = outputs["unlabelled"]
        pseudo_labels = classification.probabilities(logits, self.classifier.multilabel)
        if self.aligns:
            priors = np.array(self.classifier.priors)
            labelled_langs = {row.key for row in self.corpus.train} | {UNDETERMINED}
            for lang, rows in members([row.key for row in self._unlabelled()]).items():
                if lang not in labelled_langs and len(rows) >= LEAST_TEXTS_OF_A_CLASS * len(priors):
                    pseudo_labels[rows] = aligned_to_priors(logits[rows], priors)
        return self.plan_with(pseudo_labels.astype(np.float32))

    def compared(self, split: str, evaluation: Evaluation, score: Score) -> Evaluation:
        """The student's evaluation, with `self_training` in its scores: its gain over the teacher."""
        records = list(evaluation.records())
        logits = np.stack([record["output"] for record in records])
        student = ScoredRows.from_rows(evaluation.rows, self.classifier.labels, logits, Calibration())
        teacher = replace(student, logits=self._outputs[split])
        # Both get the same resamples, so the interval is of their difference.
        groups = record_groups(records)
        before, after = (
            resampled(rows.measures()[score.name], rows.langs, groups) for rows in (teacher, student)
        )

        def change(lang: str) -> Scores:
            return {
                "before": defined(before[lang][0]),
                "after": defined(after[lang][0]),
                "interval": interval(after[lang] - before[lang]),
            }

        pool_langs = {row.key for row in self._unlabelled()}
        comparison = {
            "score": score.name,
            "overall": change(OVERALL),
            "by_lang": {lang: change(lang) for lang in before if lang != OVERALL},
            "unscored_langs": sorted(pool_langs - set(student.langs) - {UNDETERMINED}),
        }
        return replace(evaluation, scores=evaluation.scores | {"self_training": comparison})
