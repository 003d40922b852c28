"""Classifier networks on a pretrained encoder: token sequences in, `[rows, labels]` logits out."""

from typing import Any

from torch import Tensor, nn

from glotfit.models.packed.encoder import PackedEncoder, library_mask
from glotfit.models.pooling import pool
from glotfit.models.sequences import Sequences


class PackedStock(nn.Module):
    """The library's own head, which reads the first token, on the fast path."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = PackedEncoder(model.base_model)
        is_bert = model.config.model_type == "bert"
        self.head = nn.Sequential(*([model.bert.pooler, model.dropout] if is_bert else []), model.classifier)

    def forward(self, batch: Sequences) -> Tensor:
        return self.head(self.encoder(batch, first_only=True))


class PaddedStock(nn.Module):
    def __init__(self, model: Any, pad_id: int) -> None:
        super().__init__()
        self.model, self.pad_id = model, pad_id

    def forward(self, batch: Sequences) -> Tensor:
        mask = library_mask(batch, self.model.config)
        return self.model(input_ids=batch.padded_ids(self.pad_id), attention_mask=mask).logits


class MeanHead(nn.Module):
    def __init__(self, width: int, labels: int, rate: float) -> None:
        super().__init__()
        self.norm, self.dropout, self.output = nn.LayerNorm(width), nn.Dropout(rate), nn.Linear(width, labels)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return self.output(self.dropout(self.norm(pool(hidden, mask))))


class MeanPooled(nn.Module):
    def __init__(self, encoder: nn.Module, head: MeanHead) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, batch: Sequences) -> Tensor:
        return self.head(self.encoder(batch), batch.mask)
