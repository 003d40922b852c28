"""Choosing the learner. Each back end is imported only when it is used."""

from glotfit.config.train import TrainSettings
from glotfit.engine.learner import Learner
from glotfit.engine.runtime import Runtime
from glotfit.errors import SettingsError, missing_extra
from glotfit.events import Notice, Notify
from glotfit.models.packed.layers import layers_of
from glotfit.tasks.base import Task


def check_backend(settings: TrainSettings, runtime: Runtime) -> None:
    """Refuse what cannot work, before anything is downloaded or replaced."""
    strategy = settings.strategy
    if runtime.compiles:
        settings.refuse(
            ["gradient_checkpointing"], "does not run on XLA, whose compiler recomputes by itself"
        )
    if strategy == "ddp":
        return
    if runtime.device.type not in ("cpu", "cuda"):
        raise SettingsError(
            f"--strategy {strategy} runs on cpu or cuda, not {runtime.device.type}. Leave it out."
        )
    if settings.optimizer == "adafactor":
        raise SettingsError(
            f"Adafactor needs whole matrices, which --strategy {strategy} divides. Use adamw or sgd, or ddp."
        )
    if runtime.precision == "fp16":
        raise SettingsError(f"--strategy {strategy} trains in bf16 or fp32. For fp16, use --strategy ddp.")
    if strategy == "deepspeed":
        from glotfit.engine.distributed.deepspeed_config import read_own

        missing_extra("deepspeed", "--strategy deepspeed")
        read_own(settings)


def make_learner(task: Task, settings: TrainSettings, runtime: Runtime, notify: Notify) -> Learner:
    check_backend(settings, runtime)
    if runtime.device.type == "xla":
        from glotfit.engine.distributed.xla import XlaLearner

        return XlaLearner(task, settings, runtime)
    if settings.strategy == "ddp":
        return Learner(task, settings, runtime)
    if not layers_of(task.predictor.network):
        reason = "a recurrent network has no layers to shard"
    elif settings.strategy == "deepspeed":
        from glotfit.engine.distributed.deepspeed import DeepSpeedLearner

        return DeepSpeedLearner(task, settings, runtime, notify)
    elif runtime.group.size == 1:
        reason = "there is only one process (--processes)"
    else:
        from glotfit.engine.distributed.fsdp import FsdpLearner

        return FsdpLearner(task, settings, runtime)
    notify(Notice(f"Training without --strategy {settings.strategy}: {reason}."))
    return Learner(task, settings, runtime)
