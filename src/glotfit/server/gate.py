"""What every request passes before its route: the Host, the API key, and limits that need no parsing."""

import asyncio
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glotfit.server.bodies import has_more_values
from glotfit.server.errors import EMBEDDINGS_PATHS, LIBRETRANSLATE_PATHS, Refusal, invalid_status, log_failure
from glotfit.server.metrics import Work, current_work
from glotfit.server.service import Service
from glotfit.terminal import excerpt

# They hold no label and no answer. Load balancers and scrapers have no key.
PUBLIC_PATHS = ("/", "/health", "/ping", "/metrics", "/openapi.json", "/languages")
BODY_SECONDS = 30
# Larger bodies are held only until they add up to so many of the largest. Smaller ones are always taken.
SMALL_BODY_BYTES = 64 << 10
MOST_LARGE_BODIES = 8
# They are parsed at no more than this rate, which no model reaches, so that the interpreter is mostly free.
_LARGE_BYTES_A_SECOND = 10_000_000
# A pair is a list and two strings. The rest is for other fields, and for an error that can count the texts.
_VALUES_FOR_A_TEXT = 3
_FURTHER_VALUES = 1000
MOST_TOKEN_IDS = 300_000  # in a request for embeddings, as at OpenAI
_CLIENT_LEFT = 499  # as nginx logs it


def bearer_key(headers: Headers) -> str | None:
    """The key in an Authorization header."""
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


class Gate:
    """ASGI middleware. `paths` are those that the metrics name: any other could hold a user's text."""

    def __init__(self, app: ASGIApp, service: Service, paths: Collection[str]) -> None:
        self._app = app
        self._service = service
        self._paths = paths
        self._large_bodies: dict[int, int] = {}  # the bytes so far, by the id of each open request
        self._next_large_turn = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = _CLIENT_LEFT
        work = Work()
        current_work.set(work)

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        path = scope["path"]
        try:
            await self._pass_on(Request(scope, receive), send_and_note)
        except Refusal as refusal:
            await refusal.response(path)(scope, receive, send_and_note)
        except ClientDisconnect:
            pass
        except Exception as error:
            log_failure(error)
            failure = Refusal(500, "The server failed on this request. Its log says where.")
            await failure.response(path)(scope, receive, send_and_note)

        self._service.metrics.count_request(path if path in self._paths else "other", status)
        if scope["method"] == "POST" and status != _CLIENT_LEFT:
            self._service.metrics.count_work(work, status, time.perf_counter() - began)

    async def _pass_on(self, request: Request, send: Send) -> None:
        path = request.scope["path"]
        is_post = request.method == "POST"
        host = request.headers.get("host")
        if host is not None and not self._service.is_called(host):
            raise Refusal(403, f"This server is not called {excerpt(host)}. Its --allow-host can add a name.")
        # LibreTranslate's clients put the key in the body, so its routes check it.
        is_open = path in LIBRETRANSLATE_PATHS or (path in PUBLIC_PATHS and not is_post)
        if not is_open and not self._service.admits(bearer_key(request.headers)):
            raise Refusal(401, "This server needs its API key, in the header `Authorization: Bearer KEY`.")
        if not is_post:
            await self._app(request.scope, request.receive, send)
            return

        self._service.batcher.refuse_if_full()  # before the body has cost anything
        try:
            body = await self._body(request)
            if len(body) > SMALL_BODY_BYTES:
                await self._wait_for_turn(len(body))
            self._check_shape(request, body)
            await self._answer_unless_left(request, body, send)
        finally:
            self._large_bodies.pop(id(request), None)

    async def _wait_for_turn(self, size: int) -> None:
        now = time.monotonic()
        turn = max(now, self._next_large_turn)
        self._next_large_turn = turn + size / _LARGE_BYTES_A_SECOND
        await asyncio.sleep(turn - now)

    def _check_shape(self, request: Request, body: bytes) -> None:
        """Parsing and validating cost time and memory for each value, and far more for each wrong one."""
        texts = self._service.options.max_texts
        most = _VALUES_FOR_A_TEXT * texts + _FURTHER_VALUES
        path = request.scope["path"]
        ids = MOST_TOKEN_IDS if path in EMBEDDINGS_PATHS else 0
        if has_more_values(body, request.headers.get("content-type", "application/json"), most, ids):
            form = f"as strings or in {ids:,} token ids" if ids else "each as a string"
            message = f"The request has too many values. Send at most {texts:,} texts at a time, {form}."
            raise Refusal(invalid_status(path), message)

    async def _answer_unless_left(self, request: Request, body: bytes, send: Send) -> None:
        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        answering = asyncio.ensure_future(self._app(request.scope, replay, send))
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnect can come
        await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if answering.done():
            answering.result()
        else:
            answering.cancel()  # which takes its texts out of the queue

    async def _body(self, request: Request) -> bytes:
        limit = self._service.options.max_body_bytes
        too_large = f"The request's body is larger than {limit:,} bytes. Send fewer or shorter texts."
        if int(request.headers.get("content-length", 0)) > limit:
            raise Refusal(413, too_large)
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise Refusal(413, too_large)
                    if len(body) > SMALL_BODY_BYTES:
                        self._hold(request, len(body))
        except TimeoutError:
            raise Refusal(408, f"The request's body did not arrive within {BODY_SECONDS} seconds.") from None
        return bytes(body)

    def _hold(self, request: Request, size: int) -> None:
        self._large_bodies[id(request)] = size
        if sum(self._large_bodies.values()) > MOST_LARGE_BODIES * self._service.options.max_body_bytes:
            raise Refusal(429, "The server is overloaded with large requests. Try again.")
