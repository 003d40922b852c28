"""FSDP2: each process keeps a slice of every weight, gradient and moment."""

from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from glotfit.engine.distributed.replica import ReplicaLearner
from glotfit.models.packed.layers import layers_of


class FsdpLearner(ReplicaLearner):
    """Gathers one layer's weights at a time."""

    def _place_network(self) -> nn.Module:
        network = super()._place_network()
        mesh = init_device_mesh(self.runtime.device.type, (self.runtime.group.size,))
        for module in (*layers_of(network), network):
            fully_shard(module, mesh=mesh)
        return network

    def _gather(self, tensor: Tensor) -> Tensor:
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def _shard(self, whole: Tensor, like: Tensor) -> Tensor:
        assert isinstance(like, DTensor)
        # Every process has read the checkpoint, so none needs to send it.
        return distribute_tensor(whole.clone(), like.device_mesh, like.placements, src_data_rank=None)
