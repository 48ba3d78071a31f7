"""Going on with a lease that another process held."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Unpack

from ._backoff import retry
from ._calls import Handlers, Replay
from ._client import Client
from ._endpoint import Endpoint, Token
from ._errors import JangateError
from ._lease import Lease, resume
from ._link import Link
from ._permissions import PermissionHandler
from ._session import Session
from ._settings import ConnectOptions, Settings
from ._tools import ToolFunction, toolbox
from ._turn import Turn
from .wire.results import ResumeResult


@dataclass(frozen=True)
class Takeover:
    client: Client
    sessions: dict[str, Session]
    # The running or last turn, whose events are replayed from its start.
    turn: Turn | None


@asynccontextmanager
async def take_over(
    url: str,
    token: Token,
    lease_id: str,
    *,
    tools: Iterable[ToolFunction] = (),
    on_permission: PermissionHandler | None = None,
    **options: Unpack[ConnectOptions],
) -> AsyncIterator[Takeover]:
    """Takes a lease from whoever holds it. Of its open calls, only those safe to repeat run."""
    client = Client(url, token, options)
    handlers = Handlers(toolbox(tools), on_permission)
    try:
        takeover = await _take(client, lease_id, handlers)
    except BaseException:
        await client.detach()  # Keeps the lease, so that the app can try again.
        raise
    try:
        yield takeover
    finally:
        await client.close()


async def _take(client: Client, lease_id: str, handlers: Handlers) -> Takeover:
    supply = client._supply
    attempt = partial(_resume_from_turn_start, supply.endpoint, supply.settings, lease_id)
    link, state = await retry(attempt, supply.settings.reconnect_timeout)
    # New ids go on from the old, or a later resume could not tell which requests arrived.
    highest_id = state.get("highestRequestId") or 0
    lease = Lease(supply.endpoint, supply.settings, link, lease_id, state["received"], highest_id)
    supply.adopt(lease)

    sessions = {}
    for session_id in (it["sessionId"] for it in state["sessions"]):
        session = Session(supply, handlers, session_id=session_id, declares_tools=False)
        session._mark_open(lease)
        client._sessions.add(session)
        sessions[session_id] = session

    turn = None
    record = state.get("activeTurn") or state.get("lastTurn")
    if record and (turn_id := record.get("turnId")):
        unread = supply.settings.max_unread_bytes
        turn = Turn(record["sessionId"], record.get("input"), handlers, unread)
        replay = Replay(frozenset(state["pending"]), lambda: lease.received <= state["replayEnd"])
        turn._follow(lease, turn_id, replay)
    await _fill_in_models(lease, sessions)
    return Takeover(client, sessions, turn)


async def _resume_from_turn_start(
    endpoint: Endpoint, settings: Settings, lease_id: str
) -> tuple[Link, ResumeResult]:
    link, state = await resume(endpoint, settings, {"leaseId": lease_id})
    active = state.get("activeTurn")
    if "replayEnd" not in state:
        link.drop()
        raise JangateError("the gateway is older than this SDK", kind="protocol_error")
    if active and not active.get("turnId"):
        # If the runtime went on to refuse that turn, no frame would say so.
        link.drop()
        why = "the runtime has not accepted the turn yet"
        raise JangateError(why, kind="timeout", retryable=True)
    return link, state


async def _fill_in_models(lease: Lease, sessions: dict[str, Session]) -> None:
    try:
        listed = (await lease.request("session/list", {}))["sessions"]
    except JangateError as error:
        # A profile may forbid the method, and its sessions work without their models' names.
        if error.kind == "forbidden" and not lease.end:
            return
        raise
    for summary in listed:
        if summary["id"] in sessions:
            sessions[summary["id"]].model = summary["model"]
