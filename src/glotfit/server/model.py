"""A model as the server sees it, and the questions that it can be asked."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from glotfit.config.commands import PredictOptions
from glotfit.data import Row
from glotfit.models.backends import Executor, Item, Result
from glotfit.models.trimmed import why_unreadable
from glotfit.predictor import (
    Direction,
    LabelPredictor,
    LanguageModel,
    Predictor,
    TextPredictor,
    TranslationPredictor,
)
from glotfit.progress import pause
from glotfit.runs.records import ModelInfo
from glotfit.tokens import bare_ids, call_tokenizer, fast_tokenizer, special_tokens_around

# A request is short up to so many characters: for an encoder, and for a model that goes token by token.
_SHORT_FOR_ONE_PASS = 512
_SHORT_FOR_GENERATING = 256
_EXPLAINING_COST = 2  # about so many predictions
# An engine other than torch cannot pause within a batch, so long work gets this many times smaller ones.
_SMALLER_BATCHES = 4
# Options that a regression would refuse.
_FOR_PROBABILITIES = frozenset({"top_k", "min_probability"})


@dataclass(frozen=True)
class Question:
    """What is wanted of each row. Only requests with equal questions share a batch."""

    output: Literal["columns", "raw_outputs"] = "columns"
    # These replace the server's own options of the same name.
    prompt_name: str | None = None
    top_k: int | None = None
    explain: bool = False  # it counts only for a model that `explains`


@dataclass(frozen=True, eq=False)
class ServedModel:
    name: str
    predictor: Predictor
    info: ModelInfo
    options: PredictOptions
    running: Callable[[], AbstractContextManager[Executor]]  # encloses each batch
    engine: str
    precision: str
    batch_tokens: int  # the most that are taken from the queue at once

    @property
    def own_options(self) -> frozenset[str]:
        """The server's options are for all its models. These are the ones that this one has a use for."""
        is_regression = isinstance(self.predictor, LabelPredictor) and self.predictor.label_names is None
        return self.predictor.own_options - (_FOR_PROBABILITIES if is_regression else set())

    @property
    def explains(self) -> bool:
        return self.options.explain and "explain" in self.own_options

    @property
    def goes_token_by_token(self) -> bool:
        return isinstance(self.predictor, TextPredictor | LanguageModel)

    @property
    def max_length(self) -> int | None:
        """The most tokens that it reads of a text at once."""
        return getattr(self.predictor, "max_length", None)

    @property
    def directions(self) -> Sequence[Direction]:
        """The language pairs that it is known to write in."""
        if isinstance(self.predictor, TranslationPredictor):
            return self.predictor.known_directions
        return self.predictor.directions if isinstance(self.predictor, TextPredictor) else ()

    @property
    def short_characters(self) -> int:
        """The size of a request that is answered so soon that it need not give way to others."""
        if self.goes_token_by_token:
            return _SHORT_FOR_GENERATING
        characters = max(_SHORT_FOR_ONE_PASS, self.batch_tokens // 4)
        return characters // _EXPLAINING_COST if self.explains else characters

    def mark_unreadable(self, rows: list[Row]) -> None:
        """Give a `problem` to each row in a script that a trimmed model has lost. It then gets no answer."""
        for row in rows:
            row.problem = row.problem or why_unreadable(row, self.info)

    def token_counts(self, question: Question, rows: list[Row]) -> tuple[list[int], list[bool]]:
        """What each row costs, and whether it is cut. This raises for a row that cannot be read."""
        return self.predictor.token_counts(rows, self._options(question))

    def answer(self, question: Question, rows: list[Row], is_short: bool = True) -> Sequence[Any]:
        """One result for each row: a dict of `predict`'s columns, or an array of a number for each label."""
        options = self._options(question)
        with self._sliced_executor(is_short) as executor:
            if question.output == "columns":
                return [columns for _, columns in self.predictor.predict(rows, executor, options, _ignore)]
            assert isinstance(self.predictor, LabelPredictor)  # only its routes ask the other question
            return list(self.predictor.raw_outputs(rows, executor, options))

    @contextmanager
    def _sliced_executor(self, is_short: bool) -> Iterator[Executor]:
        """All work can pause between batches. Long work must be able to pause more often."""
        with self.running() as executor:
            if is_short:
                yield _PausingExecutor(executor)
            elif self.engine == "torch":
                with _pausing_in_networks():
                    yield _PausingExecutor(executor)
            else:
                yield _PausingExecutor(executor, _SMALLER_BATCHES)

    def _options(self, question: Question) -> PredictOptions:
        asked = {"prompt_name": question.prompt_name, "top_k": question.top_k}
        update: dict[str, Any] = dict.fromkeys(_FOR_PROBABILITIES - self.own_options)
        update |= {name: value for name, value in asked.items() if value}
        update["explain"] = question.explain and self.explains
        return self.options.model_copy(update=update)


def tokenizer_of(predictor: Predictor) -> Any:
    """None unless it has one that says where its tokens are in a text."""
    tokenizer = getattr(predictor, "tokenizer", None)
    if tokenizer is None:
        tokenizer = getattr(predictor.backend, "tokenizer", None)  # as for a tagger
    return None if fast_tokenizer(tokenizer) is None else tokenizer


def special_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Those that it puts before a text, and those after it."""
    return special_tokens_around(
        call_tokenizer(tokenizer, None, text="a")["input_ids"], bare_ids(tokenizer, "a")
    )


@contextmanager
def outside_autocast() -> Iterator[None]:
    """For work that is done in another model's pause. In fp32, it would take on that one's precision."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps", "xla")):
                stack.enter_context(torch.autocast(device, enabled=False))
        yield


class _PausingExecutor:
    """It pauses before each batch, and counts each token `weight` times."""

    def __init__(self, executor: Executor, weight: int = 1) -> None:
        self.layout = executor.layout
        self.processes = executor.processes
        self._executor = executor
        self._weight = weight

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item], tokens: Sequence[int]
    ) -> list[Result]:
        def run(batch: list[Item]) -> Iterable[Result]:
            pause()
            return function(batch)

        return self._executor.map(run, items, [count * self._weight for count in tokens])


def _pausing_in_networks() -> AbstractContextManager[Any]:
    """Within the block torch pauses before each module, as one batch or one search can take seconds."""
    from torch.nn.modules.module import register_module_forward_pre_hook

    return register_module_forward_pre_hook(lambda *_: pause())


def _ignore(notice: object) -> None:
    """A notice is about a whole batch. Each request learns of its own cut texts from `token_counts`."""
