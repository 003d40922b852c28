"""XLA, for TPUs. A step is queued whole, and only then are its loss and norm read."""

import math

import torch
import torch_xla
from torch import Tensor, nn
from torch_xla.debug import metrics

from glotfit.engine.distributed.replica import TwinLearner
from glotfit.engine.learner import Diverged
from glotfit.errors import SettingsError


class XlaLearner(TwinLearner):
    def _placed(self) -> nn.Module:
        try:
            torch.zeros(1, device=self.runtime.device, requires_grad=True).sum().backward()
        except RuntimeError:
            raise SettingsError(
                "torch cannot train on XLA in a process that has trained on another device. Restart Python."
            ) from None
        network = super()._placed()
        first: dict[int, str] = {}
        tied = {
            name: first.setdefault(id(parameter), name)
            for name, parameter in network.named_parameters(remove_duplicate=False)
        }
        network.to(self.runtime.device)
        # Moving makes a new parameter for each name.
        for name, original in tied.items():
            owner, _, attribute = name.rpartition(".")
            setattr(network.get_submodule(owner), attribute, network.get_parameter(original))
        # With gradients that always exist, the first micro-batch of a step is the same program as the rest.
        for parameter in network.parameters():
            if parameter.requires_grad:
                parameter.grad = torch.zeros_like(parameter)
        torch_xla.sync()
        return network

    def _number(self, value: float) -> Tensor:
        """XLA merges scalars that happen to be equal, which makes a new program. It never merges vectors."""
        return torch.tensor([value, 0.0]).to(self.runtime.device)[0]

    def backward(self, loss: Tensor) -> None:
        loss.backward()
        torch_xla.sync()  # starts the program without waiting for it

    @torch.no_grad()
    def update(self, step: int, factor: float, loss: Tensor) -> tuple[float, float | None]:
        gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        sound = torch.isfinite(norm + loss)
        scale = (self.settings.clip / (norm + 1e-6)).clamp(max=1) if self.settings.clip else 1
        for gradient in gradients:
            gradient.copy_(torch.where(sound, gradient * scale, 0))
        self._set_rates(factor)
        self.optimizer.step()
        self._update_average(step)
        self.optimizer.zero_grad(set_to_none=False)
        figures = torch.stack([loss, norm])
        torch_xla.sync()
        value, size = figures.cpu().tolist()
        if not math.isfinite(value + size):
            raise Diverged
        return value, size

    def compilations(self) -> int:
        return int((metrics.metric_data("CompileTime") or [0])[0])
