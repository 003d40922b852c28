"""Choosing the learner. Each back end is imported only when it is used."""

from glotfit.config.train import ResolvedSettings, TrainSettings
from glotfit.engine.distributed.deepspeed_config import read_user_config
from glotfit.engine.learner import Learner
from glotfit.engine.runtime import Runtime
from glotfit.engine.task import Task
from glotfit.errors import SettingsError, missing_extra
from glotfit.events import Notice, Notify
from glotfit.models.kernels.needs import build_lstm_kernel
from glotfit.models.packed.layers import layers_of
from glotfit.models.padded import use_eager_attention


def check_backend(settings: TrainSettings, runtime: Runtime) -> None:
    """Refuse what cannot work, before anything is downloaded or replaced."""
    if runtime.compiles:
        reason = "does not run on XLA, whose compiler recomputes by itself"
        settings.refuse(["gradient_checkpointing"], reason)
    strategy = settings.strategy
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
        missing_extra("deepspeed", "--strategy deepspeed")
        read_user_config(settings)


def make_learner(task: Task, settings: ResolvedSettings, runtime: Runtime, notify: Notify) -> Learner:
    """The learner of this device and `--strategy`. Where a strategy has nothing to do, it says so."""
    check_backend(settings, runtime)
    if runtime.device.type == "xla":
        from glotfit.engine.distributed.xla import XlaLearner

        return XlaLearner(task, settings, runtime)

    if runtime.device.type == "mps":
        # Its fused attention has no dropout where no input needs a gradient, as in a frozen layer.
        use_eager_attention(task.predictor.torch_backend.network)
    in_cpu_bf16 = runtime.device.type == "cpu" and runtime.precision == "bf16"
    if in_cpu_bf16 and (problem := build_lstm_kernel(task.predictor.torch_backend.network)):
        notify(Notice(problem))
    if settings.strategy == "ddp":
        return Learner(task, settings, runtime)
    if reason := _why_not_sharded(task, settings, runtime):
        notify(Notice(f"Training without --strategy {settings.strategy}: {reason}."))
        return Learner(task, settings, runtime)
    if settings.strategy == "deepspeed":
        from glotfit.engine.distributed.deepspeed import DeepSpeedLearner

        return DeepSpeedLearner(task, settings, runtime, notify)
    from glotfit.engine.distributed.fsdp import FsdpLearner

    return FsdpLearner(task, settings, runtime)


def _why_not_sharded(task: Task, settings: ResolvedSettings, runtime: Runtime) -> str | None:
    if not layers_of(task.predictor.torch_backend.network):
        return "a recurrent network has no layers to shard"
    if settings.strategy == "fsdp" and runtime.group.size == 1:
        return "there is only one process (--processes)"
    return None
