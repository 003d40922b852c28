"""XLA, for TPUs. A step is queued whole, and only then are its loss and norm read."""

import math

import torch
import torch_xla
from torch import Tensor, nn
from torch_xla.debug import metrics

from glotfit.engine.distributed.replica import ReplicaLearner
from glotfit.engine.learner import Diverged
from glotfit.errors import SettingsError


class XlaLearner(ReplicaLearner):
    """Keeps every step the same program: no branch on a value, and no number that is compiled in."""

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        torch_xla.sync()  # starts the program without waiting for it

    @torch.no_grad()
    def update(self, step: int, lr_factor: float, loss: Tensor) -> tuple[float, float | None]:
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        clip_factor: Tensor | int = 1
        if self.settings.clip:
            clip_factor = (self.settings.clip / (norm + 1e-6)).clamp(max=1)
        # The step runs before we learn that it diverged, so a gradient of 0 must keep the weights finite.
        is_finite = torch.isfinite(norm + loss)
        for gradient in gradients:
            gradient.copy_(torch.where(is_finite, gradient * clip_factor, 0))
        self._set_lr(lr_factor)
        self.optimizer.step()
        self._update_average(step)
        self.optimizer.zero_grad(set_to_none=False)

        loss_and_norm = torch.stack([loss, norm])
        torch_xla.sync()
        loss_value, norm_value = loss_and_norm.cpu().tolist()
        if not math.isfinite(loss_value) or not math.isfinite(norm_value):
            raise Diverged
        return loss_value, norm_value

    def compilations(self) -> int:
        compile_times = metrics.metric_data("CompileTime")  # its count, their sum, and the latest ones
        return int(compile_times[0]) if compile_times else 0

    def _place_network(self) -> nn.Module:
        _check_autograd(self.runtime.device)
        network = super()._place_network()
        _move_with_ties(network, self.runtime.device)
        # With gradients that always exist, the first micro-batch of a step is the same program as the rest.
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        torch_xla.sync()
        return network

    def _scalar(self, value: float) -> Tensor:
        """XLA merges scalars that happen to be equal, which makes a new program. It never merges vectors."""
        return torch.tensor([value, 0.0]).to(self.runtime.device)[0]


def _check_autograd(device: torch.device) -> None:
    try:
        torch.zeros(1, device=device, requires_grad=True).sum().backward()
    except RuntimeError:
        raise SettingsError(
            "torch cannot train on XLA in a process that has trained on another device. Restart Python."
        ) from None


def _move_with_ties(network: nn.Module, device: torch.device) -> None:
    """Moving to XLA makes a new parameter for each name, so those that were one are tied again."""
    first_names: dict[int, str] = {}
    tied_to = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        tied_to[name] = first_names.setdefault(id(parameter), name)
    network.to(device)
    for name, first_name in tied_to.items():
        owner, _, attribute = name.rpartition(".")
        setattr(network.get_submodule(owner), attribute, network.get_parameter(first_name))
