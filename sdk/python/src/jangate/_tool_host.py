"""A service that offers a toolset to every user's sessions."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext

from ._answers import answer_call
from ._backoff import Backoff, retry
from ._endpoint import Endpoint, Token
from ._errors import JangateError
from ._link import Frame, Link, Params, within
from ._tasks import log, spawn
from ._tools import Tool, ToolFunction, declarations, toolbox


class ToolHost:
    """Made by `serve_tools`."""

    def __init__(self, endpoint: Endpoint, tools: dict[str, Tool], registration: Params) -> None:
        self._endpoint, self._tools, self._registration = endpoint, tools, registration
        self._link: Link | None = None
        self._calls: dict[str, asyncio.Task[None]] = {}
        self._stopping = asyncio.Event()
        self._failure: JangateError | None = None

    @property
    def connected(self) -> bool:
        return self._link is not None

    def stop(self) -> None:
        """Makes `wait` return. It suits `loop.add_signal_handler`."""
        self._stopping.set()

    async def wait(self) -> None:
        """Serves until `stop`. Raises if the gateway refuses the host for good."""
        await self._stopping.wait()
        if self._failure:
            raise self._failure

    async def _register(self) -> Link:
        link = await Link.open(self._endpoint, "/v1/tools", {}, None)
        await link.request_first("gateway/tools/register", self._registration)
        self._link = link
        return link

    async def _serve(self, link: Link) -> None:
        backoff = Backoff()
        try:
            while True:
                try:
                    loss = await link.read(partial(self._receive, link))
                finally:
                    # The gateway has already failed these calls, and takes no late answer.
                    self._link = None
                    while self._calls:
                        self._calls.popitem()[1].cancel()
                if self._stopping.is_set():
                    return
                log.warning("the tool host is reconnecting: %s", loss)
                await backoff.pause_if_flapping(link.opened_at)
                link = await retry(self._register, None)
        except JangateError as error:
            log.error("the tool host was refused: %s", error)
            self._failure = error
        finally:
            self.stop()

    def _receive(self, link: Link, frame: Frame, _size: int) -> None:
        if frame.get("method") == "item/tool_request":
            request_id = frame["params"]["event"]["request_id"]
            call = spawn(answer_call(self._tools, frame["params"], link.request))
            self._calls[request_id] = call
            call.add_done_callback(partial(self._forget, request_id))
        elif frame.get("method") == "item/tool_request_cancelled":
            request_id = frame["params"]["event"]["request_id"]
            if request_id in self._calls:
                self._calls.pop(request_id).cancel()

    def _forget(self, request_id: str, call: asyncio.Task[None]) -> None:
        # A restarted gateway issues the same ids again.
        if self._calls.get(request_id) is call:
            del self._calls[request_id]

    async def _drain(self, seconds: float) -> None:
        self.stop()
        if link := self._link:
            with suppress(JangateError):
                await within(seconds, link.submit("gateway/tools/drain", {}))
            await link.close()


@asynccontextmanager
async def serve_tools(
    url: str,
    token: Token,
    *,
    toolset: str,
    tools: Iterable[ToolFunction],
    max_concurrent: int | None = None,
    timeout_seconds: float | None = None,
    connect_timeout: float = 120,
    drain_timeout: float = 60,
    ssl: SSLContext | None = None,
) -> AsyncIterator[ToolHost]:
    """Registers the toolset, reconnects for as long as the block runs, and then drains."""
    box = toolbox(tools)
    registration = {
        "toolset": toolset,
        "tools": declarations(box),
        "maxConcurrent": max_concurrent,
        "timeoutSeconds": timeout_seconds,
    }
    host = ToolHost(Endpoint(url, token, ssl), box, registration)
    serving = spawn(host._serve(await retry(host._register, connect_timeout)))
    try:
        yield host
    finally:
        try:
            await host._drain(drain_timeout)
        finally:
            serving.cancel()
            await asyncio.wait([serving])
