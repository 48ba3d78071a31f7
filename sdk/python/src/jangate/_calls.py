"""The tool calls and permission prompts of one turn."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast, get_args

from ._answers import Request, answer_call
from ._errors import JangateError
from ._link import Frame
from ._tasks import call, is_cancelling, log, spawn
from ._tools import Tool
from .wire.events import PermissionRequest
from .wire.params import Decision


class PermissionPrompt(PermissionRequest):
    # The call's arguments, or None if the runtime does not link prompts to calls.
    args: Any
    # The subagent that asks, if one does.
    run_id: str | None


PermissionHandler: TypeAlias = Callable[
    [PermissionPrompt], Decision | bool | Awaitable[Decision | bool]
]
# Given a request's id as it arrives, returns None if the request is certainly open. Otherwise
# it returns a future of the ids that are.
Doubt: TypeAlias = Callable[[str], asyncio.Future[set[str]] | None]


@dataclass(frozen=True)
class Handlers:
    tools: dict[str, Tool]
    on_permission: PermissionHandler | None


class Calls:
    def __init__(self, handlers: Handlers, request: Request, doubt: Doubt | None = None) -> None:
        self._handlers, self._request, self._doubt = handlers, request, doubt
        # By subagent and request id.
        self._open: dict[tuple[str | None, str], asyncio.Task[None]] = {}
        # By subagent and call id, until the call has its result.
        self._arguments: dict[tuple[str | None, str | None], Any] = {}

    def observe(self, params: Frame) -> None:
        event, run_id = params["event"], None
        while event["type"] == "subagent":
            event, run_id = event["event"], event["run_id"]
        match event["type"]:
            case "tool_call":
                self._arguments[run_id, event["id"]] = event["args"]
            case "tool_result":
                self._arguments.pop((run_id, event["id"]), None)
            case "tool_request":
                work = partial(answer_call, self._handlers.tools, params, self._request)
                self._start(event.get("run_id"), event["request_id"], work)
            case "permission_request":
                args = self._arguments.get((run_id, event.get("tool_call_id")))
                prompt = cast(PermissionPrompt, {**event, "args": args, "run_id": run_id})
                self._start(run_id, event["request_id"], partial(self._answer_prompt, prompt))
            case "tool_request_cancelled":
                self._cancel(lambda _, request_id: request_id == event["request_id"])
            case "subagent_end":
                self._cancel(lambda run, _: run == event["run_id"])

    def cancel_all(self) -> None:
        self._cancel(lambda *_: True)
        self._arguments.clear()

    def _cancel(self, matches: Callable[[str | None, str], bool]) -> None:
        for key in [key for key in self._open if matches(*key)]:
            self._open.pop(key).cancel()

    def _start(
        self, run_id: str | None, request_id: str, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        open_ids = self._doubt(request_id) if self._doubt else None

        async def run() -> None:
            try:
                if open_ids is None or request_id in await asyncio.shield(open_ids):
                    await work()
            finally:
                self._open.pop((run_id, request_id), None)

        self._open[run_id, request_id] = spawn(run())

    async def _answer_prompt(self, prompt: PermissionPrompt) -> None:
        answer = {"requestId": prompt["request_id"], "decision": await self._decide(prompt)}
        try:
            await self._request("permission/respond", answer)
        except JangateError as error:
            log.info("a permission prompt was not answered: %s", error)

    async def _decide(self, prompt: PermissionPrompt) -> Decision:
        if self._handlers.on_permission is None:
            own = {it.advertised_name for it in self._handlers.tools.values()}
            return "allow_once" if prompt.get("tool_name") in own else "deny"
        try:
            decision = await call(self._handlers.on_permission, prompt)
        except (Exception, asyncio.CancelledError):  # noqa: BLE001 (a prompt needs an answer)
            if is_cancelling():
                raise asyncio.CancelledError from None
            log.exception("on_permission failed, so the call is denied")
            return "deny"
        if isinstance(decision, bool):
            return "allow_once" if decision else "deny"
        if decision in get_args(Decision):
            return cast(Decision, decision)
        log.error("on_permission returned %r, so the call is denied", decision)
        return "deny"
