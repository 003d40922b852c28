"""One thread runs the model. Whatever arrives while it is busy forms the next batch. Nothing waits idly."""

import asyncio
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Histogram

from glotfit.data import Row
from glotfit.server.errors import Refusal
from glotfit.server.model import Question, ServedModel

_POWERS_OF_TWO = [2**exponent for exponent in range(16)]


@dataclass
class Answer:
    """What one request gets. Each list has an item for each of its rows."""

    results: list[Any] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    cut: list[bool] = field(default_factory=list)


@dataclass
class _Job:
    question: Question
    rows: list[Row]
    may_cut: bool
    answer: Answer = field(default_factory=Answer)  # so far
    future: Future[Answer] = field(default_factory=Future)  # it is cancelled if the client leaves

    def succeed(self) -> None:
        with suppress(InvalidStateError):
            self.future.set_result(self.answer)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # a panic in Rust, as in a tokenizer, must not end the server
            error = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
        with suppress(InvalidStateError):
            self.future.set_exception(error)


# A job, and those of its rows that are in one batch.
_Part = tuple[_Job, list[Row]]


class Batcher:
    """`answer` and `refuse_if_full` are for the event loop. The rest runs in the model's thread."""

    def __init__(self, model: ServedModel, max_queue: int, metrics: CollectorRegistry) -> None:
        self._model = model
        self._max_queue = max_queue
        self._accepted = 0  # texts that have no answer yet
        self._arrivals: SimpleQueue[_Job | None] = SimpleQueue()  # None ends the thread

        queue = Gauge("te_queue_size", "Texts that are accepted and not yet answered", registry=metrics)
        queue.set_function(lambda: self._accepted)
        self._batch_texts = Histogram(
            "te_batch_next_size", "Texts in a batch", buckets=_POWERS_OF_TWO, registry=metrics
        )
        self._batch_tokens = Histogram(
            "te_batch_next_tokens", "Tokens in a batch", buckets=_POWERS_OF_TWO, registry=metrics
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Answer within the block."""
        thread = threading.Thread(target=self._work, name="glotfit-model", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._arrivals.put(None)
            thread.join()

    def refuse_if_full(self, texts: int = 1) -> None:
        """An idle server takes any request, so that none is refused for ever."""
        if self._accepted and self._accepted + texts > self._max_queue:
            raise Refusal(
                429, f"The server is overloaded: its queue holds {self._max_queue:,} texts. Try again."
            )

    async def answer(self, question: Question, rows: list[Row], may_cut: bool = True) -> Answer:
        """Raises a `Refusal` if the queue is full, and else whatever the model raises for these very rows."""
        if not rows:
            return Answer()
        self.refuse_if_full(len(rows))
        job = _Job(question, rows, may_cut)
        self._accepted += len(rows)
        try:
            self._arrivals.put(job)
            return await asyncio.wrap_future(job.future)
        finally:
            self._accepted -= len(rows)

    def _work(self) -> None:
        waiting: deque[_Job] = deque()
        while True:
            while not waiting or not self._arrivals.empty():
                job = self._arrivals.get()
                if job is None:
                    return
                waiting.append(job)
            if batch := self._next_batch(waiting):
                self._run(batch)
            # A request of many texts takes turns with the others, and so holds none of them up for long.
            waiting.extend(job for job, _ in batch if not job.future.done())

    def _next_batch(self, waiting: deque[_Job]) -> list[_Part]:
        """The oldest job, and as many rows of those with its question as the tokens allow."""
        batch: list[_Part] = []
        passed_over: list[_Job] = []
        tokens = 0
        while waiting and tokens < self._model.batch_tokens:
            job = waiting.popleft()
            if batch and job.question != batch[0][0].question:
                passed_over.append(job)
                continue
            if not job.answer.tokens and not job.future.done():
                self._count_tokens(job)
            if job.future.done():
                continue
            first = end = len(job.answer.results)
            while end < len(job.rows) and tokens < self._model.batch_tokens:
                tokens += job.answer.tokens[end]
                end += 1
            batch.append((job, job.rows[first:end]))
        waiting.extendleft(reversed(passed_over))
        if batch:
            self._batch_texts.observe(sum(len(rows) for _, rows in batch))
            self._batch_tokens.observe(tokens)
        return batch

    def _count_tokens(self, job: _Job) -> None:
        """Most of what can be wrong with a request shows here, before it joins a batch."""
        try:
            job.answer.tokens, job.answer.cut = self._model.token_counts(job.question, job.rows)
        except BaseException as error:
            job.fail(error)
        if any(job.answer.cut) and not job.may_cut:
            position = job.answer.cut.index(True)
            message = (
                f"Input {position} is too long for the model. Shorten it, or let its end be cut: `truncate`."
            )
            job.fail(Refusal(413, message))

    def _run(self, batch: list[_Part]) -> None:
        question = batch[0][0].question
        try:
            results = self._model.answer(question, [row for _, rows in batch for row in rows])
        except BaseException as error:
            if len(batch) == 1:
                batch[0][0].fail(error)
                return
        else:
            _distribute(batch, list(results))
            return
        # Each request alone, so that only the one at fault fails.
        for part in batch:
            self._run([part])


def _distribute(batch: list[_Part], results: list[Any]) -> None:
    """Give each job its own rows' results."""
    start = 0
    for job, rows in batch:
        job.answer.results += results[start : start + len(rows)]
        start += len(rows)
        if len(job.answer.results) == len(job.rows):
            job.succeed()
