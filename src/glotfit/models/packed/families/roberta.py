"""RoBERTa, XLM-R and CamemBERT: BERT's layers, positions that count on from the pad id, and no pooler."""

from typing import Any

from torch import Tensor, nn

from glotfit.models.packed.encoder import Folding
from glotfit.models.packed.families.bert import BertEncoder
from glotfit.models.sequences import Sequences


class RobertaEncoder(BertEncoder):
    folding = Folding("classifier.dense", "classifier.out_proj")

    def __init__(self, body: Any) -> None:
        super().__init__(body)
        self.pad_id = body.embeddings.padding_idx

    def positions(self, batch: Sequences) -> Tensor:
        return batch.positions(self.pad_id)

    @staticmethod
    def first_position(config: Any) -> int:
        return int(config.pad_token_id) + 1

    @staticmethod
    def stock_head(classifier: Any) -> nn.Module:
        return nn.Sequential(classifier.classifier)

    @staticmethod
    def pooler(classifier: Any) -> nn.Linear | None:
        return None
