"""`serve`: answer over HTTP until a signal comes."""

import os
from collections.abc import Callable
from contextlib import nullcontext

from glotfit.commands.engines import open_engine
from glotfit.config.serve import ServeOptions
from glotfit.engine.threads import limited_libraries, release_workers
from glotfit.errors import SettingsError, missing_extra
from glotfit.report.terminal.screen import Screen
from glotfit.terminal import printable

API_KEY_VARIABLE = "GLOTFIT_API_KEY"


def serve(
    run: str | os.PathLike[str],
    options: ServeOptions,
    announce: Callable[[str], None],
    owns_process: bool = False,
) -> None:
    """`announce` is given the server's URL once it answers."""
    if options.processes not in (None, 1):
        raise SettingsError(
            "A server is one process. In place of --processes, start several, each with its own --port,\n"
            "behind a load balancer."
        )
    api_key = _api_key()
    for module in ("fastapi", "uvicorn", "prometheus_client", "python_multipart"):
        missing_extra(module, "`serve`", "serve")
    from glotfit.server.listening import Address, bound, run_server
    from glotfit.server.service import Service

    address = Address.of(options.host, options.port)
    if not address.is_loopback and api_key is None and options.auth:
        raise SettingsError(
            f"With --host {printable(options.host)}, whoever can reach this machine could use the model.\n"
            f"Set {API_KEY_VARIABLE} to a key, or give --no-auth if a proxy guards the server."
        )
    screen = Screen()
    # The address comes first, so that one that is taken shows before the model has been loaded.
    with bound(address) as listener, limited_libraries(options.threads):
        loaded, model = open_engine(run, options, screen)
        release_workers()  # from here on, the model runs in a thread of its own

        def on_start(url: str) -> None:
            screen.say(f"Serving {model.name} with {model.engine}, in {model.precision}. Ctrl-C stops it.")
            if options.explain:
                screen.say("With --explain, every client can read the training rows that `similar` shows.")
            announce(url)

        with loaded.session() if owns_process else nullcontext():
            run_server(Service(model, options, api_key, address.is_loopback), listener, on_start)


def _api_key() -> str | None:
    key = os.environ.get(API_KEY_VARIABLE)
    if key is None:
        return None
    key = key.strip()  # a secret that is read from a file often ends in a line break
    if not key or not key.isascii() or not key.isprintable():
        raise SettingsError(
            f"{API_KEY_VARIABLE} is empty, or has a character that a header cannot carry.\n"
            "Set it to a key of ASCII characters, or unset it to serve without a key."
        )
    return key
