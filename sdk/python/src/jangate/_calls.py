"""The tool calls and permission prompts of one turn."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from ._answers import Request, answer_call
from ._link import Frame
from ._permissions import PermissionHandler, PermissionPrompt, answer_prompt
from ._tasks import spawn
from ._tools import Tool


@dataclass(frozen=True)
class Replay:
    """The frames of a turn that another process began, which a takeover receives again."""

    # The calls and prompts that were open at the takeover. The replay's others are answered.
    pending: frozenset[str] = frozenset()
    # Whether the frame that is being read belongs to the replay.
    is_running: Callable[[], bool] = field(default=lambda: False)


@dataclass(frozen=True)
class Handlers:
    tools: dict[str, Tool]
    on_permission: PermissionHandler | None


class Calls:
    def __init__(self, handlers: Handlers, request: Request, replay: Replay) -> None:
        self._tools, self._on_permission = handlers.tools, handlers.on_permission
        self._request, self._replay = request, replay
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
                is_old = event["request_id"] in self._replay.pending
                work = partial(
                    answer_call, self._tools, params, self._request, may_have_begun=is_old
                )
                self._start(event.get("run_id"), event["request_id"], work)
            case "permission_request":
                args = self._arguments.get((run_id, event.get("tool_call_id")))
                prompt = cast(PermissionPrompt, {**event, "args": args, "run_id": run_id})
                ask = partial(
                    answer_prompt, self._tools, self._on_permission, prompt, self._request
                )
                self._start(run_id, event["request_id"], ask)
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
        if self._replay.is_running() and request_id not in self._replay.pending:
            return

        async def run() -> None:
            try:
                await work()
            finally:
                self._open.pop((run_id, request_id), None)

        self._open[run_id, request_id] = spawn(run())
