"""How a language model is exported."""

from glotfit.config.commands import ExportOptions, PredictOptions
from glotfit.data import Row
from glotfit.errors import SettingsError
from glotfit.exporters import flair
from glotfit.exporters.exporter import Exported, Exporter, ExportJob, Format, Writer
from glotfit.models.backends import Executor
from glotfit.models.recurrent.flair import read_model
from glotfit.models.recurrent.language import LanguageNetwork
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

    def read_back() -> LmPredictor:
        """By our own reader, as Flair cannot be installed beside transformers 5."""
        stored = read_model(path)
        network = LanguageNetwork(stored.shape, plain=True).eval()
        network.load_state_dict(stored.weights)
        return LmPredictor(TorchLm(network), stored.dictionary, stored.backward)

    return Exported(_FLAIR_SNIPPET.replace("NAME", path.name), "flair", "flair", open=read_back)


class LanguageModelExporter(Exporter[LmPredictor]):
    models = "language models"

    def writers(self) -> dict[Format, Writer]:
        return {flair.FLAIR: _write_flair, **super().writers()}

    def validate(self, options: ExportOptions, info: ModelInfo) -> None:
        if options.format == flair.FLAIR.name and LanguageModelInfo.of(info).level != "char":
            raise SettingsError(
                "Flair's embeddings read characters, and this model reads words. Train with --level char."
            )
        if options.trim:
            raise SettingsError("A language model's dictionary was learned from the data. Leave --trim out.")

    def file_stem(self, info: ModelInfo) -> str:
        """So that a forward and a backward model can share a folder."""
        return _direction(info)

    def outputs(
        self, predictor: LmPredictor, rows: list[Row], executor: Executor, options: PredictOptions
    ) -> list[float]:
        """Each document's loss."""
        totals = predictor.totals([[row.text] for row in rows], executor)
        return [nats / tokens for passage in totals for nats, tokens, _, _ in passage]


EXPORTER = LanguageModelExporter()
