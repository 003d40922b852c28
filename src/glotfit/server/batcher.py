"""One thread runs the models. Whatever arrives while it is busy forms the next batch.

Requests wait in lanes by their size, and a batch is of one lane and one model. Where long work can `pause`,
it gives way to a batch of a lane of smaller requests, and then goes on. So a request never waits long for a
much larger one.
"""

import asyncio
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from glotfit.data import Row
from glotfit.predictor import VectorPredictor
from glotfit.progress import on_pause, pause
from glotfit.server.errors import Refusal
from glotfit.server.metrics import Metrics, current_work
from glotfit.server.model import Question, ServedModel, outside_autocast

Result = TypeVar("Result")

# Work goes on for this long before it gives way, so that it ends even on a server that is never idle.
SLICE_SECONDS = 0.05
# After a batch of short requests, the next one waits for their clients for at most this share of its time.
GATHERING_SHARE = 0.15
_CHARACTERS_FOR_A_ROW = 16  # what even an empty one costs
_CHARACTERS_COUNTED_AT_ONCE = 20_000
# A request takes no more places in the queue than this, so that a few bulk clients can wait at once.
_MOST_PLACES = 64
# Beside an encoder, a model that goes token by token has its requests so many lanes further up.
_LANES_FOR_GENERATING = 3


@dataclass
class Answer:
    """What one request gets. Each list has an item for each of its rows."""

    results: list[Any] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    cut: list[bool] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class _Job:
    lane: int
    future: Future[Any] = field(default_factory=Future)  # it is cancelled if the client leaves
    # In seconds:
    tokenization: float = 0
    inference: float = 0

    def succeed(self, result: Any) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # a panic in Rust, as in a tokenizer, must not end the server
            error = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
        with suppress(InvalidStateError):
            self.future.set_exception(error)


@dataclass(eq=False)
class _RowsJob(_Job):
    model: ServedModel
    question: Question
    rows: list[Row]
    may_cut: bool
    answer: Answer = field(default_factory=Answer)  # so far

    def shares_batch(self, other: "_RowsJob") -> bool:
        return self.model is other.model and self.question == other.question


@dataclass(eq=False)
class _CallJob(_Job):
    """Work that takes its turn alone."""

    function: Callable[[], Any]


# A job, and those of its rows that are in one batch.
_Part = tuple[_RowsJob, list[Row]]


class _Unwanted(BaseException):
    """Nobody waits for this work any more. It is no `Exception`, so that no task takes it for a fault."""


class Batcher:
    """`answer`, `call` and the refusals are for the event loop. The rest runs in the models' thread."""

    def __init__(self, models: Sequence[ServedModel], max_queue: int, metrics: Metrics) -> None:
        self._has_encoder = not all(model.goes_token_by_token for model in models)
        self._max_queue = max_queue
        self._metrics = metrics
        self._open_jobs: dict[_Job, int] = {}  # each with its number of texts
        self._places: Counter[int] = Counter()  # by lane, those that the open jobs take
        self._arrivals: SimpleQueue[_Job | None] = SimpleQueue()  # None only wakes the thread
        self._lanes: dict[int, deque[_Job]] = defaultdict(deque)
        self._is_closed = False
        metrics.queue_size.set_function(lambda: sum(self._open_jobs.values()))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Answer within the block."""
        thread = threading.Thread(target=self._work, name="glotfit-model", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_closed = True
            self._arrivals.put(None)
            thread.join()

    def refuse_if_full(self, places: int = 1, lane: int = 0) -> None:
        """An empty lane takes any request, so that none is refused for ever."""
        if self._places[lane] and self._places[lane] + places > self._max_queue:
            raise Refusal(
                429, f"The server is overloaded: its queue holds {self._max_queue:,} texts. Try again."
            )

    def refuse_all(self) -> None:
        """Give up the requests that have no answer yet."""
        for job in self._open_jobs:
            job.fail(Refusal(503, "The server is stopping. Send the request again."))

    async def answer(
        self, model: ServedModel, question: Question, rows: list[Row], may_cut: bool = True
    ) -> Answer:
        """Raises a `Refusal` if the queue is full, and else whatever the model raises for these very rows."""
        if not rows:
            return Answer()
        lane = self._lane(model, sum(map(_size, rows)))
        answer: Answer = await self._wait_for(_RowsJob(model, question, rows, may_cut, lane=lane), len(rows))
        work = current_work.get()
        work.family = "embed" if isinstance(model.predictor, VectorPredictor) else "predict"
        work.answered += len(rows)
        for tokens in answer.tokens:
            self._metrics.text_tokens.observe(tokens)
        return answer

    async def call(self, model: ServedModel, function: Callable[[], Result], characters: int) -> Result:
        """What the function returns in its turn, which is that of a request of so many characters."""
        result: Result = await self._wait_for(_CallJob(function, lane=self._lane(model, characters)), 1)
        return result

    def _lane(self, model: ServedModel, characters: int) -> int:
        """The first is for short requests. Each further one is for twice the size of the one before."""
        lane = (characters // model.short_characters).bit_length()
        return lane + _LANES_FOR_GENERATING if model.goes_token_by_token and self._has_encoder else lane

    async def _wait_for(self, job: _Job, texts: int) -> Any:
        places = min(texts, _MOST_PLACES)
        self.refuse_if_full(places, job.lane)
        self._places[job.lane] += places
        self._open_jobs[job] = texts
        began = time.perf_counter()
        try:
            self._arrivals.put(job)
            return await asyncio.wrap_future(job.future)
        finally:
            del self._open_jobs[job]
            self._places[job.lane] -= places
            work = current_work.get()
            work.tokenization += job.tokenization
            work.inference += job.inference
            work.queue += time.perf_counter() - began - job.tokenization - job.inference

    def _work(self) -> None:
        while not self._is_closed:
            lanes = self._busy_lanes()
            if not lanes and not self._is_closed:
                self._enter(self._arrivals.get())
            for lane in lanes:
                began = time.monotonic()
                answered = self._take_turn(lane)
                if lanes == [0]:
                    self._gather(answered, GATHERING_SHARE * (time.monotonic() - began))

    def _gather(self, answered: int, seconds: float) -> None:
        """Wait for as many new requests as were just answered, unless more work than that is waiting.

        Busy clients send again at once. Without this, the first would get a pass of the model to itself.
        """
        if max(self._busy_lanes(), default=0) > 0 or len(self._lanes[0]) > answered:
            return
        deadline = time.monotonic() + min(seconds, SLICE_SECONDS)
        with suppress(Empty):
            while answered and not self._is_closed:
                self._enter(self._arrivals.get(timeout=max(0, deadline - time.monotonic())))
                answered -= 1

    def _busy_lanes(self) -> list[int]:
        """Those in which a job waits, the smallest first."""
        while not self._arrivals.empty():
            self._enter(self._arrivals.get())
        return sorted(lane for lane, waiting in self._lanes.items() if waiting)

    def _enter(self, job: _Job | None) -> None:
        if job is not None:
            self._lanes[job.lane].append(job)

    def _take_turn(self, lane: int) -> int:
        """Run one batch. Returns how many requests it has ended."""
        waiting = self._lanes[lane]
        if waiting and isinstance(call := waiting[0], _CallJob):
            waiting.popleft()
            self._call(call)
            return 1
        if batch := self._next_batch(waiting):
            self._run(batch)
        # A request of many texts takes turns with the others of its lane.
        unfinished = [job for job, _ in batch if not job.future.done()]
        waiting.extend(unfinished)
        return len(batch) - len(unfinished)

    def _working_for(self, jobs: Sequence[_Job]) -> AbstractContextManager[None]:
        """Within the block, work pauses for smaller requests, and ends if all these jobs have ended."""
        slice_end = time.monotonic() + SLICE_SECONDS

        def give_way() -> None:
            nonlocal slice_end
            if self._is_closed or all(job.future.done() for job in jobs):
                raise _Unwanted
            if time.monotonic() < slice_end:
                return
            for lane in self._busy_lanes():
                if lane < jobs[0].lane:
                    with outside_autocast():
                        self._take_turn(lane)
                    slice_end = time.monotonic() + SLICE_SECONDS

        return on_pause(give_way)

    def _next_batch(self, waiting: deque[_Job]) -> list[_Part]:
        """The oldest job, and as many rows of those with its model and question as the tokens allow."""
        batch: list[_Part] = []
        passed_over: list[_Job] = []
        tokens = 0
        while waiting and not (batch and tokens >= batch[0][0].model.batch_tokens):
            job = waiting.popleft()
            if not isinstance(job, _RowsJob) or (batch and not job.shares_batch(batch[0][0])):
                passed_over.append(job)
                continue
            if not job.answer.tokens and not job.future.done():
                self._count_tokens(job)
            if job.future.done():
                continue
            first = end = len(job.answer.results)
            while end < len(job.rows) and tokens < job.model.batch_tokens:
                tokens += job.answer.tokens[end]
                end += 1
            batch.append((job, job.rows[first:end]))
        waiting.extendleft(reversed(passed_over))
        if batch:
            self._metrics.batch_texts.observe(sum(len(rows) for _, rows in batch))
            self._metrics.batch_tokens.observe(tokens)
        return batch

    def _count_tokens(self, job: _RowsJob) -> None:
        """Most of what can be wrong with a request shows here, before it joins a batch."""
        began = time.perf_counter()
        try:
            with self._working_for([job]):
                for rows in _in_groups(job.rows):
                    job.model.mark_unreadable(rows)
                    tokens, cut = job.model.token_counts(job.question, rows)
                    job.answer.tokens += tokens
                    job.answer.cut += cut
                    pause()
        except BaseException as error:
            job.fail(error)
        job.tokenization = time.perf_counter() - began
        if any(job.answer.cut) and not job.may_cut:
            position = job.answer.cut.index(True)
            message = (
                f"Input {position} is too long for the model. Shorten it, or let its end be cut: `truncate`."
            )
            job.fail(Refusal(422, message))

    def _call(self, job: _CallJob) -> None:
        began = time.perf_counter()
        try:
            with self._working_for([job]):
                pause()  # its client may have left
                result = job.function()
        except BaseException as error:
            job.fail(error)
        else:
            job.inference = time.perf_counter() - began
            job.succeed(result)

    def _run(self, batch: list[_Part]) -> None:
        jobs = [job for job, _ in batch]
        rows = [row for _, own in batch for row in own]
        began = time.perf_counter()
        try:
            with self._working_for(jobs):
                results = jobs[0].model.answer(jobs[0].question, rows, is_short=jobs[0].lane == 0)
        except _Unwanted:
            return
        except BaseException as error:
            if len(batch) == 1:
                jobs[0].fail(error)
                return
        else:
            _distribute(batch, list(results), time.perf_counter() - began)
            return
        # Each request alone, so that only the one at fault fails.
        for part in batch:
            self._run([part])


def _size(row: Row) -> int:
    return len(row.text) + len(row.second or "") + _CHARACTERS_FOR_A_ROW


def _in_groups(rows: list[Row]) -> Iterator[list[Row]]:
    """Neighbouring rows, as many as are soon tokenized."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += _size(row)
        if size >= _CHARACTERS_COUNTED_AT_ONCE or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


def _distribute(batch: list[_Part], results: list[Any], seconds: float) -> None:
    """Give each job its own rows' results."""
    start = 0
    for job, rows in batch:
        job.answer.results += results[start : start + len(rows)]
        job.inference += seconds
        start += len(rows)
        if len(job.answer.results) == len(job.rows):
            job.succeed(job.answer)
