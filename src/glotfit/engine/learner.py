"""The network under training with its optimizer and moving average, in one process or under DDP.

The other back ends, in `distributed/`, override the methods that know where a tensor lies.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from glotfit.config.train import ResolvedSettings
from glotfit.engine.optimizer import build_optimizer, parameter_groups
from glotfit.engine.precision import choose_products
from glotfit.engine.runtime import Runtime
from glotfit.engine.task import Task
from glotfit.errors import RunError, SettingsError
from glotfit.models import lora
from glotfit.models.packed import products

Tensors = dict[str, Tensor]


class Diverged(Exception):
    """The loss or the gradient is not finite. The weights still are."""


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters that learn, by name."""
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def check_shapes(targets: Mapping[str, Tensor], values: Tensors) -> None:
    """Refuse stored `values` whose names or shapes are not those of `targets`."""
    wanted = {name: target.shape for name, target in targets.items()}
    stored = {name: value.shape for name, value in values.items()}
    if stored != wanted:
        raise RunError("The checkpoint does not fit the model. Undo any edit to the run's config.toml.")


@torch.no_grad()
def assign(targets: Mapping[str, Tensor], values: Tensors) -> None:
    """Copy each value into the target of its name."""
    check_shapes(targets, values)
    for name, target in targets.items():
        target.copy_(values[name])


class Learner:
    """Takes optimizer steps, and gives and takes the state that a checkpoint holds."""

    # Whether a step that ran out of memory can be given up and repeated.
    can_repeat = True

    def __init__(self, task: Task, settings: ResolvedSettings, runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime
        self.predictor = task.predictor
        if runtime.device.type == "cuda":
            torch.cuda.set_device(runtime.device)

        # The head is known by its names from here on, as a back end may train a copy of the network.
        originals = trainable(self.predictor.torch_backend.network)
        if not originals:
            raise SettingsError(f"--freeze {settings.freeze} leaves nothing to train in this model.")
        head_ids = {id(parameter) for parameter in task.head()}
        head_names = {name for name, parameter in originals.items() if id(parameter) in head_ids}

        self.products = choose_products(settings, runtime, self.predictor.torch_backend.network)
        if self.products:
            products.prepare(self.predictor.torch_backend.network)
        self.network = self._place_network().train()
        self.parameters = trainable(self.network)
        groups = parameter_groups(self.network, head_names, settings)
        self.optimizer = build_optimizer(groups, settings, runtime.device)
        self.module = self._wrap_network()  # what a forward pass calls
        self.scaler = torch.amp.GradScaler("cuda", enabled=runtime.precision == "fp16")
        self.average: Tensors = {}  # the moving average of the weights, if there is one
        if settings.ema:
            self.average = {name: weight.clone() for name, weight in self._weights().items()}

    # Taking a step

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        """Encloses a forward and backward pass. Processes exchange gradients only in the last one."""
        if isinstance(self.module, DistributedDataParallel) and not last:
            return self.module.no_sync()
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of one micro-batch's share of the loss."""
        # The back ends average over the processes, and we want their sum.
        self.scaler.scale(loss * self.runtime.group.size).backward()

    def update(self, step: int, lr_factor: float, loss: Tensor) -> tuple[float, float | None]:
        """Clip and step. Returns the loss and the gradient's norm, which is None if fp16 overflowed."""
        self.scaler.unscale_(self.optimizer)
        parameters = self.parameters.values()
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        norm = self._gather(torch.nn.utils.get_total_norm(gradients))
        loss_value, norm_value = torch.stack([loss.detach(), norm.to(loss)]).tolist()  # one wait for both

        if not math.isfinite(loss_value):
            raise Diverged
        overflowed = not math.isfinite(norm_value)
        if overflowed:
            # The scaler will halve its scale. One that has fallen to 1 is no longer the cause.
            if not self.scaler.is_enabled() or self.scaler.get_scale() <= 1:
                raise Diverged
        else:
            if 0 < self.settings.clip < norm_value:
                torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.clip, norm)
            self._set_lr(lr_factor)
            self.optimizer.step()
            self._update_average(step)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss_value, None if overflowed else norm_value

    def compilations(self) -> int | None:
        """How many programs the device's compiler has built, if it has one."""
        return None

    def _set_lr(self, lr_factor: float) -> None:
        for group in self.optimizer.param_groups:
            lr = group["peak_lr"] * lr_factor
            group["lr"] = self._scalar(lr) if group.get("capturable") else lr

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        if not self.average:
            return
        # A short memory at first, or a short run would end near its starting weights.
        decay = min(self.settings.ema, (1 + step) / (10 + step))
        share_of_new = self._scalar(1 - decay)
        for name, weight in self._weights().items():
            self.average[name].lerp_(weight, share_of_new)

    # Scoring

    def snapshot(self) -> Tensors:
        """A copy of the weights to score and keep: the moving average, if there is one."""
        return self._cpu_copies(self.average or self._weights())

    @contextmanager
    def using_weights(self, weights: Tensors | None = None, to_save: bool = False) -> Iterator[None]:
        """Put the predictor in evaluation mode with `weights`, by default those of `snapshot`.

        `to_save` says that it will be saved and not run, so that it need not be on the device.
        """
        weights = weights or self.average
        training_weights = self._cpu_copies(self._weights()) if weights else {}
        try:
            if weights:
                assign(self.parameters, weights)
            self.network.eval()
            yield
        finally:
            if training_weights:
                assign(self.parameters, training_weights)
            self.network.train()

    def _cpu_copies(self, tensors: Tensors) -> Tensors:
        return {name: self._gather(tensor).to("cpu", copy=True) for name, tensor in tensors.items()}

    # Checkpoints

    def state(self) -> dict[str, Tensors]:
        """Everything that the next step depends on, by file name. Only the first process gets the tensors.

        They are whole and named as in one process, so that any back end can go on from them.
        """
        return {
            "weights": self._gather_on_first(self._weights().items()),
            "optimizer": self._gather_on_first(self._optimizer_state()),
            "average": self._gather_on_first(self.average.items()),
            "scaler": {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()},
        }

    def load(self, state: dict[str, Tensors]) -> None:
        """Go on from what `state` gave."""
        self._assign_shards(self.average, state.get("average", {}))
        self._load_weights(state["weights"], state.get("optimizer", {}))
        if self.scaler.is_enabled() and "scaler" in state:
            self.scaler.load_state_dict({key: value.item() for key, value in state["scaler"].items()})

    def restart(self, weights: Tensors) -> None:
        """Be as a new learner would be whose network has these weights."""
        self.load({"weights": weights, "average": weights if self.average else {}})
        self.scaler = torch.amp.GradScaler("cuda", enabled=self.scaler.is_enabled())

    def _gather_on_first(self, tensors: Iterable[tuple[str, Tensor]]) -> Tensors:
        gathered = {}
        for name, tensor in tensors:
            whole = self._gather(tensor)  # every process must take part
            if self.runtime.group.is_main_process:
                gathered[name] = self._until_saved(whole)
        return gathered

    def _assign_shards(self, targets: Tensors, values: Tensors) -> None:
        check_shapes(targets, values)
        for name, target in targets.items():
            target.copy_(self._shard(values[name], target))

    # What a back end may override

    def _place_network(self) -> nn.Module:
        """The network to train, on its device."""
        lora.store_frozen_weights_as(self.predictor.torch_backend.network, self.runtime.autocast_dtype)
        return self.predictor.torch_backend.network.to(self.runtime.device)

    def _wrap_network(self) -> nn.Module:
        """The network inside whatever exchanges its gradients."""
        if self.runtime.group.size == 1:
            return self.network
        # An architecture that we do not know may skip some of its weights.
        return DistributedDataParallel(
            self.network,
            broadcast_buffers=False,
            find_unused_parameters=not self.predictor.torch_backend.fast_path,
        )

    def _weights(self) -> Tensors:
        """The current weights, in the form in which this process averages them."""
        return {name: parameter.detach() for name, parameter in self.parameters.items()}

    def _gather(self, tensor: Tensor) -> Tensor:
        """All of a tensor that may be sharded. Every process must ask for the same ones."""
        return tensor

    def _shard(self, whole: Tensor, like: Tensor) -> Tensor:
        """This process's share of a stored tensor."""
        return whole.to(like.device, copy=True)  # one at a time, so that the host never holds them all

    def _until_saved(self, whole: Tensor) -> Tensor:
        """Where a gathered tensor waits for the checkpoint's writer, which fetches one at a time."""
        return whole

    def _scalar(self, value: float) -> Any:
        """A number that changes from step to step, as the device wants it."""
        return value

    def _optimizer_state(self) -> Iterator[tuple[str, Tensor]]:
        """The optimizer's moments and step counts, each named "parameter/kind"."""
        for name, parameter in self.parameters.items():
            for kind, value in self.optimizer.state.get(parameter, {}).items():
                if value is not None:
                    yield f"{name}/{kind}", torch.as_tensor(value)

    def _load_weights(self, weights: Tensors, optimizer_state: Tensors) -> None:
        self._assign_shards(self._weights(), weights)
        # torch knows a parameter by its position among those of all groups.
        in_order = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        position_of = {id(parameter): position for position, parameter in enumerate(in_order)}
        by_position: dict[int, Tensors] = {}
        for key, value in optimizer_state.items():
            name, _, kind = key.rpartition("/")
            parameter = self.parameters[name]
            is_per_weight = value.shape == parameter.shape  # unlike a step count
            own = self._shard(value, parameter) if is_per_weight else value.clone()
            by_position.setdefault(position_of[id(parameter)], {})[kind] = own
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": by_position})
