"""A user's runs, over plain HTTP."""

import uuid
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from ssl import SSLContext
from typing import Self, TypedDict, TypeVar, Unpack, overload

from pydantic import TypeAdapter

from ._calls import Handlers
from ._endpoint import STEP_TIMEOUT, Endpoint, Token, segment
from ._files import Files
from ._http import Http, is_outage
from ._output import OutputSchema
from ._permissions import PermissionHandler
from ._run import Run
from ._run_options import RunOptions, run_body
from ._schedules import Schedules
from ._session import wire_params
from ._tools import ToolFunction, toolbox
from .wire.messages import Content
from .wire.runs import RunStatus

T = TypeVar("T")


class RunFilter(TypedDict, total=False):
    thread_id: str | None
    profile: str | None
    # The size of a page.
    limit: int | None


@dataclass(frozen=True)
class RunPage:
    runs: list[Run]
    # The `cursor` of the next page, if there is one.
    next_cursor: str | None


class Runs:
    """It holds no lease and no socket. Closing it leaves every run to go on."""

    def __init__(
        self,
        url: str,
        token: Token,
        *,
        ssl: SSLContext | None = None,
        connect_timeout: float = 10,
        reconnect_timeout: float = 120,
        request_timeout: float = STEP_TIMEOUT,
    ) -> None:
        endpoint = Endpoint(url, token, ssl)
        self._http = Http(endpoint, connect_timeout, reconnect_timeout, request_timeout)
        self.files = Files(self._http)
        self.schedules = Schedules(self._http)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels running tools. Whatever is pending fails with the kind `closed`."""
        await self._http.close()

    @overload
    async def start(
        self,
        input: Content,
        *,
        tools: Iterable[ToolFunction] | None = None,
        on_permission: PermissionHandler | None = None,
        output_schema: type[T] | TypeAdapter[T],
        idempotency_key: str | None = None,
        take_over: bool = False,
        **options: Unpack[RunOptions],
    ) -> Run[T]: ...

    @overload
    async def start(
        self,
        input: Content,
        *,
        tools: Iterable[ToolFunction] | None = None,
        on_permission: PermissionHandler | None = None,
        output_schema: object = None,
        idempotency_key: str | None = None,
        take_over: bool = False,
        **options: Unpack[RunOptions],
    ) -> Run: ...

    async def start(
        self,
        input: Content,
        *,
        tools: Iterable[ToolFunction] | None = None,
        on_permission: PermissionHandler | None = None,
        output_schema: object = None,
        idempotency_key: str | None = None,
        take_over: bool = False,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Starts a run in the background, and returns once the gateway has stored it."""
        key = uuid.uuid4().hex if idempotency_key is None else idempotency_key
        if not (key.isascii() and key.isprintable() and key == key.strip()):
            raise ValueError(
                "an idempotency key must be one line of ASCII, with no space around it"
            )
        box = None if tools is None else toolbox(tools)
        schema = None if output_schema is None else OutputSchema(output_schema)
        body = run_body(input, options, box, schema, has_prompt_handler=on_permission is not None)
        body["background"], headers = True, {"Idempotency-Key": key}
        state = await self._http.call("POST", "/v1/runs", body, headers=headers, when=is_outage)
        return Run(self._http, state, Handlers(box or {}, on_permission), schema, take_over)

    @overload
    async def get(
        self,
        run_id: str,
        *,
        tools: Iterable[ToolFunction] = (),
        on_permission: PermissionHandler | None = None,
        output_schema: type[T] | TypeAdapter[T],
        take_over: bool = False,
    ) -> Run[T]: ...

    @overload
    async def get(
        self,
        run_id: str,
        *,
        tools: Iterable[ToolFunction] = (),
        on_permission: PermissionHandler | None = None,
        output_schema: object = None,
        take_over: bool = False,
    ) -> Run: ...

    async def get(
        self,
        run_id: str,
        *,
        tools: Iterable[ToolFunction] = (),
        on_permission: PermissionHandler | None = None,
        output_schema: object = None,
        take_over: bool = False,
    ) -> Run:
        """With `take_over`, another process may have begun the calls that are open.

        Of those, only reads and idempotent tools are then run.
        """
        handlers = Handlers(toolbox(tools), on_permission)
        schema = None if output_schema is None else OutputSchema(output_schema)
        state = await self._http.call("GET", f"/v1/runs/{segment(run_id)}")
        return Run(self._http, state, handlers, schema, take_over)

    async def list(
        self,
        *,
        status: RunStatus | None = None,
        cursor: str | None = None,
        **filter: Unpack[RunFilter],
    ) -> RunPage:
        """One page, newest first."""
        query = wire_params(filter, RunFilter.__optional_keys__, "filters")
        query |= {"status": status, "cursor": cursor}
        page = await self._http.call("GET", "/v1/runs", query=query)
        return RunPage([Run(self._http, it) for it in page["runs"]], page.get("nextCursor"))

    async def all(
        self, *, status: RunStatus | None = None, **filter: Unpack[RunFilter]
    ) -> AsyncIterator[Run]:
        """Every run that matches, newest first. Pages are read as they are needed."""
        cursor = None
        while True:
            page = await self.list(status=status, cursor=cursor, **filter)
            for run in page.runs:
                yield run
            if (cursor := page.next_cursor) is None:
                return

    def inbox(self, **filter: Unpack[RunFilter]) -> AsyncIterator[Run]:
        """The runs that wait for an answer."""
        return self.all(status="waiting", **filter)
