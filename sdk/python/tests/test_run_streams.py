"""Streams that a gateway does not send, but a proxy or another server might."""

import asyncio
import itertools
import json
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import pytest

from jangate import Runs, RunStream
from support import failure_of

EVENTS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
RUN = b'HTTP/1.1 200 OK\r\n\r\n{"runId": "r", "status": "running", "updatedAt": 1, "pending": []}'
# In a reply, this keeps the connection open until the client hangs up.
HOLD = b""


@dataclass
class Followed:
    stream: RunStream
    last_ids: list[bytes | None]
    hang_ups: asyncio.Semaphore


@asynccontextmanager
async def follow(*replies: Iterable[bytes]) -> AsyncIterator[Followed]:
    """Follows a run whose streams are `replies`, in order."""
    unused, hang_ups = iter(replies), asyncio.Semaphore(0)
    last_ids: list[bytes | None] = []
    handlers: list[asyncio.Task[None]] = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head, reply = await reader.readuntil(b"\r\n\r\n"), iter([RUN])
        if b"/events " in head:
            last_id = re.search(rb"Last-Event-ID: (\d+)", head)
            last_ids.append(last_id[1] if last_id else None)
            reply = iter(next(unused))
        with suppress(OSError):
            for piece in reply:
                writer.write(piece)
                await writer.drain()
                if piece == HOLD:
                    await reader.read()
                    hang_ups.release()
        writer.close()

    server = await asyncio.start_server(
        lambda *ends: handlers.append(asyncio.create_task(serve(*ends))), "127.0.0.1", 0
    )
    async with server:
        async with Runs(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "t") as runs:
            yield Followed((await runs.get("r")).follow(), last_ids, hang_ups)
        await asyncio.gather(*handlers)


def event(event_id: int, record: object) -> bytes:
    return f"id: {event_id}\ndata: {json.dumps(record)}\n\n".encode()


def token(text: str) -> dict[str, str]:
    return {"type": "token", "text": text}


async def records_of(stream: RunStream) -> list[object]:
    return [record async for record in stream]


async def test_half_an_event_and_an_error_event_are_no_records_and_a_204_is_the_end() -> None:
    draining = b'event: error\ndata: {"type":"error","kind":"draining"}\n\n'
    async with follow(
        [EVENTS, event(1, token("a")), b": ping\r\n\r\n", event(2, token("b"))[:-1]],
        [EVENTS, event(2, token("b")), draining, HOLD],
        [b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>"],
        [b"HTTP/1.1 204 No Content\r\n\r\n"],
    ) as followed:
        assert await records_of(followed.stream) == [token("a"), token("b")]
        assert followed.last_ids == [None, b"1", b"2", b"2"]


async def test_a_restarted_step_is_void_even_if_its_start_was_never_seen() -> None:
    restart = {"type": "step_restarted", "index": 2}
    records = [
        *({"type": "step", "index": 1}, token("a"), restart, token("b"), restart, token("c")),
        *({"type": "subagent", "event": restart}, {"type": "result"}),
    ]
    async with follow([EVENTS, *itertools.starmap(event, enumerate(records))]) as followed:
        await records_of(followed.stream)
        assert followed.stream.text == "ac"


async def test_leaving_the_loop_hangs_up_and_a_second_loop_displaces_the_first() -> None:
    async with follow(*([EVENTS, event(n, token(str(n))), HOLD] for n in (1, 2))) as followed:
        first = aiter(followed.stream)
        await anext(first)
        async for _ in followed.stream:
            break
        for _ in range(2):
            await followed.hang_ups.acquire()
        assert (await failure_of(anext(first))).kind == "taken_over"
        assert followed.stream.text == "12"


@pytest.mark.parametrize(
    ("start", "piece", "kind"),
    [
        (EVENTS, b"x" * 2**20, "reply_too_large"),
        (EVENTS, b"data: " + b"x" * 2**20 + b"\n", "reply_too_large"),
        (EVENTS, b"data: [1]\n\n" * 1000, "protocol_error"),
        (b"HTTP/1.1 200 OK\r\n\r\n", b"Sign in to the Wi-Fi" * 1000, "protocol_error"),
    ],
    ids=["one line", "many lines", "no record", "a page"],
)
async def test_what_is_too_large_or_no_stream_fails(start: bytes, piece: bytes, kind: str) -> None:
    async with follow(itertools.chain([start], itertools.repeat(piece))) as followed:
        assert (await failure_of(records_of(followed.stream))).kind == kind
