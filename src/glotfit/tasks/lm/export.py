"""How a language model is exported."""

from collections.abc import Iterable

import numpy as np

from glotfit.config.commands import ExportOptions
from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.exporters import flair
from glotfit.exporters.exporting import Exporting, Writer
from glotfit.exporters.format import Exported, ExportJob, Format, StandIn
from glotfit.models.recurrent.flair import read_model
from glotfit.models.recurrent.language import LanguageNetwork
from glotfit.runs.predictions import Record
from glotfit.runs.records import ModelInfo
from glotfit.tasks.lm.info import LanguageModelInfo
from glotfit.tasks.lm.model import TorchLm
from glotfit.tasks.lm.predictor import LmPredictor

# NAME stands for the file's name.
_FLAIR_SNIPPET = """\
from flair.data import Sentence
from flair.embeddings import FlairEmbeddings

sentences = [Sentence(text) for text in texts]
FlairEmbeddings(f"{folder}/NAME").embed(sentences)
vectors = [[token.embedding for token in sentence] for sentence in sentences]
"""


def _direction(info: ModelInfo) -> str:
    return "backward" if LanguageModelInfo.of(info).backward else "forward"


def _write_flair(job: ExportJob[LmPredictor]) -> Exported:
    path = job.folder / f"{_direction(job.info)}{flair.SUFFIX}"
    flair.write(job.predictor.as_flair(), path)

    def load() -> StandIn:
        """By our own reader, as Flair cannot be installed beside transformers 5."""
        stored = read_model(path)
        network = LanguageNetwork(stored.shape, plain=True).eval()
        network.load_state_dict(stored.weights)
        return LmPredictor(TorchLm(network), stored.dictionary, stored.backward).totals

    return Exported(_FLAIR_SNIPPET.replace("NAME", path.name), "flair", "flair", load)


class LanguageModelExporting(Exporting[LmPredictor]):
    models = "language models"
    answering_method = "totals"

    def writers(self) -> dict[Format, Writer]:
        return {flair.FLAIR: _write_flair, **super().writers()}

    def refuse_misfits(self, options: ExportOptions, info: ModelInfo) -> None:
        if options.format == flair.FLAIR.name and LanguageModelInfo.of(info).level != "char":
            raise SettingsError(
                "Flair's embeddings read characters, and this model reads words. Train with --level char."
            )
        if options.trim:
            raise SettingsError("A language model's dictionary was learned from the data. Leave --trim out.")

    def file_stem(self, info: ModelInfo) -> str:
        """So that a forward and a backward model can share a folder."""
        return _direction(info)

    def comparable(self, result: list[np.ndarray]) -> Iterable[float]:
        """Each document's loss."""
        return [nats / tokens for passage in result for nats, tokens, _, _ in passage]

    def stored_row(self, record: Record, predictor: LmPredictor) -> Row:
        return Row(record["text"], record["lang"])


EXPORTING = LanguageModelExporting()
