"""The socket, and uvicorn on it."""

import asyncio
import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple, Self

import uvicorn

from glotfit.errors import SettingsError
from glotfit.server.app import create_app
from glotfit.server.connection import Connection
from glotfit.server.service import Service
from glotfit.terminal import printable

# Longer than a load balancer's usual minute, so that it never sends on a connection that has just closed.
KEEP_ALIVE_SECONDS = 75
# After a signal, for the requests that were accepted. `docker stop` waits for 10.
GRACE_SECONDS = 5


class Address(NamedTuple):
    host: str  # as the user gave it
    port: int
    family: socket.AddressFamily
    resolved: tuple[Any, ...]

    @classmethod
    def of(cls, host: str, port: int) -> Self:
        with _address_errors(host, port):
            addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # "localhost" is often both, and more clients try IPv4.
        family, *_, resolved = min(addresses, key=lambda own: own[0] != socket.AF_INET)
        return cls(host, port, family, resolved)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.resolved[0]).is_loopback


@contextmanager
def bound(address: Address) -> Iterator[socket.socket]:
    """A socket that has the address, and refuses connections until `run_server` listens on it."""
    with _address_errors(address.host, address.port):
        listener = socket.socket(address.family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    with listener:
        with _address_errors(address.host, address.port):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address.resolved)
        yield listener


def run_server(service: Service, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, and at most `GRACE_SECONDS` longer. `announce` is given the URL."""
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    server = Server(service, lambda: announce(url))
    with _address_errors(host, port):
        listener.listen(server.config.backlog)
    with service.running():
        server.run([listener])


class Server(uvicorn.Server):
    def __init__(self, service: Service, on_start: Callable[[], None]) -> None:
        config = uvicorn.Config(
            create_app(service),
            http=Connection,
            lifespan="off",
            ws="none",
            access_log=False,  # a URL can hold a text
            log_config=None,
            log_level="error",
            server_header=False,
            proxy_headers=False,  # nothing reads a client's address
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._batcher = service.batcher
        self._on_start = on_start

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(GRACE_SECONDS, self._batcher.refuse_all)
        loop.call_later(GRACE_SECONDS + 1, self._hang_up)  # on clients that neither send nor read
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A server is meant to end by a signal, so it is not raised again. A second Ctrl-C does not wait."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True


@contextmanager
def _address_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "that is no host's name"
        raise SettingsError(
            f"Cannot listen on {printable(host)}, port {port}: {reason}.\nGive another --port or --host."
        ) from None
