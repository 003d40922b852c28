"""DistilBERT: BERT's layers under other names, no segments, and a head with a ReLU."""

from typing import Any

from torch import nn

from glotfit.models.packed.encoder import Folding
from glotfit.models.packed.families.bert import EncoderWithoutSegments
from glotfit.models.packed.layers import Attention, FeedForward, Layer, Residual


class DistilBertEncoder(EncoderWithoutSegments):
    folding = Folding("pre_classifier", "classifier", layer_list="transformer.layer", has_relu=True)

    def __init__(self, body: Any) -> None:
        super().__init__(body.embeddings)
        self.layers = nn.ModuleList(_layer(layer) for layer in body.transformer.layer)

    @staticmethod
    def stock_head(classifier: Any) -> nn.Module:
        return nn.Sequential(
            nn.Flatten(), classifier.pre_classifier, nn.ReLU(), classifier.dropout, classifier.classifier
        )


def _layer(layer: Any) -> Layer:
    own = layer.attention
    attention = Attention(own.q_lin, own.k_lin, own.v_lin, own.out_lin, own.n_heads, own.dropout.p)
    feed_forward = FeedForward(layer.ffn.lin1, layer.ffn.activation, layer.ffn.lin2)
    return Layer(
        Residual(attention, layer.sa_layer_norm, dropout=0.0),  # unlike BERT, it has none here
        Residual(feed_forward, layer.output_layer_norm, layer.ffn.dropout.p),
    )
