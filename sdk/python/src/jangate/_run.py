"""One run in the gateway: waiting for it, answering it, and how it ended."""

import math
import time
from dataclasses import dataclass
from typing import Any, Generic, cast

from ._backoff import Backoff
from ._calls import Handlers
from ._endpoint import segment
from ._errors import InvalidOutputError, JangateError, RunCancelledError, RunFailedError
from ._http import Http, never_ran
from ._link import Params
from ._output import OutputSchema
from ._permissions import Denial
from ._run_calls import RunCalls
from ._run_stream import RunStream
from ._tools import ToolResult
from ._transcript import Output
from .wire.events import PermissionRequestEvent, ToolRequestEvent, Usage
from .wire.messages import SharedFile
from .wire.params import Decision
from .wire.runs import Run as RunState

# Proxies cut a request that is silent for much longer.
_LONGEST_POLL = 25.0
# How long the gateway waits for a cancelled run to end.
_CANCEL_WAIT = 15.0
_WORKING = ("queued", "running")


@dataclass(frozen=True)
class RunResult:
    # The answer: what the model wrote in its last step.
    text: str
    # With that of subagents.
    usage: Usage
    # The dollars charged for it. None if its model has no price.
    cost: float | None


class Run(Generic[Output]):
    """Made by `Runs`. The run goes on whatever becomes of this object, until `cancel`."""

    def __init__(
        self,
        http: Http,
        state: RunState,
        handlers: Handlers | None = None,
        schema: OutputSchema | None = None,
        take_over: bool = False,
    ) -> None:
        self.id = state["runId"]
        # The run as the gateway last gave it.
        self.state = state
        self._http, self._schema = http, schema
        self._path = f"/v1/runs/{segment(self.id)}"
        self._calls: RunCalls | None = None
        if handlers and (handlers.tools or handlers.on_permission):
            self._calls = RunCalls(http, state, handlers, self.refresh, self._respond, take_over)

    @property
    def pending(self) -> list[PermissionRequestEvent | ToolRequestEvent]:
        """The prompts and calls that were open in `state`."""
        return cast(list[PermissionRequestEvent | ToolRequestEvent], self.state["pending"])

    async def refresh(self) -> RunState:
        return await self._call("GET", "")

    async def wait(self, timeout: float | None = None) -> RunState:
        """Waits until the run has ended or needs an answer, or for `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        backoff = Backoff()
        while True:
            asked_at = time.monotonic()
            hold = max(min(deadline - asked_at, _LONGEST_POLL), 0.001)
            query = {"wait": f"{math.ceil(hold * 1000)}ms"}
            state = await self._call("GET", "", query=query, hold=hold)
            if state["status"] not in _WORKING or time.monotonic() >= deadline:
                return state
            if time.monotonic() - asked_at < hold / 2:
                # A gateway that is stopping replies at once.
                await backoff.pause(at_most=deadline - time.monotonic())

    def follow(self) -> RunStream:
        """The run's records from its start. Its handlers serve it while a loop reads them."""
        return RunStream(self._http, f"{self._path}/events", self._calls)

    async def result(self) -> RunResult:
        """Serves the run until it ends. Raises `RunFailedError` or `RunCancelledError`."""
        if not _has_ended(self.state):
            await self.wait()
        if not _has_ended(self.state):
            # `wait` returns at once while a run waits, so now the journal says when it ends.
            await self._read_to_end()
            await self.refresh()
        state = self.state
        if state["status"] == "completed":
            return RunResult(state.get("result") or "", state["usage"], state.get("cost"))
        raise RunCancelledError(state) if state["status"] == "cancelled" else RunFailedError(state)

    async def output(self) -> Output:
        """Like `result`, but gives the answer that satisfies `output_schema`."""
        try:
            result = await self.result()
        except RunFailedError as error:
            if error.kind == "invalid_output":
                raise InvalidOutputError(str(error), self.state.get("result") or "") from error
            raise
        output = self.state.get("output")
        if self._schema:
            return cast(Output, self._schema.convert(output, result.text))
        if output is None:
            raise JangateError("the run had no output_schema", kind="no_output")
        return cast(Output, output)

    async def files(self) -> list[SharedFile]:
        """Serves the run until it ends, however it does, and gives the files that it shared."""
        return (await self._read_to_end()).files

    async def answer(
        self, request_id: str, answer: bool | Decision | Denial | ToolResult
    ) -> RunState:
        """Answers one of `pending`: a prompt with a decision, or a call with its result."""
        fields: dict[str, Any]
        match answer:
            case bool():
                fields = {"decision": "allow_once" if answer else "deny"}
            case Denial(reason):
                fields = {"decision": "deny", "reason": reason}
            case ToolResult(content, is_error):
                fields = {"content": content, "isError": is_error}
            case _:
                fields = {"decision": answer}
        return await self._respond({"requestId": request_id, **fields})

    async def steer(self, text: str) -> RunState:
        """Adds a message to the model's next request.

        It is not sent again after a lost reply, since it would count twice.
        """
        return await self._call("POST", "/steer", body={"input": text}, when=never_ran)

    async def cancel(self) -> RunState:
        """Stops the run, unless it has ended."""
        return await self._call("POST", "/cancel", hold=_CANCEL_WAIT)

    async def _read_to_end(self) -> RunStream:
        stream = self.follow()
        async for _ in stream:
            pass
        return stream

    async def _respond(self, answer: Params) -> RunState:
        return await self._call("POST", "/answers", body=answer)

    async def _call(self, method: str, route: str, **options: Any) -> RunState:
        state: RunState = await self._http.call(method, self._path + route, **options)
        # Replies can overtake each other.
        is_newer = _has_ended(state) or state["updatedAt"] >= self.state["updatedAt"]
        if is_newer and not _has_ended(self.state):
            self.state = state
        if self._calls and _has_ended(state):
            self._calls.end()
        return state


def _has_ended(state: RunState) -> bool:
    return state["status"] in ("completed", "failed", "cancelled")
