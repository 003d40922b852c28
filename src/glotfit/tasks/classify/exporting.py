"""How a classifier is exported."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, StandIn, run_snippet
from glotfit.exporters.trim import Trimmable
from glotfit.runs.predictions import Record
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.classify.predictor import Classifier
from glotfit.tasks.classify.transformer import TransformerClassifier

ONNX_OUTPUTS = ("logits", "probabilities")
_NO_LABEL_OF_THE_MODEL = "\0"


class _TracedClassifier(nn.Module):
    """From ids to raw logits and calibrated probabilities, both [rows, labels]."""

    def __init__(self, classifier: TransformerClassifier) -> None:
        super().__init__()
        self.model = classifier.model
        self.mean_head = classifier.mean_head
        self.multilabel = classifier.multilabel
        self.scale = torch.tensor(classifier.calibration.scale)
        self.bias = torch.tensor(classifier.calibration.bias)

    def forward(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(input_ids=ids, attention_mask=mask)
        if self.mean_head is None:
            logits = output.logits
        else:
            logits = self.mean_head(output.last_hidden_state, mask > 0)
        calibrated = logits * self.scale + self.bias
        if self.multilabel:
            return logits, calibrated.sigmoid()
        return logits, calibrated.softmax(-1)


def _write_onnx(job: ExportJob[TransformerClassifier | LstmClassifier]) -> Exported:
    classifier = job.predictor
    onnx.write_tokenizer(classifier.tokenizer, classifier.max_length, job.folder)
    if isinstance(classifier, LstmClassifier):
        from glotfit.tasks.classify import onnx_lstm  # it needs the onnx extra

        onnx_lstm.write(classifier, ONNX_OUTPUTS, job.folder / onnx.MODEL_FILE, job.int8)
    else:
        network = _TracedClassifier(classifier)
        onnx.write_transformer(network, classifier.model, ONNX_OUTPUTS, job.folder, job.int8)
    snippet = onnx.LOADING + snippets.ONNX

    def load() -> StandIn:
        run = run_snippet(snippet, job.folder)["run"]

        def logits(rows: list[Row], *_: Any) -> np.ndarray:
            return np.asarray(run([row.text for row in rows], "logits"))

        return logits

    return Exported(snippet, onnx.PACKAGES, "onnx", load)


class ClassifierExporting(Exporting[Classifier]):
    models = "classifiers"
    answering_method = "logits"
    packages = "torch transformers"

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Classifier) -> Trimmable | None:
        if isinstance(predictor, TransformerClassifier):
            return Trimmable(predictor.tokenizer, predictor.model.config)
        return None

    def stored_row(self, record: Record, predictor: Classifier) -> Row:
        labels = predictor.labels
        reference = record["reference"]  # a name, a list of names, or for soft labels a share of each label
        row = Row(record["text"], record["lang"])
        if reference is None:
            row.labels = (_NO_LABEL_OF_THE_MODEL,)
        elif isinstance(reference, str):
            row.labels = (reference,)
        elif not labels.soft:
            row.labels = tuple(reference)
        elif labels.kind == "binary":
            row.labels = (str(reference[1]),)  # the data had the positive class's share as its label
        else:
            row.labels = tuple(labels.names)
            row.shares = tuple(reference)
        return row


EXPORTING = ClassifierExporting()
