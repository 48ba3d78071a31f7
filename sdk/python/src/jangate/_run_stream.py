"""Reading a run's journal, over as many connections as that takes."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import nullcontext
from typing import cast

from ._backoff import Backoff
from ._errors import JangateError, closed
from ._http import Http, decode
from ._run_calls import RunCalls
from ._run_text import RunText
from ._shared_files import shared_file_of
from .wire.events import PlanEntry
from .wire.messages import SharedFile
from .wire.runs import Output as RunRecord

_READ_AHEAD = 8


class RunStream:
    """A place in a run's journal.

    Each record is read once, and a later loop goes on where the last one stopped.
    """

    def __init__(self, http: Http, path: str, calls: RunCalls | None) -> None:
        self._http, self._path, self._calls = http, path, calls
        # The files shared in the records read so far, also by subagents.
        self.files: list[SharedFile] = []
        # The entries of the last `plan` among those records.
        self.plan: list[PlanEntry] = []
        self._text = RunText()
        self._last_id = ""
        self._has_ended = False
        self._reader: _Reader | None = None

    @property
    def text(self) -> str:
        """The tokens read so far, without subagents' and those that a `step_restarted` voided."""
        return str(self._text)

    async def __aiter__(self) -> AsyncGenerator[RunRecord, None]:
        if self._reader:
            why = "another loop has begun to read this stream"
            self._reader.fail(JangateError(why, kind="taken_over"))
        if self._has_ended:
            return
        reader = self._reader = _Reader(self._http, self._path, self._last_id)
        try:
            with self._calls.attended(reader.fail) if self._calls else nullcontext():
                while not self._has_ended and (event := await reader.next()):
                    self._last_id, record = event
                    self._has_ended = record["type"] == "result"
                    self._text.add(record)
                    if record["type"] == "plan":
                        self.plan = record["entries"]
                    if file := shared_file_of(record):
                        self.files.append(file)
                    if self._calls:
                        self._calls.observe(record)
                    yield record
        finally:
            reader.fail(closed())


class _Reader:
    """Holds the connection in a task of its own, so that it can be dropped at any moment."""

    def __init__(self, http: Http, path: str, last_id: str) -> None:
        self._http, self._path, self._last_id = http, path, last_id
        self._queue: asyncio.Queue[tuple[str, RunRecord] | BaseException | None]
        self._queue = asyncio.Queue(_READ_AHEAD)
        self._has_failed = False
        self._task = http.spawn(self._read())
        self._task.add_done_callback(lambda task: self.fail(closed()) if task.cancelled() else None)

    async def next(self) -> tuple[str, RunRecord] | None:
        """The next record with its id, or None after the last."""
        item = await self._queue.get()
        if isinstance(item, BaseException):
            raise item
        return item

    def fail(self, error: JangateError) -> None:
        if self._has_failed:
            return
        self._has_failed = True
        self._task.cancel()
        while not self._queue.empty():
            self._queue.get_nowait()
        self._queue.put_nowait(error)

    async def _read(self) -> None:
        backoff = Backoff()
        try:
            while True:
                start_id, started_at = self._last_id, time.monotonic()
                if await self._read_connection():
                    break
                if self._last_id != start_id:
                    backoff.reset()
                await backoff.pause_if_flapping(started_at)
        except Exception as error:  # noqa: BLE001 (the loop that reads gets it)
            await self._queue.put(error)
        else:
            await self._queue.put(None)

    async def _read_connection(self) -> bool:
        """Says whether the run has ended, and not just the connection."""
        async with self._http.events(self._path, self._last_id) as events:
            if events is None:
                return True
            async for event in events:
                if event.event == "error":
                    # The token has ended, or the gateway is stopping. The next request learns
                    # whether that is final.
                    break
                if event.data:
                    record = _record_of(event.data)
                    await self._queue.put((event.id, record))
                    self._last_id = event.id
                    if record["type"] == "result":
                        return True
        return False


def _record_of(data: str) -> RunRecord:
    record = decode(data)
    if not (isinstance(record, dict) and isinstance(record.get("type"), str)):
        raise JangateError("an event is not a run's record", kind="protocol_error")
    return cast(RunRecord, record)
