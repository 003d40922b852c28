"""A character language model as a file for `FlairEmbeddings`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from glotfit.exporters.written import Written
from glotfit.models.recurrent import flair
from glotfit.models.recurrent.language import LanguageNetwork
from glotfit.tasks.base import Predictor
from glotfit.tasks.lm.predictor import RecurrentLanguageModel

_SNIPPET = """\
from flair.data import Sentence
from flair.embeddings import FlairEmbeddings

sentences = [Sentence(text) for text in texts]
FlairEmbeddings(f"{folder}/NAME.pt").embed(sentences)
vectors = [[token.embedding for token in sentence] for sentence in sentences]
"""


def stem(notes: dict[str, Any]) -> str:
    return "backward" if notes["backward"] else "forward"


def write(source: Path, predictor: Predictor, notes: dict[str, Any], folder: Path, int8: bool) -> Written:
    assert isinstance(predictor, RecurrentLanguageModel)
    with (folder / f"{stem(notes)}.pt").open("wb") as file:
        flair.write_model(file, predictor.as_flair())

    def load(folder: Path) -> Callable[..., Any]:
        """By our own reader, as Flair cannot be installed beside transformers 5."""
        stored = flair.read_model(folder / f"{stem(notes)}.pt")
        network = LanguageNetwork(stored.shape, plain=True).eval()
        network.load_state_dict(stored.weights)
        return RecurrentLanguageModel(network, stored.dictionary, stored.backward).totals

    return Written(_SNIPPET.replace("NAME", stem(notes)), "flair", "flair", load)
