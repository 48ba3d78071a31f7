"""The scenarios' verbs for runs and schedules."""

from collections.abc import AsyncIterable, Callable
from functools import partial
from typing import Any

import jangate


def run_verbs(
    argument: Any,
    options: dict[str, Any],
    the: Callable[[str], Any],
    keep: Callable[[str, Any], Any],
) -> dict[str, Callable[[], Any]]:
    """`the` gives the step's target of a kind, and `keep` makes something the newest of its kind."""
    runs, run, stream = (partial(the, it) for it in ("runs", "run", "stream"))

    def filters() -> dict[str, Any]:
        return {key.replace("threadId", "thread_id"): it for key, it in argument.items()}

    return {
        "startRun": lambda: keep("run", runs().start(argument, **options)),
        "getRun": lambda: keep("run", runs().get(argument, **options)),
        "listRuns": lambda: runs().list(**filters()),
        "allRuns": lambda: _all(runs().all(**filters())),
        "inbox": lambda: _all(runs().inbox(**filters())),
        "refresh": lambda: run().refresh(),
        "wait": lambda: run().wait(argument),
        "runResult": lambda: run().result(),
        "runOutput": lambda: run().output(),
        "answer": lambda: run().answer(argument, _answer(options)),
        "steerRun": lambda: run().steer(argument),
        "cancel": lambda: run().cancel(),
        "follow": lambda: keep("stream", run().follow()),
        "records": lambda: _records(stream(), argument),
        "readUntil": lambda: _read_until(stream(), argument),
        "text": lambda: stream().text,
        "createSchedule": lambda: runs().schedules.create(argument, **options),
        "getSchedule": lambda: runs().schedules.get(argument),
        "listSchedules": lambda: runs().schedules.list(**argument),
        "pauseSchedule": lambda: runs().schedules.pause(argument),
        "resumeSchedule": lambda: runs().schedules.resume(argument),
        "deleteSchedule": lambda: runs().schedules.delete(argument),
    }


def _answer(fields: dict[str, Any]) -> Any:
    if "content" in fields:
        return jangate.ToolResult(**fields)
    return jangate.Denial(fields["reason"]) if "reason" in fields else fields["decision"]


async def _all(items: AsyncIterable[Any]) -> list[Any]:
    return [it async for it in items]


async def _records(stream: jangate.RunStream, kind: str | None) -> list[jangate.RunRecord]:
    return [record async for record in stream if kind in (None, record["type"])]


async def _read_until(stream: jangate.RunStream, kind: str) -> jangate.RunRecord:
    async for record in stream:
        if record["type"] == kind:
            return record
    raise AssertionError(f"the run had no {kind}")
