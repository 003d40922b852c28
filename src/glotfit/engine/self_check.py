"""The fast path proves itself on a device before it is trusted there. On a CPU, the tests have done that."""

from dataclasses import replace

from torch import nn

from glotfit.engine import hardware
from glotfit.engine.memory import is_out_of_memory
from glotfit.engine.runtime import Runtime
from glotfit.errors import first_line
from glotfit.events import Notice, Notify
from glotfit.models.comparison import Differs, FastPathCheck
from glotfit.models.loading.pretrained import quiet_libraries
from glotfit.models.packed.layers import Layer
from glotfit.models.sequences import BatchLayout
from glotfit.predictor import Predictor
from glotfit.progress import phase

TESTED_DEVICES = ("cpu",)


def prove_fast_path(predictor: Predictor, runtime: Runtime, notify: Notify, learns: bool) -> str | None:
    """Give the runtime the quickest layout with which the fast path is right, in every process.

    If there is none, returns what is wrong. The caller must then open the model on the plain path.
    """
    if runtime.device.type in TESTED_DEVICES or not _is_packed(predictor.torch_backend.network):
        return None
    with phase("Checking the fast path"), quiet_libraries():
        comparison = FastPathCheck(
            predictor.torch_backend.model, predictor.longest, runtime.device, runtime.autocast, learns
        )
        faults: list[str] = []
        for layout in layouts_to_try(runtime):
            if fault := _fault(comparison, layout, runtime):
                faults.append(fault)
                continue
            runtime.use_layout(layout)
            if faults:
                message = (
                    f"Padding the rows for attention, as the flash kernel failed its check: {faults[0]}."
                )
                notify(Notice(message, warning=True))
            return None
    return faults[-1]


def layouts_to_try(runtime: Runtime) -> list[BatchLayout]:
    """The quickest first. Every process gets the same ones, even where their GPUs differ."""
    padded = BatchLayout(runtime.device, rounds_shapes=runtime.device.type == "mps")
    has_flash = runtime.precision != "fp32" and hardware.has_flash_attention(runtime.device)
    if all(runtime.group.gather(has_flash)):
        return [replace(padded, variable_length=True), padded]
    return [padded]


def fallback_notice(fault: str, runtime: Runtime) -> Notice:
    """What to say on taking the plain path."""
    reason = f"the fast path failed its check on {runtime.device}: {fault}"
    return Notice(f"Using the plain padded forward pass, as {reason}.", warning=True)


def _is_packed(network: nn.Module) -> bool:
    """Off a CPU, a recurrent network has only one path."""
    return any(isinstance(module, Layer) for module in network.modules())


def _fault(comparison: FastPathCheck, layout: BatchLayout, runtime: Runtime) -> str | None:
    """What is wrong with the fast path in any of the processes."""
    fault = None
    try:
        comparison.check(layout)
    except Differs as error:
        fault = str(error)
    except Exception as error:  # a kernel can fail in any way
        if is_out_of_memory(error):
            raise
        fault = f"{type(error).__name__}: {first_line(error).rstrip('.')}"
    return next(filter(None, runtime.group.gather(fault)), None)
