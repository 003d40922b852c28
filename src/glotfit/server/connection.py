"""uvicorn's side of a connection, with limits that it lacks. Without them a stalled client stays for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
MOST_HEADER_BYTES = 64 << 10
# For a client to take an answer that is too large for the system's buffers.
READING_SECONDS = 60


class Connection(HttpToolsProtocol):
    """It hangs up on endless headers, on the rest of a refused body, and on a client that reads nothing.

    The `gate` limits the time for a body that is wanted, as it can still answer.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._sending: asyncio.TimerHandle | None = None  # it runs while a request is unfinished
        self._reading: asyncio.TimerHandle | None = None
        self._header_bytes: int | None = 0  # None within a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_request()

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            if self._header_bytes > MOST_HEADER_BYTES:
                self.transport.abort()
                return
            self._header_bytes += len(data)
        self._await_request()  # blank lines begin no message, but they end uvicorn's own timer
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._await_request()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        _cancel(self._sending)
        self._sending = None
        if self.cycle is not None and self.cycle.response_complete:
            self._await_request()  # it was refused early, and the rest of its body has ended uvicorn's timer
        super().on_message_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reading = self.loop.call_later(READING_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._reading)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel(self._sending)
        _cancel(self._reading)

    def _await_request(self) -> None:
        if self._sending is None:
            self._sending = self.loop.call_later(HEADER_SECONDS, self._time_out)

    def _time_out(self) -> None:
        self._sending = None
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
        else:
            self._await_request()  # the server is still at work on a request


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
