"""An embedding table that trains only the rows which the training data uses."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn


class RowsInUse(nn.Embedding):
    """Stands in for `table` during training, and writes its rows back for evaluating and saving.

    This is exact under AdamW or SGD without weight decay on the table: a row that never gets a
    gradient never moves. The whole table stays on the CPU and is no parameter of this module.
    """

    row_of: Tensor

    def __init__(self, table: nn.Embedding, ids: np.ndarray) -> None:
        used = torch.from_numpy(ids.astype(np.int64))
        row_of = torch.full((table.num_embeddings,), -1)  # an unforeseen token fails loudly
        row_of[used] = torch.arange(len(used))
        padding = -1 if table.padding_idx is None else int(row_of[table.padding_idx])
        super().__init__(
            len(used),
            table.embedding_dim,
            padding if padding >= 0 else None,
            _weight=table.weight.detach()[used],
        )
        self.register_buffer("row_of", row_of, persistent=False)
        self._used, self.table = used, table.weight.detach()

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.table[self._used] = self.weight.detach().cpu()
        return super().train(mode)

    def forward(self, ids: Tensor) -> Tensor:
        if self.training:
            return super().forward(self.row_of[ids])
        return self.table[ids.cpu()].to(ids.device)
