"""A user's connection to the gateway."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Unpack, cast
from weakref import WeakSet

from ._calls import Handlers
from ._endpoint import Endpoint, Token
from ._files import Files
from ._http import Http
from ._lease_supply import LeaseSupply
from ._link import Params
from ._permissions import PermissionHandler
from ._session import Session, SessionOptions, wire_params
from ._settings import ConnectOptions, Settings
from ._threads import Threads
from ._tools import ToolFunction, toolbox
from .wire.me import Me


class Client:
    """Made by `connect`. It runs one turn at a time."""

    def __init__(self, url: str, token: Token, options: ConnectOptions) -> None:
        settings = Settings(**options)
        self._supply = LeaseSupply(Endpoint(url, token, settings.ssl), settings)
        self._sessions: WeakSet[Session] = WeakSet()
        self._http = Http(self._supply.endpoint, settings.reconnect_timeout)
        self.files = Files(self._http, settings.profile)
        self.threads = Threads(self._supply, self._forget_thread)

    @property
    def lease_id(self) -> str | None:
        """What `take_over` needs. None between one lease and the next."""
        lease = self._supply.current
        return lease.id if lease else None

    async def me(self) -> Me:
        """The user's identity, profiles, models, limits, usage and cost."""
        return cast(Me, await self._http.call("GET", "/v1/me"))

    async def request(self, method: str, params: Params | None = None) -> Any:
        """Calls any method. Start turns with `Session.send`, which answers their calls."""
        return await self._supply.request(method, params or {})

    async def session(
        self,
        *,
        tools: Iterable[ToolFunction] | None = None,
        on_permission: PermissionHandler | None = None,
        **options: Unpack[SessionOptions],
    ) -> Session:
        """Starts a session. On a saved thread, an option that is left out keeps its saved value."""
        handlers = Handlers(toolbox(tools or ()), on_permission)
        params = wire_params(options, SessionOptions.__optional_keys__, "session options")
        session = Session(self._supply, handlers, params=params, declares_tools=tools is not None)
        return await self._open(session)

    async def resume_session(
        self,
        thread_id: str,
        *,
        tools: Iterable[ToolFunction] | None = None,
        on_permission: PermissionHandler | None = None,
        model: str | None = None,
    ) -> Session:
        """Goes on with a saved thread, with the options of its last turn but for those given."""
        handlers = Handlers(toolbox(tools or ()), on_permission)
        session = Session(
            self._supply,
            handlers,
            session_id=thread_id,
            model=model or "",
            declares_tools=tools is not None,
        )
        return await self._open(session)

    async def close(self) -> None:
        """Ends the lease. Whatever is pending fails with the kind `closed`."""
        async with self._http:
            await self._supply.close()

    async def detach(self) -> None:
        """Like `close`, but the lease and its turn go on, for `take_over`."""
        async with self._http:
            await self._supply.close(keep_lease=True)

    async def _open(self, session: Session) -> Session:
        await self._supply.run(session._open_on)
        self._sessions.add(session)
        return session

    def _forget_thread(self, thread_id: str) -> None:
        # Otherwise its session would bring the thread back on the next lease.
        for session in self._sessions:
            session._is_closed |= session.id == thread_id
        if lease := self._supply.current:
            lease.sessions.pop(thread_id, None)


@asynccontextmanager
async def connect(
    url: str, token: Token, **options: Unpack[ConnectOptions]
) -> AsyncIterator[Client]:
    """Signs in and takes a lease. A token function is called whenever a token is needed."""
    client = Client(url, token, options)
    try:
        await client._supply.start()
        yield client
    finally:
        await client.close()
