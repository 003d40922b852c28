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

from glotfit.config.train import ResolvedSettings
from glotfit.engine.distributed.deepspeed_config import REPLACED_KEYS, full_config, read_user_config
from glotfit.engine.distributed.replica import ReplicaLearner
from glotfit.engine.learner import Diverged, Tensors, check_shapes, trainable
from glotfit.engine.runtime import Runtime
from glotfit.engine.task import Task
from glotfit.errors import SettingsError
from glotfit.events import Notice, Notify


class DeepSpeedLearner(ReplicaLearner):
    """DeepSpeed shards the optimizer's state, and clips and steps."""

    def __init__(self, task: Task, settings: ResolvedSettings, runtime: Runtime, notify: Notify) -> None:
        user_config = read_user_config(settings)
        if replaced := ", ".join(key for key in REPLACED_KEYS if key in user_config):
            notify(Notice(f"glotfit's own settings replace these of the DeepSpeed file: {replaced}."))
        stage = user_config["zero_optimization"]["stage"]
        notify(Notice(f"Starting DeepSpeed ZeRO {stage}. Its first use compiles."))
        self._config = full_config(user_config, settings, runtime.precision)
        self._gradient_sum = torch.zeros((), device=runtime.device)  # finite only if every gradient is
        super().__init__(task, settings, runtime)

    def accumulating(self, last: bool) -> AbstractContextManager[Any]:
        self.engine.set_gradient_accumulation_boundary(last)
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        self.engine.backward(loss * self.runtime.group.size)

    def update(self, step: int, lr_factor: float, loss: Tensor) -> tuple[float, float | None]:
        loss_value = loss.item()
        gradient_sum = self.runtime.group.sum(self._gradient_sum).item()
        if not math.isfinite(loss_value) or not math.isfinite(gradient_sum):
            raise Diverged
        self._gradient_sum.zero_()
        self._set_lr(lr_factor)
        self.engine.step()
        self._update_average(step)
        return loss_value, float(self.engine.get_global_grad_norm())

    def restart(self, weights: Tensors) -> None:
        super().restart(weights)
        # Its optimizer's state is only ever overwritten, and never made anew.
        for state in self.optimizer.state.values():
            for value in state.values():
                value.zero_()

    def _wrap_network(self) -> nn.Module:
        # DeepSpeed reads these when it is imported. It builds its extensions with the ninja beside Python.
        os.environ["DS_ACCELERATOR"] = self.runtime.device.type
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        with redirect_stdout(sys.stderr):
            import deepspeed

            self._deepspeed = deepspeed
            try:
                self.engine, *_ = deepspeed.initialize(
                    model=self.network.to(self.runtime.device), optimizer=self.optimizer, config=self._config
                )
            except (AssertionError, ValueError) as error:
                if not self.settings.deepspeed_config:
                    raise
                raise SettingsError(f"DeepSpeed refuses {self.settings.deepspeed_config}: {error}") from None
        self._create_optimizer_state()
        # DeepSpeed tells the norm only after its step, too late to keep a NaN out of the weights.
        for parameter in self.parameters.values():
            parameter.register_hook(self._note_gradient)
        return self.engine

    def _create_optimizer_state(self) -> None:
        """torch makes it in the first step, which is too late to load it or for DeepSpeed to find all."""
        zero = self.engine.optimizer
        is_stage_3 = self.engine.zero_optimization_stage() == 3
        partitions = zero.fp32_partitioned_groups_flat if is_stage_3 else zero.single_partition_of_fp32_groups
        for partition in partitions:
            state = {}
            if self.settings.optimizer == "adamw":
                state["step"] = partition.new_zeros(())
                state["exp_avg"] = torch.zeros_like(partition)
                state["exp_avg_sq"] = torch.zeros_like(partition)
            elif self.settings.momentum > 0:
                state["momentum_buffer"] = torch.zeros_like(partition)
            self.optimizer.state[partition] = state
        if not is_stage_3:
            # Nothing public links that state to the parameters. The test of resuming fails if this moves.
            zero._lazy_init_hp_params_optimizer_state()

    def _note_gradient(self, gradient: Tensor) -> None:
        self._gradient_sum += gradient.sum()

    def _weights(self) -> Tensors:
        full_weight = self._deepspeed.utils.safe_get_full_fp32_param
        return {name: full_weight(parameter).detach().cpu() for name, parameter in self.parameters.items()}

    def _optimizer_state(self) -> Iterator[tuple[str, Tensor]]:
        full_state = self._deepspeed.utils.safe_get_full_optimizer_state
        # The optimizer sees flat partitions, which all have the same kinds of state and the same step count.
        state_of_a_partition: Tensors = next(iter(self.optimizer.state.values()), {})
        for kind, value in state_of_a_partition.items():
            is_step_count = value.ndim == 0
            for name, parameter in self.parameters.items():
                yield f"{name}/{kind}", value.clone() if is_step_count else full_state(parameter, kind)

    def _load_weights(self, weights: Tensors, optimizer_state: Tensors) -> None:
        utils = self._deepspeed.utils
        set_weight, set_state = utils.safe_set_full_fp32_param, utils.safe_set_full_optimizer_state
        if self.engine.zero_optimization_stage() == 3:
            # There, those two fail for a parameter whose size is no multiple of the number of processes.
            set_weight, set_state = utils.safe_set_local_fp32_param, utils.safe_set_local_optimizer_state

        check_shapes(trainable(self.predictor.torch_backend.network), weights)
        for name, parameter in self.parameters.items():
            set_weight(parameter, self._own_share(weights[name]).to(self.runtime.device))

        for key, value in optimizer_state.items():
            name, _, kind = key.rpartition("/")
            is_step_count = value.ndim == 0
            if is_step_count:
                for state in self.optimizer.state.values():
                    state[kind].copy_(value)
            else:
                set_state(self.parameters[name], self._own_share(value), kind)

        # The forward pass has weights of its own, which DeepSpeed refreshes only in a step.
        gathered = self._deepspeed.zero.GatheredParameters(list(self.parameters.values()), modifier_rank=0)
        with torch.no_grad(), gathered:
            for name, parameter in self.parameters.items():
                parameter.copy_(weights[name])

    def _own_share(self, value: Tensor) -> Tensor:
        """What this process loads of a tensor. ZeRO 3 gives each an equal slice, and pads the last ones."""
        if self.engine.zero_optimization_stage() < 3:
            return value
        group = self.runtime.group
        padded = nn.functional.pad(value.flatten(), (0, -value.numel() % group.size))
        return padded.view(group.size, -1)[group.rank]
