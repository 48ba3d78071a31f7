"""Runs one tool call, and sees that it gets an answer whatever the tool does."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from ._errors import JangateError
from ._link import Frame, Params
from ._tasks import is_cancelling, log
from ._tools import Tool, ToolContext, ToolError, ToolResult

Request: TypeAlias = Callable[[str, Params], Awaitable[Any]]
_MAX_ERROR_CHARS = 16 * 1024
_FAILED = "the tool failed; its log has the cause"
_NOT_JSON = "the tool ran, but its result is not JSON"
_MAY_HAVE_RUN = (
    "the client restarted before this call had a result, so it may have run; it was not run again"
)


async def answer_call(
    tools: dict[str, Tool], params: Frame, request: Request, *, may_have_begun: bool = False
) -> None:
    """`params` are those of an `item/tool_request`. If it may have begun, it must be repeatable."""
    event = params["event"]
    name = event["tool_name"]

    async def respond(result: ToolResult) -> None:
        answer = {"content": result.content, "isError": result.is_error, "details": result.details}
        await request("tool/respond", {"requestId": event["request_id"], **answer})

    is_repeatable = name in tools and tools[name].is_repeatable
    try:
        is_unsafe = may_have_begun and not is_repeatable
        await respond(_failure(_MAY_HAVE_RUN) if is_unsafe else await _run(tools, params))
        return
    except JangateError as error:
        if error.kind == "not_pending":
            return
        why = f"the tool ran, but its result cannot be sent: {error}"
    except Exception:  # noqa: BLE001 (a call needs an answer)
        log.exception("the result of the tool %s is not JSON", name)
        why = _NOT_JSON
    # The call is still open, and the turn would wait for ever.
    try:
        await respond(_failure(why))
    except JangateError as error:
        log.info("a call of %s was not answered: %s", name, error)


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
        # Only a run's calls bring a key. A turn's id is as unique as a run's.
        idempotency_key=event.get("idempotencyKey") or f"{params['turnId']}:{event['request_id']}",
    )
    try:
        value = await tools[name].run(event.get("args"), context)
    except (Exception, asyncio.CancelledError) as error:
        if is_cancelling():
            context.cancelled.set()
            raise asyncio.CancelledError from error
        if isinstance(error, ToolError):
            return _failure(str(error) or _FAILED)
        # Its text can hold secrets, and both the model and the user would see it.
        log.exception("the tool %s failed", name)
        return _failure(_FAILED)
    return _as_result(value)


def _failure(why: str) -> ToolResult:
    return ToolResult(why[:_MAX_ERROR_CHARS], is_error=True)


def _as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, str):
        return ToolResult(value)
    return ToolResult(json.dumps(value, ensure_ascii=False, default=to_jsonable_python))
