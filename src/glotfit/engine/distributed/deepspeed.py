"""DeepSpeed ZeRO 1 to 3, around glotfit's own optimizer, schedule and checkpoints."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from glotfit.config.train import TrainSettings
from glotfit.engine.distributed.deepspeed_config import OURS, full_config, read_own
from glotfit.engine.distributed.replica import TwinLearner
from glotfit.engine.learner import Diverged, Tensors, check_shapes, trainable
from glotfit.engine.runtime import Runtime
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify
from glotfit.tasks.base import Task


class DeepSpeedLearner(TwinLearner):
    def __init__(self, task: Task, settings: TrainSettings, runtime: Runtime, notify: Notify) -> None:
        own = read_own(settings)
        if replaced := [key for key in OURS if key in own]:
            notify(
                Notice(f"glotfit's own settings replace these of the DeepSpeed file: {', '.join(replaced)}.")
            )
        notify(
            Notice(f"Starting DeepSpeed ZeRO {own['zero_optimization']['stage']}. Its first use compiles.")
        )
        self._config = full_config(own, settings, runtime.precision)
        self._gradient_sum = torch.zeros((), device=runtime.device)
        super().__init__(task, settings, runtime)

    def _wrapped(self) -> nn.Module:
        os.environ["DS_ACCELERATOR"] = self.runtime.device.type
        # It builds its extensions with the ninja that lies beside this Python.
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        with redirect_stdout(sys.stderr):
            import deepspeed

            self._access, self._gathered = deepspeed.utils, deepspeed.zero.GatheredParameters
            try:
                self.engine = deepspeed.initialize(
                    model=self.network.to(self.runtime.device), optimizer=self.optimizer, config=self._config
                )[0]
            except (AssertionError, ValueError) as error:
                if not self.settings.deepspeed_config:
                    raise
                raise SettingsError(f"DeepSpeed refuses {self.settings.deepspeed_config}: {error}") from None
        self._make_moments()
        # DeepSpeed tells the norm only after its step, too late to keep a NaN out of the weights.
        for parameter in self.parameters.values():
            parameter.register_hook(self._note_gradient)
        return self.engine

    def _make_moments(self) -> None:
        """torch makes them in the first step, which is too late to load them or for DeepSpeed to find all."""
        zero, is_third = self.engine.optimizer, self.engine.zero_optimization_stage() == 3
        is_adam = self.settings.optimizer == "adamw"
        names = ["exp_avg", "exp_avg_sq"] if is_adam else ["momentum_buffer"] * (self.settings.momentum > 0)
        for flat in zero.fp32_partitioned_groups_flat if is_third else zero.single_partition_of_fp32_groups:
            count = {"step": flat.new_zeros(())} if is_adam else {}
            self.optimizer.state[flat] = count | {name: torch.zeros_like(flat) for name in names}
        if not is_third:
            zero._lazy_init_hp_params_optimizer_state()

    def _note_gradient(self, gradient: Tensor) -> None:
        self._gradient_sum += gradient.sum()

    def _live(self) -> Tensors:
        return {
            name: self._access.safe_get_full_fp32_param(parameter).detach().cpu()
            for name, parameter in self.parameters.items()
        }

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        self.engine.set_gradient_accumulation_boundary(last)
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        self.engine.backward(loss * self.runtime.group.size)

    def update(self, step: int, factor: float, loss: Tensor) -> tuple[float, float | None]:
        value = loss.item()
        if not math.isfinite(value + self.runtime.group.sum(self._gradient_sum).item()):
            raise Diverged
        self._gradient_sum.zero_()
        self._set_rates(factor)
        self.engine.step()
        self._update_average(step)
        return value, float(self.engine.get_global_grad_norm())

    def _moments(self) -> Iterator[tuple[str, Tensor]]:
        # The optimizer sees flat partitions, which all have the same kinds of state and the same count.
        for key, sample in next(iter(self.optimizer.state.values()), {}).items():
            for name, parameter in self.parameters.items():
                if sample.ndim:
                    yield f"{name}/{key}", self._access.safe_get_full_optimizer_state(parameter, key)
                else:
                    yield f"{name}/{key}", sample.clone()

    def _load_weights(self, weights: Tensors, stored_moments: Tensors) -> None:
        check_shapes(trainable(self.predictor.network), weights)
        for name, parameter in self.parameters.items():
            self._access.safe_set_full_fp32_param(parameter, weights[name].to(self.runtime.device))
        for key, value in stored_moments.items():
            name, _, part = key.rpartition("/")
            if value.ndim:
                self._access.safe_set_full_optimizer_state(self.parameters[name], value, part)
            else:
                for state in self.optimizer.state.values():
                    state[part].copy_(value)
        # The forward pass has weights of its own, which DeepSpeed refreshes only in a step.
        with torch.no_grad(), self._gathered(list(self.parameters.values()), modifier_rank=0):
            for name, parameter in self.parameters.items():
                parameter.copy_(weights[name])
