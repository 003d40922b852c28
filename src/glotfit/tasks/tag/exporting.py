"""How a tagger is exported."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from glotfit.exporters import onnx
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, StandIn
from glotfit.exporters.trim import Trimmable
from glotfit.tasks.tag import snippets
from glotfit.tasks.tag.decoding import Emissions
from glotfit.tasks.tag.info import TaggerInfo
from glotfit.tasks.tag.lstm import LstmTagger
from glotfit.tasks.tag.predictor import Tagger
from glotfit.tasks.tag.standalone import TABLES_FILE, open_onnx
from glotfit.tasks.tag.transformer import TransformerTagger


class _TracedTransformer(nn.Module):
    """From ids to [rows, tokens, tags] logits."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask).logits


def _write_onnx(job: ExportJob[TransformerTagger | LstmTagger]) -> Exported:
    tagger = job.predictor

    def load() -> StandIn:
        return open_onnx(job.folder, TaggerInfo.of(job.info), torch.get_num_threads()).emissions

    if isinstance(tagger, LstmTagger):
        from glotfit.tasks.tag import onnx_lstm  # it needs the onnx extra

        onnx_lstm.write(tagger, job.folder / onnx.MODEL_FILE, job.int8)
        np.savez(job.folder / TABLES_FILE, vocabulary=tagger.vocabulary, transitions=tagger.transitions())
        return Exported(snippets.ONNX_LSTM, "onnxruntime", "onnx", load)

    onnx.write_tokenizer(tagger.tokenizer, tagger.max_length, job.folder)
    network = _TracedTransformer(tagger.model)
    quantizations = onnx.write_transformer(network, tagger.model, ["logits"], job.folder, job.int8)
    return Exported(snippets.ONNX, onnx.PACKAGES, "onnx", load, quantizations=quantizations)


class TaggerExporting(Exporting[Tagger]):
    models = "taggers"
    answering_method = "emissions"
    packages = "torch transformers"

    def writers(self) -> dict[Format, Writer]:
        return {onnx.ONNX: _write_onnx, **super().writers()}

    def trimmable(self, predictor: Tagger) -> Trimmable | None:
        if isinstance(predictor, TransformerTagger):
            return Trimmable(predictor.tokenizer, predictor.model.config)
        return None

    def comparable(self, result: list[Emissions]) -> Iterable[np.ndarray]:
        """Each word's logits."""
        return [logits for emissions in result for logits in emissions.logits]


EXPORTING = TaggerExporting()
