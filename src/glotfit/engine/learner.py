"""The network under training with its optimizer and moving average, in one process or under DDP.

The other back ends, in `backends/`, override the methods that know where a tensor lies.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from glotfit.config.train import TrainSettings
from glotfit.engine.optimizer import build_optimizer, parameter_groups
from glotfit.engine.runtime import Runtime
from glotfit.errors import RunError, SettingsError
from glotfit.tasks.base import Task

Tensors = dict[str, Tensor]


class Diverged(Exception):
    """The loss or the gradient is not finite. The weights still are."""


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def check_shapes(targets: Mapping[str, Tensor], values: Tensors) -> None:
    if {name: value.shape for name, value in values.items()} != {n: t.shape for n, t in targets.items()}:
        raise RunError("The checkpoint does not fit the model. Undo any edit to the run's config.toml.")


@torch.no_grad()
def assign(targets: Mapping[str, Tensor], values: Tensors) -> None:
    check_shapes(targets, values)
    for name, target in targets.items():
        target.copy_(values[name])


class Learner:
    # Whether a step that ran out of memory can be given up and repeated.
    can_repeat = True

    def __init__(self, task: Task, settings: TrainSettings, runtime: Runtime) -> None:
        self.settings, self.runtime, self.predictor = settings, runtime, task.predictor
        head = {id(parameter) for parameter in task.head()}
        head_names = {name for name, p in trainable(self.predictor.network).items() if id(p) in head}
        if not trainable(self.predictor.network):
            raise SettingsError(f"--freeze {settings.freeze} leaves nothing to train in this model.")
        self.network = self._placed().train()
        self.parameters = trainable(self.network)
        groups = parameter_groups(self.network, head_names, settings)
        self.optimizer = build_optimizer(groups, settings, runtime.device)
        self.module = self._wrapped()
        self.scaler = torch.amp.GradScaler("cuda", enabled=runtime.precision == "fp16")
        self.average = {name: t.clone() for name, t in self._live().items()} if settings.ema else {}

    def _placed(self) -> nn.Module:
        return self.predictor.network.to(self.runtime.device)

    def _wrapped(self) -> nn.Module:
        if self.runtime.group.size == 1:
            return self.network
        # An architecture that we do not know may skip some of its weights.
        return DistributedDataParallel(
            self.network, broadcast_buffers=False, find_unused_parameters=not self.predictor.fast_path
        )

    def _live(self) -> Tensors:
        """The weights, in the form in which this process averages them."""
        return {name: parameter.detach() for name, parameter in self.parameters.items()}

    def _whole(self, tensor: Tensor) -> Tensor:
        """All of a weight or a moment. Every process must ask for the same ones."""
        return tensor

    def _part(self, whole: Tensor, like: Tensor) -> Tensor:
        """This process's share of a stored tensor."""
        return whole.clone()

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Encloses a forward and backward pass. Processes exchange gradients only in the last one."""
        holds_back = isinstance(self.module, DistributedDataParallel) and not last
        return self.module.no_sync() if holds_back else nullcontext()  # type: ignore[operator]

    def backward(self, loss: Tensor) -> None:
        # The back ends average over the processes, and we want their sum.
        self.scaler.scale(loss * self.runtime.group.size).backward()

    def update(self, step: int, factor: float, loss: Tensor) -> tuple[float, float | None]:
        """Clip and step. Returns the loss and the gradient's norm, which is None if fp16 overflowed."""
        self.scaler.unscale_(self.optimizer)
        parameters = self.parameters.values()
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        value, size = torch.stack([loss.detach(), self._whole(norm).to(loss)]).tolist()
        # A scale that has fallen below 1 is no longer the cause.
        overflowed = not math.isfinite(size) and self.scaler.is_enabled() and self.scaler.get_scale() > 1
        if not math.isfinite(value) or not (math.isfinite(size) or overflowed):
            raise Diverged
        if not overflowed:
            if 0 < self.settings.clip < size:
                torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.clip, self._whole(norm))
            self._set_rates(factor)
            self.optimizer.step()
            self._update_average(step)
        self.scaler.update()
        self.optimizer.zero_grad()
        return value, None if overflowed else size

    def _number(self, value: float) -> Any:
        """A number that changes from step to step, as the device wants it."""
        return value

    def _set_rates(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            rate = group["peak_lr"] * factor
            group["lr"] = self._number(rate) if group.get("capturable") else rate

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        # A short memory at first, or a short run would end near its starting weights.
        weight = self._number(1 - min(self.settings.ema, (1 + step) / (10 + step)))
        for name, live in self._live().items() if self.average else ():
            self.average[name].lerp_(live, weight)

    def _copies(self, tensors: Tensors) -> Tensors:
        return {name: self._whole(tensor).to("cpu", copy=True) for name, tensor in tensors.items()}

    def snapshot(self) -> Tensors:
        """A copy of the weights to score and keep: the moving average, if there is one."""
        return self._copies(self.average or self._live())

    @contextmanager
    def using_weights(self, weights: Tensors | None = None, to_save: bool = False) -> Iterator[None]:
        """Put the predictor in evaluation mode with `weights`, by default those of `snapshot`."""
        weights = weights or self.average
        live = self._copies(self._live()) if weights else {}
        try:
            if weights:
                assign(self.parameters, weights)
            self.network.eval()
            yield
        finally:
            if live:
                assign(self.parameters, live)
            self.network.train()

    def _moments(self) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.parameters.items():
            for key, value in self.optimizer.state.get(parameter, {}).items():
                if value is not None:
                    yield f"{name}/{key}", torch.as_tensor(value)

    def state(self) -> dict[str, Tensors]:
        """Everything that the next step depends on, by file name. Only the first process gets the tensors.

        They are whole and named as in one process, so that any back end can go on from them.
        """
        state: dict[str, Tensors] = {"weights": {}, "optimizer": {}, "average": {}}
        parts = self._live().items(), self._moments(), self.average.items()
        for kept, tensors in zip(state.values(), parts, strict=True):
            for name, tensor in tensors:
                whole = self._whole(tensor)
                if self.runtime.group.leads:
                    kept[name] = whole.cpu()
        return state | {"scaler": {key: torch.tensor(v) for key, v in self.scaler.state_dict().items()}}

    def _take(self, targets: Tensors, values: Tensors) -> None:
        check_shapes(targets, values)
        for name, target in targets.items():
            target.copy_(self._part(values[name], target))

    def load(self, state: dict[str, Tensors]) -> None:
        self._take(self.average, state.get("average", {}))
        self._load_weights(state["weights"], state.get("optimizer", {}))
        if self.scaler.is_enabled() and "scaler" in state:
            self.scaler.load_state_dict({key: value.item() for key, value in state["scaler"].items()})

    def _load_weights(self, weights: Tensors, stored_moments: Tensors) -> None:
        self._take(self._live(), weights)
        order = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        index = {id(parameter): position for position, parameter in enumerate(order)}
        moments: dict[int, Tensors] = {}
        for key, value in stored_moments.items():
            name, _, part = key.rpartition("/")
            parameter = self.parameters[name]
            own = self._part(value, parameter) if value.shape == parameter.shape else value.clone()
            moments.setdefault(index[id(parameter)], {})[part] = own
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

    def compilations(self) -> int | None:
        """How many programs the device's compiler has built, if it has one."""
        return None
