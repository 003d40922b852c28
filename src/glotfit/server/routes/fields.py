"""Fields that several protocols' requests have."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field, WrapValidator

# A text alone in a list, or a pair of texts.
OneOrTwo = Annotated[list[str], Field(min_length=1, max_length=2)]
Language = Annotated[str, Field(max_length=40)]


class ForModel(BaseModel):
    """What every request may say. A route's parameter `model` is the same in the URL, as `?model=NAME`."""

    model: str | None = Field(None, description="Which of several models is to answer: its folder's name.")


def described_as(expected: str) -> WrapValidator:
    """For a union: one message that says what is expected, in place of one for each of its members."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(f"it must be {expected}") from None

    return WrapValidator(validate)


Texts = Annotated[str | list[str], described_as("a text or a list of texts")]


def as_list(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts
