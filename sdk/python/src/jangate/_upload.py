"""Sending a file's bytes from memory, a path, an open file or a stream."""

import asyncio
import io
import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from contextlib import aclosing
from typing import IO, Any, TypeAlias, cast

from ._errors import invalid_input
from ._http import Http, Query
from ._progress import Progress, ProgressListener
from ._tasks import notify

Stream: TypeAlias = IO[bytes] | Iterable[bytes] | AsyncIterable[bytes]
FileData: TypeAlias = bytes | bytearray | memoryview | os.PathLike[str] | Stream

_CHUNK_BYTES = 256 * 1024


class _SourceError(Exception):
    """Carries the source's own error past the code that would take it for the network's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


async def upload(
    http: Http,
    route: str,
    query: Query,
    data: FileData,
    size: int | None,
    on_progress: ProgressListener,
) -> Any:
    if isinstance(data, os.PathLike):
        with await asyncio.to_thread(open, data, "rb") as opened:
            return await upload(http, route, query, opened, size, on_progress)
    if isinstance(data, str | io.TextIOBase) or not isinstance(data, Iterable | AsyncIterable):
        raise invalid_input("data must be bytes, a pathlib.Path, a binary file or a stream")
    if size is not None and size < 0:
        raise invalid_input("size cannot be negative")
    stream = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
    file = cast(IO[bytes], stream)
    start = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    if start is None:
        # A stream can be read only once, so another request waits out an outage or a stale token.
        await http.call("GET", "/v1/me")
    else:
        size = await asyncio.to_thread(file.seek, 0, os.SEEK_END) - start

    async def chunks() -> AsyncGenerator[bytes, None]:
        loaded = 0
        notify(on_progress, Progress(0, size))
        try:
            if start is not None:
                await asyncio.to_thread(file.seek, start)
            async with aclosing(_checked(stream, size)) as checked:
                async for chunk in checked:
                    yield chunk
                    loaded += len(chunk)
                    notify(on_progress, Progress(loaded, size))
        except Exception as error:
            raise _SourceError(error) from error

    try:
        return await http.upload(route, query, chunks, size, can_repeat=start is not None)
    except _SourceError as failure:
        raise failure.error from None


async def _checked(stream: Stream, size: int | None) -> AsyncGenerator[bytes, None]:
    """A stream's bytes, in small pieces. It fails unless there are `size` of them."""
    count = 0
    # With the last bytes the gateway saves the file, so they wait until no more follow.
    last = b""
    async with aclosing(_items_of(stream)) as items:
        async for item in items:
            if not isinstance(item, bytes | bytearray | memoryview):
                raise invalid_input("a stream must give bytes")
            view = memoryview(item).cast("B")
            for start in range(0, len(view), _CHUNK_BYTES):
                chunk = bytes(view[start : start + _CHUNK_BYTES])
                count += len(chunk)
                if size is not None and count > size:
                    raise invalid_input(f"the data has more than its size of {size} bytes")
                if count == size:
                    last = chunk
                else:
                    yield chunk
            view.release()
    if size is not None and count < size:
        raise invalid_input(f"the data ended after {count} of its {size} bytes")
    if last:
        yield last


async def _items_of(stream: Stream) -> AsyncGenerator[object, None]:
    if isinstance(stream, AsyncIterable):
        async for item in stream:
            yield item
    elif hasattr(stream, "read"):
        while chunk := await asyncio.to_thread(stream.read, _CHUNK_BYTES):
            yield chunk
    else:
        items, end = iter(stream), object()
        while (taken := await asyncio.to_thread(next, items, end)) is not end:
            yield taken
