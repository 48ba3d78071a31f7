"""Reading a file from the gateway, over as many connections as that takes."""

import asyncio
import os
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Self
from urllib.parse import unquote

import httpx2

from ._backoff import Backoff
from ._errors import JangateError, closed, invalid_input
from ._http import Http, Query, chunks_of
from ._progress import Progress, ProgressListener
from ._tasks import notify

# How many connections in a row may bring nothing.
_MAX_FRUITLESS_TRIES = 5


class Download:
    """Await `read` or `save`, or loop over its bytes inside `async with`.

    `name`, `media_type` and `size` are known once the file has begun to arrive.
    """

    name: str
    media_type: str
    # The bytes that will arrive. None if a proxy hides that.
    size: int | None

    def __init__(
        self,
        http: Http,
        route: str,
        query: Query,
        offset: int,
        length: int | None,
        on_progress: ProgressListener,
    ) -> None:
        self._http, self._route, self._query = http, route, query
        self._range = _range_of(offset, length)
        self._on_progress = on_progress
        self._chunks: AsyncGenerator[bytes, None] | None = None

    async def __aenter__(self) -> Self:
        if self._chunks:
            raise RuntimeError("this download is already open: loop over it")
        headers = {"Range": self._range} if self._range else {}
        self._response = await self._http.download(self._route, self._query, headers)
        given = self._response.headers
        self.name = _name_of(given.get("content-disposition", ""))
        self.media_type = given.get("content-type", "application/octet-stream")
        self.size = int(given["content-length"]) if "content-length" in given else None
        if self._range and self._response.status_code != 206 and self.size != 0:
            await self._response.aclose()
            raise JangateError("the whole file came in place of the range", kind="protocol_error")
        self._chunks = self._resumed(self._response)
        return self

    async def __aexit__(self, *_: object) -> None:
        chunks, self._chunks = self._chunks, None
        try:
            if chunks:
                await chunks.aclose()
        finally:
            await self._response.aclose()

    def __aiter__(self) -> AsyncIterator[bytes]:
        if not self._chunks:
            raise RuntimeError("loop over a download inside `async with`")
        return self._chunks

    async def read(self) -> bytes:
        async with self:
            return b"".join([chunk async for chunk in self])

    async def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a local file, which is replaced only once all of it has arrived."""
        target = Path(path)
        partial = target.with_name(f".jangate-{secrets.token_hex(8)}.part")
        try:
            async with self:
                with partial.open("xb") as file:
                    async for chunk in self:
                        await asyncio.to_thread(file.write, chunk)
            await asyncio.to_thread(partial.replace, target)
        finally:
            partial.unlink(missing_ok=True)

    async def _resumed(self, first: httpx2.Response) -> AsyncGenerator[bytes, None]:
        """After a lost connection, asks for the rest of that same version of the file."""
        version = first.headers.get("etag")
        place = re.search(r"\d+", first.headers.get("content-range", ""))
        start, loaded, fruitless_tries, backoff = int(place[0]) if place else 0, 0, 0, Backoff()
        notify(self._on_progress, Progress(0, self.size))
        while True:
            try:
                async with aclosing(chunks_of(self._response)) as chunks:
                    async for chunk in chunks:
                        loaded, fruitless_tries = loaded + len(chunk), 0
                        backoff.reset()
                        notify(self._on_progress, Progress(loaded, self.size))
                        yield chunk
                return
            except JangateError:
                if self._http.is_closed:
                    raise closed() from None
                if self.size is None or not version or fruitless_tries >= _MAX_FRUITLESS_TRIES:
                    raise
            fruitless_tries += 1
            await backoff.pause()
            rest = {"Range": f"bytes={start + loaded}-{start + self.size - 1}", "If-Range": version}
            self._response = await self._http.download(self._route, self._query, rest)
            if self._response.status_code != 206:
                raise JangateError("the file changed during its download", kind="file_changed")


def _range_of(offset: int, length: int | None) -> str | None:
    if length is None:
        return None if offset == 0 else f"bytes={offset}" if offset < 0 else f"bytes={offset}-"
    if length < 1 or offset < 0:
        raise invalid_input("length must be 1 or more, with an offset of 0 or more")
    return f"bytes={offset}-{offset + length - 1}"


def _name_of(disposition: str) -> str:
    if encoded := re.search(r"""filename\*=UTF-8''([^;"]+)$""", disposition, re.IGNORECASE):
        return unquote(encoded[1])
    plain = re.search(r'filename="([^"]*)"', disposition)
    return plain[1] if plain else ""
