"""Permission prompts: who decides, and what the model is told."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, cast, get_args

from ._answers import Request
from ._errors import JangateError
from ._tasks import call, is_cancelling, log
from ._tools import Tool
from .wire.events import PermissionRequest
from .wire.params import Decision


class PermissionPrompt(PermissionRequest):
    # The call's arguments, or None if the runtime does not link prompts to calls.
    args: Any
    # The subagent that asks, if one does.
    run_id: str | None


@dataclass(frozen=True)
class Denial:
    """Denies a call, and tells the model why."""

    reason: str


PermissionHandler: TypeAlias = Callable[
    [PermissionPrompt], Decision | Denial | bool | Awaitable[Decision | Denial | bool]
]
_NO_HANDLER = Denial(
    "this call needs approval, and the client has no on_permission handler to give it"
)


async def answer_prompt(
    tools: dict[str, Tool],
    handler: PermissionHandler | None,
    prompt: PermissionPrompt,
    request: Request,
) -> None:
    decision = await _ask(handler, prompt) if handler else _by_default(tools, prompt)
    answer = {"requestId": prompt["request_id"]}
    if isinstance(decision, Denial):
        reason, decision = str(decision.reason), "deny"
        # Jan refuses any reason and the gateway a huge one, so then the denial is sent without it.
        with suppress(JangateError):
            await request("permission/respond", answer | {"decision": decision, "reason": reason})
            return
    try:
        await request("permission/respond", answer | {"decision": decision})
    except JangateError as error:
        log.info("a permission prompt was not answered: %s", error)


def _by_default(tools: dict[str, Tool], prompt: PermissionPrompt) -> Decision | Denial:
    allowed = {it.advertised_name for it in tools.values() if it.capability != "actuator"}
    return "allow_once" if prompt.get("tool_name") in allowed else _NO_HANDLER


async def _ask(handler: PermissionHandler, prompt: PermissionPrompt) -> Decision | Denial:
    try:
        decision = await call(handler, prompt)
    except (Exception, asyncio.CancelledError):  # noqa: BLE001 (a prompt needs an answer)
        if is_cancelling():
            raise asyncio.CancelledError from None
        log.exception("on_permission failed, so the call is denied")
        return "deny"
    if isinstance(decision, bool):
        return "allow_once" if decision else "deny"
    if isinstance(decision, Denial) or decision in get_args(Decision):
        return cast(Decision | Denial, decision)
    log.error("on_permission returned %r, so the call is denied", decision)
    return "deny"
