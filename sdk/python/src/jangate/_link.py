"""One signed-in socket, and the requests and notices that end with it."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeAlias

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from ._backoff import Backoff
from ._endpoint import STEP_TIMEOUT, Endpoint
from ._errors import JangateError, connection_lost, from_close, from_rpc
from ._tasks import log, notify, spawn
from .wire.notifications import Notice

Frame: TypeAlias = dict[str, Any]
Params: TypeAlias = Mapping[str, Any]
NoticeListener: TypeAlias = Callable[[Notice], object] | None

MAX_OPEN_REQUESTS = 4096
# The runtime's limit on a line, less room for what the gateway adds.
_MAX_REQUEST_BYTES = 16 * 1024 * 1024 - 1024


def to_json(value: object) -> bytes:
    # NaN is refused here, since the gateway could not parse a frame to find its id.
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # Text that was cut inside an emoji is common, and its half character becomes U+FFFD.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def encode(request_id: int | str | None, method: str, params: Params) -> bytes:
    frame = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": dict(params)}
    if request_id is None:
        del frame["id"]
    encoded = to_json(frame)
    if len(encoded) > _MAX_REQUEST_BYTES:
        raise JangateError(f"{method} is over the limit of 16 MiB", kind="too_large")
    return encoded


def too_many_requests() -> JangateError:
    why = f"{MAX_OPEN_REQUESTS} requests are unanswered"
    return JangateError(why, kind="rate_limited", retryable=True)


def settle(answer: asyncio.Future[Any], reply: Frame) -> None:
    if "error" in reply:
        fail(answer, from_rpc(reply["error"]))
    elif not answer.done():
        answer.set_result(reply["result"])


def fail(answer: asyncio.Future[Any], error: JangateError) -> None:
    if not answer.done():
        answer.set_exception(error)


async def within(seconds: float, answer: asyncio.Future[Any]) -> Any:
    try:
        async with asyncio.timeout(seconds):
            return await answer
    except TimeoutError:
        why = f"no answer came within {seconds} seconds"
        raise JangateError(why, kind="timeout", retryable=True) from None


class Link:
    """One socket. Its own requests have string ids, so that a lease does not count their replies."""

    def __init__(
        self, endpoint: Endpoint, socket: ClientConnection, token: str, on_notice: NoticeListener
    ) -> None:
        self.opened_at = time.monotonic()
        self._endpoint, self._socket, self._token = endpoint, socket, token
        self._on_notice = on_notice
        self._ids = (f"link-{number}" for number in itertools.count(1))
        self._answers: dict[str, asyncio.Future[Any]] = {}
        # It holds at most one frame for each open request, and those are capped.
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._writer = spawn(self._write())
        self._refresher: asyncio.Task[None] | None = None
        self._has_idle_notice = False
        self._end: JangateError | None = None

    @classmethod
    async def open(
        cls, endpoint: Endpoint, path: str, query: dict[str, str], on_notice: NoticeListener
    ) -> Self:
        token = await endpoint.token()
        return cls(endpoint, await endpoint.open_socket(path, query, token), token, on_notice)

    def post(self, frame: bytes) -> None:
        """Frames go out in the order posted, which resuming relies on."""
        self._outbox.put_nowait(frame)

    def submit(self, method: str, params: Params) -> asyncio.Future[Any]:
        if self._end:
            raise self._end
        if len(self._answers) >= MAX_OPEN_REQUESTS:
            raise too_many_requests()
        request_id = next(self._ids)
        self.post(encode(request_id, method, params))
        answer = self._answers[request_id] = asyncio.get_running_loop().create_future()
        return answer

    async def request(self, method: str, params: Params) -> Any:
        return await within(STEP_TIMEOUT, self.submit(method, params))

    async def request_first(self, method: str, params: Params) -> Any:
        """Makes a request before `read` starts, and leaves the frames after its reply unread.

        Any failure drops the socket.
        """
        try:
            answer = self.submit(method, params)
            try:
                async with asyncio.timeout(STEP_TIMEOUT):
                    while not answer.done():
                        await self._receive()
            finally:
                answer.cancel()
            return answer.result()
        except BaseException as error:
            self.drop()
            if isinstance(error, TimeoutError):
                raise connection_lost(f"{method} was not answered") from None
            raise

    async def read(self, on_frame: Callable[[Frame, int], None]) -> JangateError:
        """Passes on every other frame with its size, and returns why the socket closed."""
        try:
            while True:
                if received := await self._receive():
                    on_frame(*received)
        except JangateError as error:
            self._end = error
        except (LookupError, TypeError, AttributeError) as error:
            self._end = JangateError(f"a frame is malformed: {error!r}", kind="protocol_error")
        finally:
            self.drop()
        return self._end

    async def close(self) -> None:
        """Closes with 1000, which ends a lease at once."""
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._socket.close(), 3)
        finally:
            self.drop()

    def drop(self) -> None:
        """Leaves without a close frame, so a lease stays resumable."""
        self._end = self._end or connection_lost("the connection was dropped")
        self._socket.transport.abort()
        self._writer.cancel()
        if self._refresher:
            self._refresher.cancel()
        while self._answers:
            fail(self._answers.popitem()[1], self._end)

    async def _receive(self) -> tuple[Frame, int] | None:
        try:
            text = await self._socket.recv(decode=False)
            frame: Frame = json.loads(text)
        except ConnectionClosed as closing:
            raise from_close(closing, after_idle_notice=self._has_idle_notice) from None
        except (ValueError, RecursionError) as error:
            raise JangateError("a frame is not JSON", kind="protocol_error") from error
        if answer := self._answers.pop(frame.get("id", ""), None):
            settle(answer, frame)
        elif frame.get("method") == "gateway/notice":
            self._on_gateway_notice(frame["params"])
        else:
            return frame, len(text)
        return None

    def _on_gateway_notice(self, notice: Notice) -> None:
        if notice["kind"] == "token_expiring" and self._endpoint.can_refresh:
            if self._refresher:
                self._refresher.cancel()
            self._refresher = spawn(self._refresh())
        elif notice["kind"] == "idle_timeout":
            self._has_idle_notice = True
        notify(self._on_notice, notice)

    async def _refresh(self) -> None:
        """Tries until it works, or the gateway closes the socket over the old token."""
        backoff = Backoff()
        while True:
            try:
                # A cache may hand out the old token for a while yet.
                if (token := await self._endpoint.token()) != self._token:
                    await self.request("gateway/auth", {"token": token})
                    self._token = token
                    return
            except JangateError as error:
                log.warning("the token was not refreshed: %s", error)
            await backoff.pause()

    async def _write(self) -> None:
        with suppress(ConnectionClosed):  # The reader reports it.
            while True:
                await self._socket.send(await self._outbox.get(), text=True)
