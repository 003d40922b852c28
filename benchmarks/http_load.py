"""Load for a server on loopback. The clients are bare asyncio streams, which take little of the processor."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"(?i)content-length: (\d+)")
_TICK_SECONDS = 0.005


@dataclass(frozen=True)
class Reply:
    text: int  # the position of the request among all, and so of its text if it has one
    status: int
    seconds: float
    body: bytes


class Client:
    """Sends the texts in turn, and keeps its connections open."""

    def __init__(self, url: str, texts: list[str], in_request: int = 1) -> None:
        address = urlsplit(url)
        self._port = address.port
        head = f"POST {address.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        bodies = [
            json.dumps({"texts": texts[at : at + in_request]}) for at in range(0, len(texts), in_request)
        ]
        self._requests = [f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode() for body in bodies]
        self._order = itertools.cycle(range(len(bodies)))
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def send(self) -> Reply:
        text = next(self._order)
        began = time.perf_counter()
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        )
        writer.write(self._requests[text])
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(_LENGTH.search(head)[1]))
        self._idle.append((reader, writer))
        return Reply(text, int(head.split(maxsplit=2)[1]), time.perf_counter() - began, body)

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


async def closed_loop(url: str, texts: list[str], clients: int, seconds: float) -> tuple[float, list[Reply]]:
    """Each client sends its next request when it has its answer. Gives the rate and the replies."""
    client = Client(url, texts)
    replies: list[Reply] = []
    began = time.perf_counter()

    async def keep_asking() -> None:
        while time.perf_counter() < began + seconds:
            replies.append(await client.send())

    await asyncio.gather(*(keep_asking() for _ in range(clients)))
    client.close()
    return len(replies) / (time.perf_counter() - began), replies


async def each_once(url: str, texts: list[str], clients: int, in_request: int) -> list[Reply]:
    """The clients share out the texts. The replies are in the texts' order."""
    client = Client(url, texts, in_request)
    left = iter(range(0, len(texts), in_request))

    async def keep_asking() -> list[Reply]:
        return [await client.send() for _ in left]

    replies = await asyncio.gather(*(keep_asking() for _ in range(clients)))
    client.close()
    return sorted(itertools.chain(*replies), key=lambda reply: reply.text)


async def open_loop(
    url: str, texts: list[str], rate: float, seconds: float, each_second: Callable[[], None]
) -> list[Reply]:
    """Requests arrive at this rate, whatever becomes of the earlier ones. One that gets no reply raises."""
    client = Client(url, texts)
    replies: list[Reply] = []

    async def ask() -> None:
        replies.append(await client.send())

    sent = whole_seconds = 0
    began = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        while (passed := time.perf_counter() - began) < seconds:
            for _ in range(int(passed * rate) - sent):
                group.create_task(ask())
                sent += 1
            if passed >= whole_seconds:
                each_second()
                whole_seconds += 1
            await asyncio.sleep(_TICK_SECONDS)
    client.close()
    return replies
