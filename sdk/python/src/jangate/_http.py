"""The gateway's HTTP routes, each tried again and again through an outage."""

import asyncio
import functools
import json
import ssl
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
)
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, Self, TypeAlias, TypeVar

import httpx2

from ._backoff import retry
from ._endpoint import MAX_MESSAGE_BYTES, STEP_TIMEOUT, Endpoint, unreachable
from ._errors import JangateError, closed, from_http, invalid_input
from ._link import to_json
from ._tasks import spawn

T = TypeVar("T")
# Says after which of the failures that may pass a request is sent again.
When: TypeAlias = Callable[[JangateError], bool]
Query: TypeAlias = Mapping[str, object]


def never_ran(error: JangateError) -> bool:
    """The gateway itself refused the request, or it was never sent."""
    was_not_sent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return was_not_sent or error.kind == "token_failed" or error.data is not None


def is_outage(error: JangateError) -> bool:
    """A limit or a busy thread can last for long, so the app decides about those."""
    return error.code not in (409, 429)


class Http:
    """A pool of connections, and the tasks that use it."""

    def __init__(
        self,
        endpoint: Endpoint,
        connect_timeout: float,
        reconnect_timeout: float = 0,
        request_timeout: float = STEP_TIMEOUT,
    ) -> None:
        self._endpoint = endpoint
        self._patience, self._reconnect_timeout = connect_timeout, reconnect_timeout
        self._request_timeout = request_timeout
        # Each run that is followed holds a connection, so a cap would starve their answers.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        self._client = httpx2.AsyncClient(verify=endpoint.ssl or _default_tls(), limits=limits)
        self._tasks: set[asyncio.Task[None]] = set()
        self.is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self.is_closed = True
        for task in self._tasks:
            task.cancel()
        try:
            if others := self._tasks - {asyncio.current_task()}:
                # A tool may ignore its cancellation.
                await asyncio.wait(others, timeout=2)
        finally:
            await self._client.aclose()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The task is cancelled by `close`."""
        task = spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self.is_closed:
            task.cancel()
        return task

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        hold: float = 0,
        when: When | None = None,
    ) -> Any:
        """`hold` is for how many seconds the gateway may keep its reply back on purpose."""
        request = self._client.build_request(
            method,
            self.url(path),
            params=_given(query or {}),
            content=None if body is None else _encode(body),
            headers={**({"Content-Type": "application/json"} if body else {}), **(headers or {})},
            timeout=self._request_timeout + hold,
        )

        async def attempt() -> Any:
            response = await self._send(request)
            content = await _read(response)
            return None if response.status_code == 204 else decode(content)

        return await self._persist(attempt, hold, when)

    @asynccontextmanager
    async def events(
        self, path: str, last_id: str
    ) -> AsyncIterator[AsyncIterator[httpx2.ServerSentEvent] | None]:
        """None if no event follows `last_id`."""
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
        url, timeout = self.url(path), self._request_timeout
        request = self._client.build_request("GET", url, headers=headers, timeout=timeout)
        response = await self._persist(lambda: self._send(request), 0, None)
        try:
            yield None if response.status_code == 204 else _events_of(response)
        finally:
            await response.aclose()

    async def upload(
        self,
        path: str,
        query: Query,
        chunks: Callable[[], AsyncGenerator[bytes, None]],
        size: int | None,
        *,
        can_repeat: bool,
    ) -> Any:
        """Calls `chunks` for each try. It may take any time, as long as it is never silent."""
        headers = {"Content-Type": "application/octet-stream"}
        headers |= {} if size is None else {"Content-Length": str(size)}
        refusal: JangateError | None = None

        async def attempt() -> Any:
            nonlocal refusal
            if refusal:
                raise refusal
            try:
                async with aclosing(self._until_closed(chunks())) as content:
                    request = self._client.build_request(
                        "PUT",
                        self.url(path),
                        params=_given(query),
                        content=content,
                        headers=headers,
                        timeout=self._request_timeout,
                    )
                    return decode(await _read(await self._send(request)))
            except JangateError as error:
                refusal = None if can_repeat else error
                raise closed() if self.is_closed else error from error.__cause__

        deadline = time.monotonic() + self._patience

        def when(error: JangateError) -> bool:
            return can_repeat and error.kind != "quota_exceeded" and time.monotonic() < deadline

        return await self._persist(attempt, None, when)

    async def download(
        self, path: str, query: Query, headers: Mapping[str, str]
    ) -> httpx2.Response:
        """Gives the response with its body unread, for `chunks_of`. The caller closes it."""
        request = self._client.build_request(
            "GET",
            self.url(path),
            params=_given(query),
            # Sizes and ranges count the file's own bytes.
            headers={"Accept-Encoding": "identity", **headers},
            timeout=self._request_timeout,
        )
        return await self._persist(lambda: self._send(request), 0, None)

    def url(self, path: str) -> str:
        return self._endpoint.http_url(path)

    async def _until_closed(
        self, chunks: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        async with aclosing(chunks):
            async for chunk in chunks:
                if self.is_closed:
                    raise closed()
                yield chunk

    async def _persist(
        self, attempt: Callable[[], Awaitable[T]], hold: float | None, when: When | None
    ) -> T:
        """With no `hold`, no try is cut short, and `when` has to say when to give up."""
        # A token function may have returned a stale token, so it is asked once more.
        has_spare_token = self._endpoint.can_refresh

        def is_transient(error: JangateError) -> bool:
            nonlocal has_spare_token
            if error.code == 401 and has_spare_token:
                has_spare_token = False
                return True
            return error.retryable and (when is None or when(error))

        seconds = None if hold is None else self._patience + hold
        result = await retry(attempt, seconds, is_transient)
        self._patience = self._reconnect_timeout or self._patience
        return result

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        """Gives a response that succeeded, with its body unread. Redirects are not followed."""
        request.headers["Authorization"] = f"Bearer {await self._endpoint.token()}"
        if self.is_closed:
            raise closed()
        with _as_jangate_errors():
            response = await self._client.send(request, stream=True)
        if not response.is_success:
            raise from_http(response.status_code, await _read(response))
        return response


def decode(content: str | bytes | bytearray) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise JangateError("the reply is not JSON", kind="protocol_error") from error


def _encode(body: object) -> bytes:
    try:
        return to_json(body)
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid_input(f"the input is not JSON: {error}") from error


def _given(query: Query) -> dict[str, str]:
    return {key: str(it) for key, it in query.items() if it is not None}


async def chunks_of(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    try:
        with _as_jangate_errors():
            async for chunk in response.aiter_bytes():
                yield chunk
    finally:
        await response.aclose()


async def _read(response: httpx2.Response) -> bytearray:
    content = bytearray()
    async with aclosing(chunks_of(response)) as chunks:
        async for chunk in chunks:
            content += chunk
            if len(content) > MAX_MESSAGE_BYTES:
                raise JangateError("the reply is over 128 MiB", kind="reply_too_large")
    return content


async def _events_of(response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
    """Ends without an error if the connection is lost."""
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        raise JangateError("the reply is not an event stream", kind="protocol_error")
    try:
        async for event in httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES):
            yield event
    except httpx2.SSEError as error:
        raise JangateError("an event is over 128 MiB", kind="reply_too_large") from error
    except (httpx2.RequestError, OSError):
        return


@contextmanager
def _as_jangate_errors() -> Iterator[None]:
    try:
        yield
    except (httpx2.RequestError, OSError) as error:
        raise unreachable(error) from error


@functools.cache
def _default_tls() -> ssl.SSLContext:
    """What sockets trust too. It is made once, since reading the roots blocks the loop."""
    return ssl.create_default_context()
