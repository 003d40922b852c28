"""Real servers on loopback: as processes, and as threads that a test can reach into."""

import os
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from glotfit.commands.serve import open_models, open_service
from glotfit.config.serve import ServeOptions
from glotfit.report.terminal.screen import Screen
from glotfit.server.listening import Address, Server, bound
from glotfit.server.service import Service
from tests.support import GLOTFIT

KEY = "open-sesame"


@dataclass
class Running:
    url: str
    client: httpx.Client
    process: subprocess.Popen | None = None
    service: Service | None = None

    def post(self, path, status=200, **body):
        response = self.client.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()


def use_byte_vocabulary():
    """In the place of OpenAI's, which tiktoken would download. A token's id is then its byte."""
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    tiktoken.registry.ENCODINGS["cl100k_base"] = encoding


def _listed(runs):
    return runs if isinstance(runs, list) else [runs]


def _client(url, key):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)


@contextmanager
def server_process(runs, *flags, key=None, program=GLOTFIT):
    """`glotfit serve`, on a free port. `runs` is one, or a list."""
    environment = {name: value for name, value in os.environ.items() if name != "GLOTFIT_API_KEY"}
    if key:
        environment["GLOTFIT_API_KEY"] = key
    command = [*program, "serve", *map(os.fspath, _listed(runs)), "--port", "0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url), process.stderr.read()
            with _client(url, key) as client:
                yield Running(url, client, process=process)
        finally:
            process.kill()


@contextmanager
def server_thread(runs, key=None, **options):
    """The same application under uvicorn, without the seconds that a new process takes."""
    parsed = ServeOptions.parse({"precision": "fp32", "engine": "torch"} | options)
    service = open_service(open_models(_listed(runs), parsed, Screen()), parsed, key, True, Screen())
    server = Server(service, on_start=lambda: None)
    with bound(Address.of("127.0.0.1", 0)) as listener, service.running():
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with _client(url, key) as client:
                yield Running(url, client, service=service)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
