"""Training a tagger."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from glotfit.engine.task import Task, TaskInputs
from glotfit.metrics.groups import by_column, with_baseline
from glotfit.models.sequences import BatchLayout
from glotfit.plan import Batch
from glotfit.predictor import Evaluation
from glotfit.progress import phase
from glotfit.tasks.tag.examples import Examples, WindowExamples, WordExamples
from glotfit.tasks.tag.lstm import LstmTagger
from glotfit.tasks.tag.names import Memory
from glotfit.tasks.tag.scores import SpanCounts
from glotfit.tasks.tag.settings import ResolvedTagSettings
from glotfit.tasks.tag.spans import spans_of
from glotfit.tasks.tag.start import open_tagger, start
from glotfit.tasks.tag.transformer import TransformerTagger


class Tag(Task):
    predictor: TransformerTagger | LstmTagger

    start = staticmethod(start)
    open = staticmethod(open_tagger)

    def __init__(
        self,
        predictor: TransformerTagger | LstmTagger,
        settings: ResolvedTagSettings,
        task_inputs: TaskInputs,
    ) -> None:
        super().__init__(predictor, settings, task_inputs)
        self.train = task_inputs.corpus.train
        self.by = settings.by
        self.examples: Examples
        if isinstance(predictor, LstmTagger):
            self.examples = WordExamples(predictor, settings, task_inputs)
        else:
            self.examples = WindowExamples(predictor, settings, task_inputs)
        self.plan = self.examples.plan

    def forward(self, network: nn.Module, batch: Batch, rows: np.ndarray, layout: BatchLayout) -> Tensor:
        return self.examples.losses(network, rows, layout)

    def count(self, batch: Batch) -> int:
        return max(1, int(self.examples.target_counts[batch.rows].sum()))

    def head(self) -> list[nn.Parameter]:
        return self.examples.head()

    def with_baselines(self, evaluations: dict[str, Evaluation], refitted: bool) -> dict[str, Evaluation]:
        with phase("Scoring the baseline"):
            memory = Memory(self.train, self.predictor.tag_set.plain)
            return {split: self._with_baseline(own, memory) for split, own in evaluations.items()}

    def _with_baseline(self, evaluation: Evaluation, memory: Memory) -> Evaluation:
        rows = evaluation.rows
        counts = SpanCounts([spans_of(row) for row in rows], [memory.spans(row) for row in rows])
        baseline = counts.scores([row.key for row in rows])
        if self.by:
            values = [row.by for row in rows]
            baseline |= by_column(self.by, values, lambda positions: {"overall": counts.of_rows(positions)})
        scores = with_baseline(evaluation.scores, baseline) | {"baseline_by_type": baseline["by_type"]}
        return replace(evaluation, scores=scores)
