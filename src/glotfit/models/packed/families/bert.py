"""BERT and MiniLM: learned positions from 0, a norm after each block, and a head that reads a pooler."""

from typing import Any

from torch import Tensor, nn

from glotfit.models.packed.encoder import Folding, PackedEncoder
from glotfit.models.packed.layers import Attention, FeedForward, Layer, Residual
from glotfit.models.sequences import Sequences


class BertEncoder(PackedEncoder):
    folding = Folding("bert.pooler.dense", "classifier")

    def __init__(self, body: Any) -> None:
        super().__init__()
        embeddings = body.embeddings
        self.words = embeddings.word_embeddings
        self.places = embeddings.position_embeddings
        self.segments = embeddings.token_type_embeddings
        self.norm = embeddings.LayerNorm
        self.embedding_dropout = embeddings.dropout.p
        self.layers = nn.ModuleList(_layer(layer) for layer in body.encoder.layer)

    def positions(self, batch: Sequences) -> Tensor:
        """[tokens] position ids."""
        return batch.positions()

    def embed(self, batch: Sequences) -> Tensor:
        if batch.segments is None:
            hidden = self.words(batch.ids) + self.segments.weight[0]
        else:
            hidden = self.words(batch.ids) + self.segments(batch.segments)
        hidden = hidden + self.places(self.positions(batch))
        return self.norm(hidden)

    @staticmethod
    def stock_head(classifier: Any) -> nn.Module:
        return nn.Sequential(classifier.bert.pooler, classifier.dropout, classifier.classifier)

    @staticmethod
    def pooler(classifier: Any) -> nn.Linear | None:
        return classifier.bert.pooler.dense


def _layer(layer: Any) -> Layer:
    self_attention = layer.attention.self
    attention_output = layer.attention.output
    attention = Attention(
        query=self_attention.query,
        key=self_attention.key,
        value=self_attention.value,
        output=attention_output.dense,
        heads=self_attention.num_attention_heads,
        dropout=self_attention.dropout.p,
    )
    return Layer(
        Residual(attention, attention_output.LayerNorm, attention_output.dropout.p), feed_forward_block(layer)
    )


def feed_forward_block(layer: Any) -> Residual:
    """The second half of one of the library's BERT layers."""
    feed_forward = FeedForward(
        up=layer.intermediate.dense,
        activation=layer.intermediate.intermediate_act_fn,
        down=layer.output.dense,
    )
    return Residual(feed_forward, layer.output.LayerNorm, layer.output.dropout.p)


# What DistilBERT and MPNet share: BERT's embeddings, without the segments.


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
