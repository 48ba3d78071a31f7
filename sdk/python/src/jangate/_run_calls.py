"""The tool calls and permission prompts of one run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from ._answers import answer_call
from ._calls import Handlers
from ._errors import JangateError
from ._http import Http
from ._link import Frame, Params
from ._permissions import PermissionPrompt, answer_prompt
from .wire.runs import Output as RunRecord
from .wire.runs import Run as RunState

# The gateway has judged the answer itself. Any other failure says nothing about it.
_REFUSALS = (400, 409, 413)


class RunCalls:
    """Gives each to the app's handlers once.

    The journal says when to look, and the run's `pending` says what is open, so a replay runs
    nothing that has been answered.
    """

    def __init__(
        self,
        http: Http,
        state: RunState,
        handlers: Handlers,
        refresh: Callable[[], Awaitable[RunState]],
        respond: Callable[[Params], Awaitable[object]],
        take_over: bool,
    ) -> None:
        self._spawn, self._refresh, self._respond = http.spawn, refresh, respond
        self._tools, self._on_permission = handlers.tools, handlers.on_permission
        self._ids = {"sessionId": state.get("threadId") or "", "turnId": state["runId"]}
        # What the journal has shown, and has not been looked up in `pending`. All by request id.
        self._unchecked: dict[str, Frame] = {}
        self._open: dict[str, tuple[Frame, asyncio.Task[None]]] = {}
        # All that was given to a handler. A continued run shows its open requests again.
        self._taken: set[str] = set()
        # What another process may have begun.
        self._inherited = _pending_ids(state) if take_over else set()
        # Answers that an outage kept back, for the next loop to send.
        self._unsent: dict[str, Params] = {}
        # By subagent and call id. Loops may be at different places, so a result removes none.
        self._arguments: dict[tuple[str | None, str | None], Any] = {}
        # How to fail each loop that is reading the journal.
        self._loops: set[Callable[[JangateError], None]] = set()
        self._checker: asyncio.Task[None] | None = None
        self._is_stale = False

    @contextmanager
    def attended(self, fail: Callable[[JangateError], None]) -> Iterator[None]:
        """Serves the run during the block."""
        self._loops.add(fail)
        self._check()
        try:
            yield
        finally:
            self._loops.remove(fail)
            if not self._loops:
                self._pause()

    def observe(self, record: RunRecord) -> None:
        event, run_id = cast(Frame, record), None
        while event["type"] == "subagent":
            event, run_id = event["event"], event["run_id"]
        match event["type"]:
            case "tool_call" if self._on_permission:
                self._arguments[run_id, event["id"]] = event["args"]
            case "tool_request":
                self._show(event)
            case "permission_request":
                args = self._arguments.get((run_id, event.get("tool_call_id")))
                self._show({**event, "args": args, "run_id": run_id})
            case "permission_decision" | "tool_request_cancelled":
                self._withdraw(event["request_id"])
            case "tool_result" | "subagent_end":
                # A request may have been answered elsewhere, or withdrawn.
                self._check()
            case "result":
                self.end()

    def end(self) -> None:
        """The run has ended."""
        self._unchecked.clear()
        self._arguments.clear()
        for request_id in list(self._open):
            self._withdraw(request_id)

    def _pause(self) -> None:
        if self._checker:
            self._checker.cancel()
            self._checker = None
        # A prompt can be asked again. A tool that has begun cannot, so it goes on.
        for request_id, (event, _) in list(self._open.items()):
            if event["type"] == "permission_request":
                self._put_back(request_id, event)

    def _show(self, event: Frame) -> None:
        if event["request_id"] not in self._taken:
            self._unchecked.setdefault(event["request_id"], event)
        self._check()

    def _check(self) -> None:
        """One request is made at a time, so a replay of many calls costs few."""
        self._is_stale = True
        if (self._unchecked or self._open) and (self._checker is None or self._checker.done()):
            self._checker = self._spawn(self._compare_with_pending())

    async def _compare_with_pending(self) -> None:
        while self._is_stale and (self._unchecked or self._open):
            self._is_stale = False
            # A request that is shown after this may be newer than the reply.
            shown = list(self._unchecked)
            try:
                pending = _pending_ids(await self._refresh())
            except JangateError as error:
                self._fail(error)
                return
            for request_id in self._open.keys() - pending:
                self._withdraw(request_id)
            for request_id in shown:
                if (event := self._unchecked.pop(request_id, None)) and request_id in pending:
                    self._taken.add(request_id)
                    self._open[request_id] = event, self._spawn(self._serve(request_id, event))

    async def _serve(self, request_id: str, event: Frame) -> None:
        failure: JangateError | None = None

        async def respond(_method: str, answer: Params) -> None:
            nonlocal failure
            failure = None
            try:
                await self._respond({key: it for key, it in answer.items() if key != "details"})
            except JangateError as error:
                failure = None if error.kind == "not_pending" else error
                if error.code in _REFUSALS or error.kind == "invalid_input":
                    raise
                self._unsent[request_id] = answer

        if unsent := self._unsent.pop(request_id, None):
            with suppress(JangateError):
                await respond("", unsent)
        # What no handler here is for stays open, for a person or another process.
        elif event["type"] == "permission_request":
            if self._on_permission:
                prompt = cast(PermissionPrompt, event)
                await answer_prompt(self._tools, self._on_permission, prompt, respond)
        elif event["tool_name"] in self._tools:
            params, is_old = {**self._ids, "event": event}, request_id in self._inherited
            await answer_call(self._tools, params, respond, may_have_begun=is_old)
        self._open.pop(request_id, None)
        if failure:
            self._inherited.add(request_id)
            self._put_back(request_id, event)
            self._fail(failure)

    def _withdraw(self, request_id: str) -> None:
        if request_id in self._open:
            self._open.pop(request_id)[1].cancel()

    def _put_back(self, request_id: str, event: Frame) -> None:
        self._withdraw(request_id)
        self._taken.discard(request_id)
        self._unchecked[request_id] = event

    def _fail(self, error: JangateError) -> None:
        for fail in self._loops:
            fail(error)


def _pending_ids(state: RunState) -> set[str]:
    return {cast(Frame, event)["request_id"] for event in state["pending"]}
