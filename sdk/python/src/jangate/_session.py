"""A conversation, which follows its client from one lease to the next."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypedDict, TypeVar, overload

from pydantic import TypeAdapter
from pydantic.alias_generators import to_camel

from ._calls import Handlers
from ._errors import JangateError, NeverRanError
from ._lease import Lease
from ._lease_supply import LeaseSupply
from ._link import Params
from ._output import OutputSchema
from ._tools import declarations
from ._turn import Turn
from .wire.messages import Content, Message, Origin, ThreadMessage
from .wire.params import HistoryChange, Permissions, ReasoningEffort

T = TypeVar("T")
_INVALID_PARAMS = -32602


class ModelSettings(TypedDict, total=False):
    """How the model is asked. The profile has to have `client_settings`."""

    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    reasoning_effort: ReasoningEffort | None


class SessionOptions(TypedDict, total=False):
    """The params of `session/start`. None leaves one to the saved thread, or the profile."""

    model: str | None
    thread_id: str | None
    system_prompt: str | None
    cwd: str | None
    ephemeral: bool | None
    builtins: bool | None
    subagents: bool | None
    permissions: Permissions | None
    toolsets: Sequence[str] | None
    settings: ModelSettings | None


class MessageCount(int):
    """How many messages a history has after a change."""

    # The thread that holds the old history, if `backup` made one.
    backup_thread_id: str | None = None


def wire_params(options: Params, known: frozenset[str], what: str) -> dict[str, Any]:
    """The options that are not None, under their names on the wire."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown {what}: {', '.join(sorted(unknown))}")
    params = _given({to_camel(key): it for key, it in options.items()})
    if "settings" in params:
        known = ModelSettings.__optional_keys__
        params["settings"] = wire_params(params["settings"], known, "settings")
    return params


def _given(params: Params) -> dict[str, Any]:
    return {key: it for key, it in params.items() if it is not None}


class Session:
    """Made by `Client.session` and `Client.resume_session`. Its `id` is also its thread's."""

    def __init__(
        self,
        supply: LeaseSupply,
        handlers: Handlers,
        *,
        params: dict[str, Any] | None = None,
        session_id: str = "",
        model: str = "",
        declares_tools: bool,
    ) -> None:
        self.id = session_id
        self.model = model
        self._supply, self._handlers = supply, handlers
        # None if the options are those saved with the thread.
        self._params = params
        self._declares_tools = declares_tools
        self._opening = asyncio.Lock()
        self._was_open = False
        self._is_closed = False

    @overload
    def send(
        self,
        input: Content,
        *,
        message_id: str | None = None,
        origin: Origin | None = None,
        max_steps: int | None = None,
        history: HistoryChange | None = None,
        output_schema: type[T] | TypeAdapter[T],
    ) -> Turn[T]: ...

    @overload
    def send(
        self,
        input: Content,
        *,
        message_id: str | None = None,
        origin: Origin | None = None,
        max_steps: int | None = None,
        history: HistoryChange | None = None,
        output_schema: object = None,
    ) -> Turn: ...

    def send(
        self,
        input: Content,
        *,
        message_id: str | None = None,
        origin: Origin | None = None,
        max_steps: int | None = None,
        history: HistoryChange | None = None,
        output_schema: object = None,
    ) -> Turn:
        """Starts a turn. A refusal is raised by the turn's iterator and by its `result`.

        With `history` it runs on a changed history, and the old one stays until it has an answer.
        `output_schema` is a JSON Schema, or any type that Pydantic reads.
        """
        schema = None if output_schema is None else OutputSchema(output_schema)
        turn = self._new_turn(input)
        options = {"messageId": message_id, "origin": origin, "maxSteps": max_steps}
        turn._begin(self._on_lease, _given({**options, "history": history}), schema)
        return turn

    async def set_model(self, model: str) -> None:
        self.model = (await self._request("session/model/set", {"model": model}))["model"]

    async def set_history(
        self,
        messages: Iterable[ThreadMessage | Message] = (),
        *,
        keep: int,
        expect: int | None = None,
        backup: bool = False,
    ) -> MessageCount:
        """Keeps the first `keep` messages and adds `messages`, if there are `expect` at present."""
        params = {"keep": keep, "messages": list(messages), "expect": expect, "backup": backup}
        result = await self._request("session/history/set", _given(params))
        count = MessageCount(result["messages"])
        count.backup_thread_id = result.get("backupThreadId")
        return count

    async def close(self) -> None:
        """Frees the live session. Its saved thread stays."""
        lease = self._supply.current
        if not self._is_closed and lease and lease.sessions.get(self.id) is self:
            with suppress(NeverRanError):
                await lease.request("session/archive", {"sessionId": self.id})
            lease.sessions.pop(self.id, None)
        self._is_closed = True

    def _new_turn(self, input: Content | None) -> Turn:
        return Turn(self.id, input, self._handlers, self._supply.settings.max_unread_bytes)

    async def _request(self, method: str, params: Params) -> Any:
        own_params = {"sessionId": self.id, **params}
        return await self._on_lease(lambda lease: lease.request(method, own_params))

    async def _on_lease(self, work: Callable[[Lease], Awaitable[T]]) -> T:
        if self._is_closed:
            raise JangateError("the session is closed, or its thread was deleted", kind="closed")

        async def open_then_work(lease: Lease) -> T:
            await self._open_on(lease)
            return await work(lease)

        return await self._supply.run(open_then_work)

    async def _open_on(self, lease: Lease) -> None:
        async with self._opening:
            if lease.sessions.get(self.id) is not self:
                await (self._resume(lease) if self._params is None else self._start(lease))
                self._mark_open(lease)

    def _mark_open(self, lease: Lease) -> None:
        lease.sessions[self.id] = self
        self._was_open = True

    async def _start(self, lease: Lease) -> None:
        params = dict(self._params or {})
        if self._declares_tools:
            params["tools"] = declarations(self._handlers.tools)
        if self._was_open:
            if params.get("ephemeral"):
                raise JangateError("an ephemeral session ends with its lease", kind="session_lost")
            params |= {"threadId": self.id, "model": self.model or None}
        started = await lease.request("session/start", params)
        self.id, self.model = started["sessionId"], started.get("model", "")

    async def _resume(self, lease: Lease) -> None:
        own = {"sessionId": self.id}
        try:
            model = (await lease.request("session/resume", own))["model"]
        except JangateError as error:
            if error.code == _INVALID_PARAMS and error.kind in (None, "unknown_thread"):
                error.kind = "session_lost" if self._was_open else "unknown_thread"
            raise
        if self._declares_tools:
            tools = declarations(self._handlers.tools)
            await lease.request("session/tools/set", {**own, "tools": tools})
        if self.model and self.model != model:
            changed = await lease.request("session/model/set", {**own, "model": self.model})
            model = changed["model"]
        self.model = model
