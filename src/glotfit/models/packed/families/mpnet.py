"""MPNet: RoBERTa's positions and head, no segments, and a bias of the scores by distance in every layer."""

from typing import Any

import torch
from torch import nn

from glotfit.models.packed.attention import Pattern, pattern
from glotfit.models.packed.encoder import Folding
from glotfit.models.packed.families.bert import EncoderWithoutSegments, feed_forward_block
from glotfit.models.packed.layers import Attention, Layer, Residual
from glotfit.models.sequences import Sequences

_PAD_ID = 1  # the library's, whatever the configuration says


class MPNetEncoder(EncoderWithoutSegments):
    # The bias would reach an added layer too, which so could not attend evenly.
    folding = Folding("classifier.dense", "classifier.out_proj", reads_first_token=True)
    pad_id = _PAD_ID

    def __init__(self, body: Any) -> None:
        super().__init__(body.embeddings)
        self.distances = body.encoder.relative_attention_bias
        self._bucket_of = body.encoder.relative_position_bucket
        self.layers = nn.ModuleList(_layer(layer) for layer in body.encoder.layer)

    def patterns(self, queries: Sequences, keys: Sequences) -> list[Pattern]:
        query_positions = torch.arange(queries.padded_length, device=keys.device)
        key_positions = torch.arange(keys.padded_length, device=keys.device)
        buckets = self._bucket_of(key_positions - query_positions[:, None])
        bias = self.distances(buckets).permute(2, 0, 1).contiguous()  # [heads, query length, key length]
        return [pattern(queries, keys, bias)] * len(self.layers)

    @staticmethod
    def first_position(config: Any) -> int:
        return _PAD_ID + 1

    @staticmethod
    def stock_head(classifier: Any) -> nn.Module:
        return nn.Sequential(classifier.classifier)


def _layer(layer: Any) -> Layer:
    own = layer.attention.attn
    attention = Attention(own.q, own.k, own.v, own.o, own.num_attention_heads, own.dropout.p)
    return Layer(
        Residual(attention, layer.attention.LayerNorm, layer.attention.dropout.p), feed_forward_block(layer)
    )
