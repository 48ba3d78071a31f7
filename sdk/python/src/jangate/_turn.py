"""One turn: its start, its events, and the ways to change its course."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Self, TypeAlias, cast

from ._calls import Calls, Handlers, Replay
from ._errors import JangateError, closed
from ._lease import Lease
from ._link import Params
from ._output import OutputSchema, why_no_output
from ._tasks import spawn
from ._transcript import Output, Transcript, TurnResult
from .wire.events import Event, PlanEntry
from .wire.messages import Content

# Runs the work on a lease where the session is open.
OnLease: TypeAlias = Callable[[Callable[[Lease], Awaitable[None]]], Awaitable[None]]


class Turn(Generic[Output]):
    """An async iterator of events. The turn runs whether or not they are read."""

    def __init__(
        self, session_id: str, input: Content | None, handlers: Handlers, max_unread_bytes: int
    ) -> None:
        self.session_id = session_id
        self.input = input
        self._handlers = handlers
        self._transcript = Transcript(max_unread_bytes)
        self._output_schema: OutputSchema | None = None
        self._result: TurnResult[Output] | None = None
        self._lease: Lease | None = None
        self._starter: asyncio.Task[None] | None = None
        self._is_offered = False
        self._is_aborted = False

    @property
    def id(self) -> str | None:
        """None until the runtime has accepted the turn."""
        return self._transcript.turn_id

    @property
    def done(self) -> bool:
        return self._transcript.ended.is_set()

    @property
    def plan(self) -> list[PlanEntry]:
        """The entries of the latest `plan` event, read or not. Only an ACP agent has a plan."""
        return self._transcript.plan

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = await self._transcript.next_event()
        if event is None:
            raise StopAsyncIteration
        return event

    async def result(self) -> TurnResult[Output]:
        """Waits for the end. Raises if the turn was refused, or its end cannot be known."""
        result = await self._transcript.result()
        if self._result is None:
            self._result = self._output_schema.parse(result) if self._output_schema else result
        return self._result

    async def output(self) -> Output:
        """The answer that satisfies `output_schema`. Raises if the turn ended without one."""
        result = await self.result()
        if result.stop_reason != "completed" or not self._transcript.has_output:
            raise why_no_output(result)
        return cast(Output, result.output)

    async def abort(self) -> None:
        """Interrupts the turn, and returns once it has ended. Does nothing if it already has."""
        self._is_aborted = True
        if self._starter and not (self._is_offered or self._lease):
            self._transcript.complete("interrupted")
            self._starter.cancel()
        if lease := await self._running_on():
            try:
                await lease.request("turn/interrupt", {"sessionId": self.session_id})
            except JangateError:
                if not self.done:
                    raise

    async def steer(self, text: str) -> None:
        """Adds a message to the model's next request in this turn."""
        lease = await self._running_on()
        if lease is None:
            raise JangateError("the turn has ended", kind="turn_ended")
        await lease.request("turn/steer", {"sessionId": self.session_id, "input": text})

    async def _running_on(self) -> Lease | None:
        if self._starter:
            await asyncio.wait([self._starter])
        return None if self.done else self._lease

    def _begin(self, on_lease: OnLease, options: Params, schema: OutputSchema | None) -> None:
        if schema:
            self._output_schema, options = schema, {**options, "outputSchema": schema.json_schema}

        async def start() -> None:
            try:
                await on_lease(partial(self._offer, options))
            except JangateError as error:
                self._transcript.fail(error)
            except (TypeError, ValueError, RecursionError) as error:
                why = f"the input is not JSON: {error}"
                self._transcript.fail(JangateError(why, kind="invalid_input"))
            finally:
                if self._lease is None:
                    self._transcript.fail(closed())

        self._starter = spawn(start())

    async def _offer(self, options: Params, lease: Lease) -> None:
        def on_accepted(result: Any) -> None:
            if self.done:
                # The app has already seen this turn fail, so nobody would answer its calls.
                with suppress(JangateError):
                    lease.submit("turn/interrupt", {"sessionId": self.session_id}).cancel()
            else:
                self._follow(lease, result["turnId"], Replay())

        self._is_offered = True
        try:
            params = {"sessionId": self.session_id, "input": self.input, **options}
            await lease.request("turn/start", params, on_accepted)
        except JangateError:
            if not self._is_aborted:
                raise
            self._transcript.complete("interrupted")
        finally:
            self._is_offered = False

    def _follow(self, lease: Lease, turn_id: str, replay: Replay) -> None:
        self._lease = lease
        self._transcript.turn_id = turn_id
        self._transcript.calls = Calls(self._handlers, lease.request, replay)
        lease.listener = self._transcript
