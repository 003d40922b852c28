"""The options of `blend`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat, StrictStr

from glotfit.config.base import GivenData, as_strings
from glotfit.config.train import DeviceOptions

EQUAL = "equal"


def _listed(value: Any) -> list[str]:
    """From "2,1", a repeated flag or a list. One number stands for every member."""
    weights = [part for item in as_strings(value) for part in item.split(",")]
    return ["1"] if weights == [EQUAL] else weights


class BlendOptions(DeviceOptions):
    """Data is read as the first member read its own."""

    unused = frozenset({"processes"})

    out: StrictStr | None = Field(None, description="the blend's run folder")
    overwrite: bool = Field(False, description="replace the run that is in the folder")
    weights: Annotated[list[PositiveFloat], BeforeValidator(_listed)] = Field(
        [], description="equal, or a number for each run, as in 2,1; by default fitted to the validation rows"
    )
    valid: GivenData = Field([], description="labelled validation data, or none; by default the members'")
    test: GivenData = Field([], description="labelled test data, or none; by default the members'")
