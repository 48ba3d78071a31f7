"""Runs one tool call, and sees that it gets an answer whatever the tool does."""

import asyncio
import dataclasses
import datetime
import enum
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from ._errors import JangateError
from ._link import Frame, Params
from ._tasks import is_cancelling, log
from ._tools import Tool, ToolContext, ToolResult

Request: TypeAlias = Callable[[str, Params], Awaitable[Any]]
_MAX_ERROR_CHARS = 16 * 1024


async def answer_call(tools: dict[str, Tool], params: Frame, request: Request) -> None:
    """`params` are those of an `item/tool_request`."""
    event = params["event"]

    async def respond(result: ToolResult) -> None:
        answer = {"content": result.content, "isError": result.is_error, "details": result.details}
        await request("tool/respond", {"requestId": event["request_id"], **answer})

    result = await _run(tools, params)
    try:
        await respond(result)
    except (JangateError, TypeError, ValueError, RecursionError) as error:
        if isinstance(error, JangateError) and error.kind == "not_pending":
            return
        # A refused answer leaves the call open, and the turn would wait for ever.
        try:
            await respond(_failure(f"the tool ran, but its result cannot be sent: {error}"))
        except JangateError as second_error:
            log.info("a call of %s was not answered: %s", event["tool_name"], second_error)


async def _run(tools: dict[str, Tool], params: Frame) -> ToolResult:
    event = params["event"]
    name = event["tool_name"]
    if name not in tools:
        return _failure(f"this client has no tool `{name}`")
    context = ToolContext(
        session_id=params["sessionId"],
        turn_id=params["turnId"],
        run_id=event.get("run_id"),
        caller=params.get("caller"),
        traceparent=params.get("traceparent"),
    )
    try:
        return _as_result(await tools[name].run(event.get("args"), context))
    except (Exception, asyncio.CancelledError) as error:
        if is_cancelling():
            context.cancelled.set()
            raise asyncio.CancelledError from error
        log.info("the tool %s failed", name, exc_info=True)
        return _failure(f"{type(error).__name__}: {error}")


def _failure(why: str) -> ToolResult:
    return ToolResult(why[:_MAX_ERROR_CHARS], is_error=True)


def _as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, str):
        return ToolResult(value)
    return ToolResult(json.dumps(value, ensure_ascii=False, default=_as_json))


def _as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    raise TypeError(f"the tool ran, but returned a {type(value).__name__}, which is not JSON")
