"""A whole task in one module: it labels a text by a linear model of its bytes."""

import numpy as np
import torch
from pydantic import Field
from torch import nn
from torch.nn.functional import cross_entropy

from glotfit.config.train import ResolvedSettings, TrainSettings
from glotfit.data import LabelSpace
from glotfit.data.spec import LabelledDataSpec
from glotfit.engine.task import Start, Task
from glotfit.metrics.groups import overall_and_by_lang
from glotfit.metrics.score import LOSS, Score
from glotfit.models.backends import TorchBackend, load_weights
from glotfit.plan import ExamplePlan
from glotfit.predictor import Evaluation, Predictor
from glotfit.report.reporter import Reporter
from glotfit.tasks.spec import TaskSpec

BYTES = 256


class ToySettings(TrainSettings):
    lower_case: bool = Field(False, description="read every text in lower case")


class ResolvedToySettings(ResolvedSettings, ToySettings):
    pass


class ToyPredictor(Predictor):
    def __init__(self, labels, lower_case):
        self.labels = labels
        self.lower_case = lower_case
        self.backend = TorchBackend(nn.Linear(BYTES, len(labels.names)))

    def save(self, folder):
        return super().save(folder) | {"labels": self.labels.to_dict(), "lower_case": self.lower_case}

    def counts(self, rows):
        """How often each byte occurs in each text: [rows, 256]."""
        texts = [row.text.lower() if self.lower_case else row.text for row in rows]
        counts = [np.bincount(list(text.encode()), minlength=BYTES) for text in texts]
        return torch.tensor(np.array(counts), dtype=torch.float32)

    def targets(self, rows):
        return torch.tensor([self.labels.names.index(row.labels[0]) for row in rows])

    def logits(self, rows, executor):
        def forward(batch):
            return self.backend.network(self.counts(batch).to(executor.layout.device)).float().cpu()

        return torch.stack(executor.map(forward, rows, [1] * len(rows)))

    def predict(self, rows, executor, options, notify):
        rows = list(rows)
        for row, logits in zip(rows, self.logits(rows, executor), strict=True):
            yield row, {"prediction": None if row.problem else self.labels.names[logits.argmax()]}

    def evaluate(self, rows, executor, options):
        rows = list(rows)
        logits, targets = self.logits(rows, executor), self.targets(rows)
        losses = cross_entropy(logits, targets, reduction="none").numpy()
        wrong = (logits.argmax(1) != targets).float().numpy()

        def scores(places):
            return {
                "rows": len(places),
                "error": float(wrong[places].mean()),
                "loss": float(losses[places].mean()),
            }

        def details(place, row):
            return {"reference": row.labels[0], "error": float(wrong[place]), "loss": float(losses[place])}

        return Evaluation(overall_and_by_lang([row.key for row in rows], scores), rows, details)


class Toy(Task):
    scores_start = True

    @staticmethod
    def start(settings, corpus, notify):
        settings = settings.with_defaults(model="bytes", batch_size=8, lr=0.05, best_by="error")
        return Start(ToyPredictor(corpus.labels, settings.lower_case), settings.with_epochs(3))

    @staticmethod
    def open(folder, info, plain):
        predictor = ToyPredictor(LabelSpace.from_dict(info.labels), info.lower_case)
        load_weights(predictor.torch_backend.network, folder)
        return predictor

    def __init__(self, predictor, settings, task_inputs):
        super().__init__(predictor, settings, task_inputs)
        rows = list(task_inputs.corpus.train)
        self.counts, self.targets = predictor.counts(rows), predictor.targets(rows)
        self.plan = ExamplePlan(np.ones(len(rows), int), settings.batch_size, settings.seed)

    def forward(self, network, batch, rows, layout):
        logits = network(self.counts[rows].to(layout.device))
        return cross_entropy(logits.float(), self.targets[rows].to(layout.device), reduction="none")


TOY = TaskSpec(
    name="toy",
    settings=ToySettings,
    resolved_settings=ResolvedToySettings,
    scores=(Score("error", "error rate", lower_is_better=True), LOSS),
    data_spec=lambda: LabelledDataSpec("toy"),
    task_class=lambda: Toy,
    reporter=Reporter,
)
