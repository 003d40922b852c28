"""An embedding table that trains only the rows which the training data uses."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

_UNUSED = -1  # no valid index, so a token that was not foreseen fails loudly


class RowsInUse(nn.Embedding):
    """Stands in for `table` during training, and writes its rows back for evaluating and saving.

    This is exact under AdamW or SGD without weight decay on the table: a row that never gets a
    gradient never moves. The whole table stays on the CPU and is no parameter of this module.
    """

    row_of: Tensor  # [vocabulary]: each token's row in `weight`

    def __init__(self, table: nn.Embedding, ids: np.ndarray) -> None:
        used_ids = torch.from_numpy(ids.astype(np.int64))
        row_of = torch.full((table.num_embeddings,), _UNUSED)
        row_of[used_ids] = torch.arange(len(used_ids))
        padding_row = None
        if table.padding_idx is not None and row_of[table.padding_idx] != _UNUSED:
            padding_row = int(row_of[table.padding_idx])

        # On the meta device, no random weights are drawn only to be replaced.
        super().__init__(len(used_ids), table.embedding_dim, padding_row, device="meta")
        self.weight = nn.Parameter(table.weight.detach()[used_ids])
        self.register_buffer("row_of", row_of, persistent=False)
        self.used_ids = used_ids
        self.table = table.weight.detach()  # [vocabulary, width], sharing the model's memory

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.table[self.used_ids] = self.weight.detach().cpu()
        return super().train(mode)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training:
            return super().forward(self.row_of[ids])
        return self.table[ids.cpu()].to(ids.device)
