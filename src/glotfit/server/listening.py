"""The socket, and uvicorn on it."""

import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn

from glotfit.errors import SettingsError
from glotfit.server.app import create_app
from glotfit.server.service import Service
from glotfit.terminal import printable

# Longer than a load balancer's usual minute, so that it never sends on a connection that has just closed.
KEEP_ALIVE_SECONDS = 75


@contextmanager
def bound(host: str, port: int) -> Iterator[socket.socket]:
    """A socket that has the address, and refuses connections until `run_server` listens on it."""
    with _address_errors(host, port):
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # "localhost" is often both, and more clients try IPv4.
        family, kind, protocol, _, address = min(addresses, key=lambda own: own[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
    with listener:
        with _address_errors(host, port):
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def run_server(service: Service, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish what was accepted. `announce` is given the URL."""
    config = uvicorn.Config(
        create_app(service),
        lifespan="off",
        ws="none",
        access_log=False,  # a URL can hold a text
        log_config=None,
        log_level="error",
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    host, port = listener.getsockname()[:2]
    with _address_errors(host, port):
        listener.listen(config.backlog)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    with service.batcher.running():
        _Server(config, lambda: announce(url)).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_start: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_start = on_start

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_start()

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
