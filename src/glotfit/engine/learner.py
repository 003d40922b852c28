"""The network under training with its optimizer and moving average, in one process or under DDP."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from glotfit.config.train import TrainSettings
from glotfit.engine.optimizer import build_optimizer, parameter_groups
from glotfit.engine.runtime import Runtime
from glotfit.errors import RunError, SettingsError
from glotfit.task import Task

Tensors = dict[str, Tensor]


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


@torch.no_grad()
def assign(targets: dict[str, Any], values: Tensors) -> None:
    if {name: value.shape for name, value in values.items()} != {n: t.shape for n, t in targets.items()}:
        raise RunError("The checkpoint does not fit the model. Undo any edit to the run's config.toml.")
    for name, target in targets.items():
        target.copy_(values[name])


class Learner:
    def __init__(self, task: Task, settings: TrainSettings, runtime: Runtime) -> None:
        self.settings, self.runtime = settings, runtime
        head = {id(parameter) for parameter in task.head()}
        head_names = {name for name, p in task.predictor.network.named_parameters() if id(p) in head}
        self.network = task.predictor.network.to(runtime.device).train()
        self.parameters = trainable(self.network)
        if not self.parameters:
            raise SettingsError(f"--freeze {settings.freeze} leaves nothing to train in this model.")
        self.module: nn.Module = self.network
        if runtime.group.size > 1:
            # An architecture that we do not know may skip some of its weights.
            self.module = DistributedDataParallel(
                self.network, broadcast_buffers=False, find_unused_parameters=not task.predictor.fast_path
            )
        groups = parameter_groups(self.network, head_names, settings)
        self.optimizer = build_optimizer(groups, settings, fused=runtime.device.type in ("cpu", "cuda"))
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.average = (
            {name: p.detach().clone() for name, p in self.parameters.items()} if settings.ema else {}
        )

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Encloses a forward and backward pass. Processes exchange gradients only in the last one."""
        holds_back = isinstance(self.module, DistributedDataParallel) and not last
        return self.module.no_sync() if holds_back else nullcontext()  # type: ignore[operator]

    def backward(self, loss: Tensor) -> None:
        # DDP averages over the processes, and we want their sum.
        self.scaler.scale(loss * self.runtime.group.size).backward()

    def update(self, step: int, factor: float) -> float | None:
        """Clip and step, unless the gradient is not finite. Returns its norm, or None if fp16 overflowed."""
        self.scaler.unscale_(self.optimizer)
        parameters = self.parameters.values()
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        size = norm.item()
        if math.isfinite(size):
            if 0 < self.settings.clip < size:
                torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.clip, norm)
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor
            self.optimizer.step()
            self._update_average(step)
        # A scale that has fallen below 1 is no longer the cause.
        overflowed = not math.isfinite(size) and self.scaler.is_enabled() and self.scaler.get_scale() > 1
        self.scaler.update()
        self.optimizer.zero_grad()
        return None if overflowed else size

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        # A short memory at first, or a short run would end near its starting weights.
        decay = min(self.settings.ema, (1 + step) / (10 + step))
        for name, average in self.average.items():
            average.lerp_(self.parameters[name], 1 - decay)

    def snapshot(self) -> Tensors:
        """A copy of the weights to score and keep: the moving average, if there is one."""
        return {
            name: t.detach().to("cpu", copy=True) for name, t in (self.average or self.parameters).items()
        }

    @contextmanager
    def showing(self, weights: Tensors | None = None) -> Iterator[None]:
        """Put the predictor in evaluation mode with `weights`, by default those of `snapshot`."""
        weights = weights or self.average
        live = (
            {name: p.detach().to("cpu", copy=True) for name, p in self.parameters.items()} if weights else {}
        )
        try:
            if weights:
                assign(self.parameters, weights)
            self.network.eval()
            yield
        finally:
            if live:
                assign(self.parameters, live)
            self.network.train()

    def state(self) -> dict[str, Tensors]:
        """Everything that the next step depends on, by file name."""
        moments = {
            f"{name}/{key}": torch.as_tensor(value)
            for name, parameter in self.parameters.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        scaler = {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()}
        weights = {name: parameter.detach() for name, parameter in self.parameters.items()}
        return {"weights": weights, "optimizer": moments, "average": self.average, "scaler": scaler}

    def load(self, state: dict[str, Tensors]) -> None:
        assign(self.parameters, state["weights"])
        assign(self.average, state.get("average", {}))
        order = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        index = {id(parameter): position for position, parameter in enumerate(order)}
        moments: dict[int, Tensors] = {}
        for key, value in state.get("optimizer", {}).items():
            name, _, part = key.rpartition("/")
            moments.setdefault(index[id(self.parameters[name])], {})[part] = value.clone()
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
        if self.scaler.is_enabled() and "scaler" in state:
            self.scaler.load_state_dict({key: value.item() for key, value in state["scaler"].items()})
