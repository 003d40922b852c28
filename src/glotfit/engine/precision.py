"""The precision that a run trains in. The rules are fixed, so a resumed run multiplies as it did before.

int8 applies to the products of a training step alone. All else, scoring included, runs in the floats that
`auto` gives on that CPU.
"""

from torch import nn

from glotfit.config.train import DeviceOptions, TrainSettings
from glotfit.engine import hardware
from glotfit.engine.distributed.group import Group
from glotfit.engine.runtime import Runtime
from glotfit.errors import SettingsError
from glotfit.models.packed import products
from glotfit.models.quantized import has_onednn


def training_runtime(settings: DeviceOptions, group: Group) -> Runtime:
    """Its precision is that of the floats, also for a run in int8."""
    runtime = Runtime(settings, group)  # this refuses int8 on any device but a CPU
    if runtime.precision != "int8":
        return runtime
    return Runtime(settings.model_copy(update={"precision": "auto"}), group)


def new_run_precision(
    settings: TrainSettings, runtime: Runtime, network: nn.Module, allows_int8: bool
) -> str:
    """What the setting comes to. `allows_int8` says that the task learns as well in int8 as in floats."""
    if settings.precision == "int8":
        _require_packed_layers(network)
    if settings.precision != "auto":
        return settings.precision
    is_faster = runtime.device.type == "cpu" and hardware.has_int8() and _gains_from_onednn(network)
    return "int8" if allows_int8 and is_faster else runtime.precision


def resumed_precision(stored: str, device: str) -> str:
    """The setting for a run that left the choice to glotfit. `device` is the setting too.

    A run keeps its precision on any CPU, except bf16, which is very slow where it is emulated.
    """
    if stored in ("int8", "fp32") and hardware.choose_device(device).type == "cpu":
        return stored
    return "auto"


def choose_products(settings: TrainSettings, runtime: Runtime, network: nn.Module) -> products.Products:
    """How the packed layers multiply in a training step."""
    if settings.precision == "int8":
        _require_packed_layers(network)
        return "int8"
    in_cpu_fp32 = runtime.device.type == "cpu" and runtime.precision == "fp32"
    if in_cpu_fp32 and hardware.is_amd_with_avx512() and _gains_from_onednn(network):
        return "onednn"
    return None


def _require_packed_layers(network: nn.Module) -> None:
    if not products.width_of(network):
        raise SettingsError(
            "--precision int8 trains only a transformer on the fast path: not an LSTM, a static model, or "
            "one on the plain path.\nUse --precision auto."
        )


def _gains_from_onednn(network: nn.Module) -> bool:
    return has_onednn() and products.width_of(network) >= products.LEAST_WIDTH
