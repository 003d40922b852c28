"""How a classifier is exported."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.data import Row
from glotfit.exporters import onnx
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, Quantizations, StandIn
from glotfit.exporters.trim import Trimmable
from glotfit.models.pooling import pool
from glotfit.models.static.network import StoredStaticNetwork
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.classify import snippets
from glotfit.tasks.classify.info import ClassifierInfo
from glotfit.tasks.classify.lstm import LstmClassifier
from glotfit.tasks.classify.predictor import Classifier, with_distances
from glotfit.tasks.classify.static import StaticClassifier
from glotfit.tasks.classify.transformer import TransformerClassifier
from glotfit.tokens.pairs import segments_of

ONNX_OUTPUTS = ("logits", "probabilities")  # a regression has only the first
_NO_LABEL_OF_THE_MODEL = "\0"


class _TracedTransformer(nn.Module):
    """From ids to [rows, labels] logits, and the vectors that prototypes are made of."""

    def __init__(self, classifier: TransformerClassifier) -> None:
        super().__init__()
        self.model = classifier.model
        self.mean_head = classifier.mean_head
        self.gives_vectors = classifier.prototypes is not None

    def forward(
        self, ids: Tensor, mask: Tensor, segments: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        of_pairs = {} if segments is None else {"token_type_ids": segments}
        output = self.model(
            input_ids=ids, attention_mask=mask, output_hidden_states=self.gives_vectors, **of_pairs
        )
        if self.mean_head is None:
            return output.logits, pool(output.hidden_states[-1], mask > 0) if self.gives_vectors else None
        hidden = output.last_hidden_state
        return self.mean_head(hidden, mask > 0), self.mean_head.vectors(hidden, mask > 0)


class _TracedClassifier(nn.Module):
    """From ids to raw logits and calibrated probabilities, both [rows, labels], and any vectors."""

    def __init__(self, classifier: Classifier, network: _TracedTransformer | StoredStaticNetwork) -> None:
        super().__init__()
        self.network = network
        self.multilabel = classifier.multilabel
        self.is_regression = classifier.is_regression
        self.gives_vectors = classifier.prototypes is not None
        self.scale = torch.tensor(classifier.calibration.scale)
        self.bias = torch.tensor(classifier.calibration.bias)

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor | None = None) -> tuple[Tensor, ...]:
        logits, vectors = self.network(ids, mask) if segments is None else self.network(ids, mask, segments)
        if self.is_regression:
            return (logits,)
        calibrated = logits * self.scale + self.bias
        probabilities = calibrated.sigmoid() if self.multilabel else calibrated.softmax(-1)
        return (logits, probabilities, vectors) if self.gives_vectors else (logits, probabilities)


def _write_onnx(job: ExportJob[TransformerClassifier | LstmClassifier | StaticClassifier]) -> Exported:
    classifier = job.predictor
    segments = _needs_segments(classifier, job.info)
    outputs = list(ONNX_OUTPUTS[:1] if classifier.is_regression else ONNX_OUTPUTS)
    if classifier.prototypes:
        outputs.append("vectors")
    onnx.write_tokenizer(classifier.tokenizer, classifier.max_length, job.folder)
    quantizations: Quantizations = {}
    with classifier.in_label_scale():
        if isinstance(classifier, LstmClassifier):
            from glotfit.tasks.classify import onnx_lstm  # it needs the onnx extra

            onnx_lstm.write(classifier, outputs, job.folder / onnx.MODEL_FILE, job.int8)
        elif isinstance(classifier, StaticClassifier):  # its vectors have 8 bits already
            network = _TracedClassifier(classifier, StoredStaticNetwork(classifier.network))
            onnx.write_network(network, outputs, job.folder)
        else:
            network = _TracedClassifier(classifier, _TracedTransformer(classifier))
            quantizations = onnx.write_transformer(
                network, classifier.model, outputs, job.folder, job.int8, segments=segments
            )
    snippet = onnx.LOADING + snippets.onnx(ClassifierInfo.of(job.info))

    def load() -> StandIn:
        run = onnx.run_card(snippet, job.folder)["run"]

        def row_outputs(rows: list[Row], *_: Any) -> np.ndarray:
            inputs = [row.texts if len(row.texts) == 2 else row.texts[0] for row in rows]
            if classifier.prototypes:
                logits, vectors = run(inputs, ["logits", "vectors"])
                return with_distances(logits, vectors, classifier.prototypes)
            return np.asarray(run(inputs, "logits"))

        return row_outputs

    return Exported(snippet, onnx.PACKAGES, "onnx", load, quantizations=quantizations)


def _needs_segments(classifier: Classifier, info: ModelInfo) -> bool:
    """Whether the model may be given pairs, and its tokenizer marks their segments."""
    if isinstance(info.columns.get("text"), str):
        return False
    (ids,), _ = classifier.encode([Row("a", second="b")])
    return bool(segments_of(ids))


class ClassifierExporting(Exporting[Classifier]):
    models = "classifiers"
    answering_method = "row_outputs"
    packages = "torch transformers"
    check_options: ClassVar[Mapping[str, Any]] = {"long_texts": "cut"}  # an export has no windows

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def _write_hf(self, job: ExportJob[Classifier]) -> Exported:
        exported = super()._write_hf(job)
        return replace(
            exported, snippet=snippets.with_abstaining(exported.snippet, ClassifierInfo.of(job.info))
        )

    def trimmable(self, predictor: Classifier) -> Trimmable | None:
        if isinstance(predictor, TransformerClassifier):
            return Trimmable(predictor.tokenizer, predictor.model.config)
        if isinstance(predictor, StaticClassifier):
            return Trimmable.static(predictor.tokenizer, predictor.network)
        return None

    def stored_row(self, record: Record, predictor: Classifier) -> Row:
        labels = predictor.labels
        reference = record["reference"]  # a name, a list of names, or for soft labels a share of each label
        row = Row(record["text"], record["lang"], second=record.get("text_pair"))
        if predictor.is_regression:
            row.score = reference
        elif reference is None:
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
