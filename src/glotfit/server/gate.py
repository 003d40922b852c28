"""What every request passes before its route: the API key and the limits that need no parsing."""

import asyncio
import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glotfit.server.errors import TRANSLATE_PATH, Refusal, log_failure
from glotfit.server.service import Service

# They hold no label and no answer. Load balancers and scrapers have no key.
PUBLIC_PATHS = ("/", "/health", "/metrics", "/openapi.json", "/languages")
# So that a client that stalls cannot keep the server from stopping.
BODY_SECONDS = 30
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

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = _CLIENT_LEFT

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

        self._service.request_count.labels(path if path in self._paths else "other", status).inc()
        if scope["method"] == "POST" and status == 200:
            self._service.request_seconds.observe(time.perf_counter() - began)

    async def _pass_on(self, request: Request, send: Send) -> None:
        path = request.scope["path"]
        is_post = request.method == "POST"
        # LibreTranslate's clients put the key in the body, so its route checks it.
        is_open = path == TRANSLATE_PATH or (path in PUBLIC_PATHS and not is_post)
        if not is_open and not self._service.admits(bearer_key(request.headers)):
            raise Refusal(401, "This server needs its API key, in the header `Authorization: Bearer KEY`.")
        if not is_post:
            await self._app(request.scope, request.receive, send)
            return

        self._service.batcher.refuse_if_full()  # before the body has cost anything
        body = await self._body(request)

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
        except TimeoutError:
            raise Refusal(408, f"The request's body did not arrive within {BODY_SECONDS} seconds.") from None
        return bytes(body)
