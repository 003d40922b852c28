"""What the sharded back ends and XLA share: they train a copy of the predictor's network."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from glotfit.engine.learner import Learner, Tensors, assign, trainable
from glotfit.models.packed.rows_in_use import RowsInUse


class ReplicaLearner(Learner):
    """The predictor stays whole and ordinary on the CPU, and visits the device only to be scored."""

    can_repeat = False  # the other processes would wait in the middle of a pass

    def _place_network(self) -> nn.Module:
        network = self.predictor.torch_backend.network
        tables = [module.table for module in network.modules() if isinstance(module, RowsInUse)]
        # A whole embedding table is large and is not trained, so the copy shares it.
        return copy.deepcopy(network, memo={id(table): table for table in tables})

    def _wrap_network(self) -> nn.Module:
        return self.network

    def _until_saved(self, whole: Tensor) -> Tensor:
        return whole.cpu()  # the device may have room for its shards alone

    @contextmanager
    def using_weights(self, weights: Tensors | None = None, to_save: bool = False) -> Iterator[None]:
        network = self.predictor.torch_backend.network
        assign(trainable(network), weights or self.snapshot())
        try:
            network.eval().to("cpu" if to_save else self.runtime.layout.device)
            yield
        finally:
            network.cpu()
