"""The corpus that /v1/search looks in. It follows its files: the old index answers until the new can."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, Self

from glotfit.config.ranking import Filters, parse_filters
from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.errors import GlotfitError
from glotfit.events import Notice, Notify
from glotfit.progress import on_pause
from glotfit.server.errors import log_failure
from glotfit.server.model import ServedModel

POLL_SECONDS = 1.0
_MOST_POLLS_FOR_REST = 30  # a file that keeps growing is read all the same
_JOIN_SECONDS = 3  # for an update to reach a pause. One that is cut off leaves the stored index as it was
_RERANKING_CHARACTERS = 10_000  # about what a reranker reads for one query
_CHARACTERS_FOR_A_HIT = 4  # what finding and fetching it costs


class Searcher(Protocol):
    """A corpus's index at one moment."""

    @property
    def columns(self) -> list[str]: ...

    def __len__(self) -> int: ...

    def search(
        self, queries: Any, top_k: int, filters: Filters, reranker: Any
    ) -> list[list[dict[str, Any]]]: ...

    def is_stale(self) -> bool: ...

    def updated(self) -> Self: ...


class _Stopped(BaseException):
    """The server ends, so nobody needs the update."""


class ServedCorpus:
    def __init__(
        self, model: ServedModel, searcher: Searcher, reranker: Any, files: Callable[[], Any], notify: Notify
    ) -> None:
        """`files` gives something that changes with each write to the corpus's files."""
        self.model = model
        self._searcher = searcher
        self._reranker = reranker
        self._files = files
        self._notify = notify
        self._is_outdated = False  # whether the files have changed, and could not be read
        self._stopping = threading.Event()

    def info(self) -> dict[str, Any]:
        searcher = self._searcher
        return {
            "model": self.model.name,
            "rows": len(searcher),
            "columns": searcher.columns,
            "outdated": self._is_outdated,
        }

    def search(self, query: Row, top_k: int, filters: Any) -> list[dict[str, Any]]:
        (hits,) = self._searcher.search([query], top_k, parse_filters(filters), self._reranker)
        return hits

    def cost(self, query: Row, top_k: int) -> int:
        """In characters of a text that takes as long to embed."""
        reranking = _RERANKING_CHARACTERS if self._reranker else 0
        return len(query.text) + _CHARACTERS_FOR_A_HIT * top_k + reranking

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the files within the block."""
        thread = threading.Thread(target=self._watch, name="glotfit-corpus", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(_JOIN_SECONDS)

    def _watch(self) -> None:
        with suppress(_Stopped), on_pause(self._stop_if_asked):
            while not self._stopping.wait(POLL_SECONDS):
                if self._searcher.is_stale():
                    self._wait_for_rest()
                    self._update()

    def _wait_for_rest(self) -> None:
        """Half a file would pass for a smaller corpus."""
        for _ in range(_MOST_POLLS_FOR_REST):
            before = self._files()
            if self._stopping.wait(POLL_SECONDS):
                raise _Stopped
            if self._files() == before:
                return

    def _stop_if_asked(self) -> None:
        if self._stopping.is_set():
            raise _Stopped

    def _update(self) -> None:
        try:
            self._searcher = self._searcher.updated()
        except Exception as error:
            self._is_outdated = True
            if not isinstance(error, GlotfitError):
                log_failure(error)
            reason = error if isinstance(error, GlotfitError) else type(error).__name__
            self._notify(Notice(f"The corpus has changed, but searches keep to the old one: {reason}", True))
        else:
            self._is_outdated = False
            self._notify(
                Notice(f"The corpus has changed, and now has {counted(len(self._searcher), 'row')}.")
            )
