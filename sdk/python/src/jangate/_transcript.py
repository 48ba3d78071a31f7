"""What a turn has said so far, and how it ended."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from ._calls import Calls
from ._errors import JangateError
from ._link import Frame
from ._shared_files import shared_file_of
from .wire.events import Event, PlanEntry, Usage
from .wire.messages import SharedFile
from .wire.notifications import FailureKind, StopReason

Output = TypeVar("Output", default=Any)


@dataclass(frozen=True)
class TurnResult(Generic[Output]):
    stop_reason: StopReason
    # All the tokens, without those of subagents.
    text: str
    # Why, if `stop_reason` is "error".
    error: str | None
    # The sum over all requests to the model, subagents' included.
    usage: Usage
    # The thread that holds the replaced history, if `backup` made one.
    backup_thread_id: str | None = None
    # The cause of `error`, for programs.
    kind: FailureKind | None = None
    # The answer of a completed turn that had an `output_schema`.
    output: Output | None = None
    # Those that the agent and its subagents shared.
    files: list[SharedFile] = field(default_factory=list)


class Transcript:
    """Holds a turn's unread events, up to a cap. Passing the cap fails the iterator, not the turn.

    The socket cannot be paused instead, since the app may be waiting for a reply behind the events.
    """

    def __init__(self, max_unread_bytes: int) -> None:
        self.turn_id: str | None = None
        self.calls: Calls | None = None
        # Tells an output of null from none at all.
        self.has_output = False
        self.plan: list[PlanEntry] = []
        self.ended = asyncio.Event()
        self._outcome: TurnResult | JangateError | None = None
        self._unread: deque[tuple[Event, int]] = deque()
        self._room = max_unread_bytes
        self._has_overflowed = False
        self._changed = asyncio.Event()
        self._text: list[str] = []
        self._files: list[SharedFile] = []
        self._usage: Counter[str] = Counter()

    def receive(self, method: str, params: Frame, size: int) -> None:
        if self._outcome:
            return
        if method == "turn/completed":
            self.complete(params["stopReason"], params)
        elif method.startswith("item/"):
            if self.calls:
                self.calls.observe(params)
            self._tally(params["event"])
            self._keep(params["event"], size)

    def complete(self, stop_reason: StopReason, details: Frame | None = None) -> None:
        details = details or {}
        self.has_output = "output" in details
        result = TurnResult(
            stop_reason,
            text="".join(self._text),
            error=details.get("error"),
            usage=cast(Usage, dict(self._usage)),
            backup_thread_id=details.get("backupThreadId"),
            kind=details.get("kind"),
            output=details.get("output"),
            files=self._files,
        )
        self._end(result)

    def fail(self, error: JangateError) -> None:
        self._end(error)

    async def next_event(self) -> Event | None:
        while not self._unread:
            if self._has_overflowed:
                why = "events were dropped, since more than max_unread_bytes were unread"
                raise JangateError(why, kind="overflow")
            if isinstance(self._outcome, JangateError):
                raise self._outcome
            if self._outcome:
                return None
            self._changed.clear()
            await self._changed.wait()
        event, size = self._unread.popleft()
        self._room += size
        return event

    async def result(self) -> TurnResult:
        await self.ended.wait()
        if isinstance(self._outcome, JangateError):
            raise self._outcome
        assert self._outcome
        return self._outcome

    def _tally(self, event: Event) -> None:
        if event["type"] == "token":
            self._text.append(event["text"])
        if event["type"] == "plan":
            self.plan = event["entries"]
        if file := shared_file_of(event):
            self._files.append(file)
        while event["type"] == "subagent":
            event = event["event"]
        if event["type"] == "turn_usage":
            self._usage.update({k: n for k, n in event["usage"].items() if isinstance(n, int)})

    def _keep(self, event: Event, size: int) -> None:
        self._has_overflowed |= size > self._room
        if not self._has_overflowed:
            self._unread.append((event, size))
            self._room -= size
        self._changed.set()

    def _end(self, outcome: TurnResult | JangateError) -> None:
        if self._outcome is None:
            self._outcome = outcome
            if self.calls:
                self.calls.cancel_all()
            self.ended.set()
            self._changed.set()
