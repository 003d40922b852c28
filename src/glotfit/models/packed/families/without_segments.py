"""What DistilBERT and MPNet share: BERT's embeddings, without the segments."""

from typing import Any

from torch import Tensor

from glotfit.models.packed.encoder import PackedEncoder
from glotfit.models.sequences import Sequences


class EncoderWithoutSegments(PackedEncoder):
    pad_id: int | None = None  # that positions count on from, if they do

    def __init__(self, embeddings: Any) -> None:
        super().__init__()
        self.embedding_dropout = embeddings.dropout.p
        self.words = embeddings.word_embeddings
        self.places = embeddings.position_embeddings
        self.norm = embeddings.LayerNorm

    def embed(self, batch: Sequences) -> Tensor:
        return self.norm(self.words(batch.ids) + self.places(batch.positions(self.pad_id)))
