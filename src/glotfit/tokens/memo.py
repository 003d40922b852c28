"""Remembering token ids, for rows that are scored again and again."""

import hashlib
import pickle
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# About 15 million tokens. What comes after them is tokenized each time, so that memory stays flat.
MOST_BYTES = 64 << 20


class TokenMemo:
    """The results of `remembered` functions, for one tokenizer that does not change meanwhile."""

    def __init__(self) -> None:
        self._results: dict[bytes, bytes] = {}  # pickled: they are small, and no caller can change them
        self._bytes = 0

    def serving(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """`function`, which then tokenizes nothing that it has tokenized in an earlier call."""

        def call() -> Result:
            token = _in_use.set(self)
            try:
                return function()
            finally:
                _in_use.reset(token)

        return call

    def get(self, call: object, compute: Callable[[], Result]) -> Result:
        """The result that is remembered for `call`, or else `compute()`."""
        key = hashlib.sha256(pickle.dumps(call)).digest()
        if key in self._results:
            return pickle.loads(self._results[key])
        result = compute()
        if self._bytes < MOST_BYTES:
            self._results[key] = pickle.dumps(result)
            self._bytes += len(self._results[key])
        return result


_in_use: ContextVar[TokenMemo | None] = ContextVar("token_memo", default=None)


def remembered(
    function: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Result]:
    """Decorate a function of a tokenizer and texts, so that it asks the memo that is in use."""

    @wraps(function)
    def call(tokenizer: Any, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        memo = _in_use.get()
        if memo is None:
            return function(tokenizer, *arguments, **options)
        key = function.__name__, id(tokenizer), arguments, options
        return memo.get(key, lambda: function(tokenizer, *arguments, **options))

    return call
