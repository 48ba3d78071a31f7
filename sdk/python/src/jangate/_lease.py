"""One runtime behind the gateway, kept across lost sockets."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

from ._backoff import Backoff, retry
from ._endpoint import Endpoint
from ._errors import JangateError, NeverRanError, closed
from ._link import (
    MAX_OPEN_REQUESTS,
    Frame,
    Link,
    Params,
    encode,
    fail,
    settle,
    too_many_requests,
    within,
)
from ._settings import Settings
from ._tasks import log, spawn
from ._version import __version__
from .wire.results import ResumeResult

_ACK_AFTER_FRAMES = 256
_ACK_AFTER_BYTES = 1024 * 1024
_HELLO = {"protocolVersion": 1, "clientInfo": {"name": "jangate-python", "version": __version__}}
# Before these closes the gateway answers every request that it has read, so the others never ran.
_ORDERLY_ENDS = {"draining", "idle", "runtime_exited"}
# The gateway is reachable but the lease is lost, so a new lease can replace it.
_GONE_ENDS = {"unknown_lease", "replay_gap"}
_RESUMABLE_ENDS = {"connection_lost", "unauthenticated", "too_large", "rate_limited", "no_capacity"}


class Listener(Protocol):
    """Follows the lease's one running turn."""

    def receive(self, method: str, params: Frame, size: int) -> None: ...
    def fail(self, error: JangateError) -> None: ...


@dataclass
class _Request:
    frame: bytes
    answer: asyncio.Future[Any]
    on_result: Callable[[Any], None] | None
    was_posted: bool = False


class Lease:
    def __init__(
        self,
        endpoint: Endpoint,
        settings: Settings,
        link: Link,
        lease_id: str,
        received: int = 0,
        highest_id: int = 0,
    ) -> None:
        self.id = lease_id
        self.end: JangateError | None = None
        self.is_retired = False
        self.listener: Listener | None = None
        # By id, the `Session` object that last opened each live session.
        self.sessions: dict[str, object] = {}
        self._endpoint, self._settings = endpoint, settings
        self._link: Link | None = link
        self._link_changed = asyncio.Event()
        self._ids = itertools.count(highest_id + 1)
        self._requests: dict[int, _Request] = {}
        # How many frames have arrived, with the one that is being read.
        self.received = self._acked = received
        self._unacked_bytes = 0
        self._reader = spawn(self._run(link))

    @classmethod
    async def open(cls, endpoint: Endpoint, settings: Settings) -> Self:
        query = {"profile": settings.profile} if settings.profile else {}
        link = await Link.open(endpoint, "/v1/rpc", query, settings.on_notice)
        # The handshake comes first, so that a lease which is lost during it ends at once.
        await link.request_first("initialize", _HELLO)
        link.post(encode(None, "initialized", {}))
        lease = await link.request_first("gateway/resumable", {})
        return cls(endpoint, settings, link, lease["leaseId"])

    def submit(
        self, method: str, params: Params, on_result: Callable[[Any], None] | None = None
    ) -> asyncio.Future[Any]:
        """`on_result` runs before the next frame is read, even if nobody waits any more."""
        if self.end:
            raise NeverRanError.because(self.end)
        if len(self._requests) >= MAX_OPEN_REQUESTS:
            raise too_many_requests()
        request_id = next(self._ids)
        frame = encode(request_id, method, params)
        request = _Request(frame, asyncio.get_running_loop().create_future(), on_result)
        self._requests[request_id] = request
        if self._link:
            request.was_posted = True
            self._link.post(frame)
        return request.answer

    async def request(
        self, method: str, params: Params, on_result: Callable[[Any], None] | None = None
    ) -> Any:
        if method.startswith("gateway/"):
            return await self._ask_gateway(method, params)
        return await within(self._settings.request_timeout, self.submit(method, params, on_result))

    def retire(self) -> None:
        """Gives the lease no more work, and closes it once its requests and its turn have ended."""
        self.is_retired = True
        if not (self.end or self._requests or self.listener):
            self._finish(closed())
            spawn(self.close())

    async def close(self, *, keep_lease: bool = False) -> None:
        self._finish(closed())
        try:
            if self._link and not keep_lease:
                await self._link.close()
        finally:
            if self._link:
                self._link.drop()
            self._reader.cancel()
        await asyncio.wait([self._reader])

    async def _ask_gateway(self, method: str, params: Params) -> Any:
        """A `gateway/*` reply is not replayed, so the request is repeated after a lost socket."""

        async def attempt() -> Any:
            while not (self._link or self.end):
                self._link_changed.clear()
                await self._link_changed.wait()
            if self.end:
                is_replaceable = self.end.kind in _ORDERLY_ENDS | _GONE_ENDS
                raise NeverRanError.because(self.end) if is_replaceable else self.end
            assert self._link
            return await self._link.request(method, params)

        def is_transient(error: JangateError) -> bool:
            return error.kind == "connection_lost" and not self.end

        return await retry(attempt, self._settings.request_timeout, is_transient)

    async def _run(self, link: Link) -> None:
        backoff = Backoff()
        try:
            while True:
                received_before = self.received
                loss = await link.read(self._receive)
                self._link = None
                if self.end or loss.kind not in _RESUMABLE_ENDS:
                    break
                log.info("resuming the lease: %s", loss)
                if self.received > received_before:
                    backoff.reset()
                await backoff.pause_if_flapping(link.opened_at)
                link = await self._resume(loss)
            self._finish(loss, never_ran=lambda _: loss.kind in _ORDERLY_ENDS)
        except JangateError as error:
            is_gone = error.kind in _GONE_ENDS
            self._finish(error, never_ran=lambda request: is_gone and not request.was_posted)
        finally:
            self._finish(closed())

    async def _resume(self, loss: JangateError) -> Link:
        params = {"leaseId": self.id, "received": self.received}
        attempt = partial(resume, self._endpoint, self._settings, params)
        link, state = await retry(attempt, self._settings.reconnect_timeout)
        highest_id = state.get("highestRequestId") or 0
        missed = {key: it for key, it in self._requests.items() if key > highest_id}
        posted = [it for it in missed.values() if it.was_posted]
        if loss.kind == "too_large" and posted:
            # The largest request closed the last socket, and would close this one too.
            fail(max(posted, key=lambda it: len(it.frame)).answer, loss)
        for request_id, request in missed.items():
            if request.answer.done():
                del self._requests[request_id]
            else:
                request.was_posted = True
                link.post(request.frame)
        self._link = link
        self._link_changed.set()
        return link

    def _receive(self, frame: Frame, size: int) -> None:
        self.received += 1
        self._unacked_bytes += size
        method = frame.get("method")
        if method is None:
            if request := self._requests.pop(frame["id"], None):
                settle(request.answer, frame)
                if request.on_result and "result" in frame:
                    request.on_result(frame["result"])
        elif listener := self.listener:
            if method == "turn/completed":
                self.listener = None
            listener.receive(method, frame.get("params", {}), size)
        if (
            self.received - self._acked >= _ACK_AFTER_FRAMES
            or self._unacked_bytes >= _ACK_AFTER_BYTES
        ):
            self._acknowledge()
        if self.is_retired:
            self.retire()

    def _acknowledge(self) -> None:
        self._acked, self._unacked_bytes = self.received, 0
        if self._link:
            # Nobody waits for the reply: an ack that is lost costs only memory.
            with suppress(JangateError):
                self._link.submit("gateway/ack", {"received": self.received}).cancel()

    def _finish(
        self, error: JangateError, never_ran: Callable[[_Request], bool] = lambda _: False
    ) -> None:
        if self.end:
            return
        self.end = error
        self._link_changed.set()
        for request in self._requests.values():
            fail(request.answer, NeverRanError.because(error) if never_ran(request) else error)
        self._requests.clear()
        if self.listener:
            self.listener.fail(error)
            self.listener = None


async def resume(
    endpoint: Endpoint, settings: Settings, params: Params
) -> tuple[Link, ResumeResult]:
    """Connects once, and resumes. The frames that follow the reply are left unread."""
    link = await Link.open(endpoint, "/v1/rpc", {"resume": "1"}, settings.on_notice)
    return link, await link.request_first("gateway/resume", params)
