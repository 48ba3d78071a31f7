"""The SDK's errors, and how each form of refusal becomes one."""

import json
from typing import Any

from websockets.exceptions import ConnectionClosed

from .wire.runs import Run

TIMED_OUT = 4408
_CLOSE_KINDS = {
    1009: ("too_large", False),
    1011: ("runtime_exited", True),
    1012: ("draining", True),
    1013: ("no_capacity", True),
    4401: ("unauthenticated", False),
    4403: ("forbidden", False),
    4409: ("taken_over", False),
    4429: ("rate_limited", True),
}
_TRANSIENT_STATUSES = {408, 429, 502, 503, 504}


class JangateError(Exception):
    """A refusal, or a failure to reach the gateway.

    `code` is the JSON-RPC code, HTTP status or close code, and None if the gateway gave none.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: str | None = None,
        code: int | None = None,
        retryable: bool = False,
        data: Any = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code = code
        self.retryable = retryable
        self.data = data


class InvalidOutputError(JangateError):
    """The model's answer does not satisfy the turn's `output_schema`."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message, kind="invalid_output")
        # All that the model wrote in the turn.
        self.text = text


class _RunError(JangateError):
    def __init__(self, run: Run) -> None:
        why = run.get("error") or {"kind": "error", "message": f"the run is {run['status']}"}
        super().__init__(why["message"], kind=why["kind"])
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        """Task queues pickle the errors of their jobs."""
        return type(self), (self.run,)


class RunFailedError(_RunError):
    """A run ended with an error. `kind` says which."""


class RunCancelledError(_RunError):
    """A run was stopped. `kind` says by what."""


class NeverRanError(JangateError):
    """The lease ended before it had the request, so another lease can take it."""

    @classmethod
    def because(cls, cause: JangateError) -> "NeverRanError":
        return cls(str(cause), kind=cause.kind, code=cause.code, retryable=True)


def closed() -> JangateError:
    return JangateError("the client is closed", kind="closed")


def invalid_input(why: str) -> JangateError:
    return JangateError(why, kind="invalid_input")


def connection_lost(why: str) -> JangateError:
    return JangateError(why, kind="connection_lost", retryable=True)


def from_rpc(error: dict[str, Any]) -> JangateError:
    data = error.get("data")
    details = data if isinstance(data, dict) else {}
    return JangateError(
        error["message"],
        kind=details.get("kind"),
        code=error["code"],
        retryable=details.get("retryable", False),
        data=data,
    )


def from_http(status: int, body: bytes | bytearray | None) -> JangateError:
    try:
        problem = json.loads(body or b"")
        detail, retryable = problem["detail"], problem["retryable"]
    except (ValueError, TypeError, KeyError):
        # The body is a proxy's error page, not the gateway's problem document.
        transient = status in _TRANSIENT_STATUSES
        kind = "unavailable" if transient else "http_error"
        return JangateError(f"HTTP status {status}", kind=kind, code=status, retryable=transient)
    return JangateError(
        detail, kind=problem.get("kind"), code=status, retryable=retryable, data=problem
    )


def from_close(closing: ConnectionClosed, *, after_idle_notice: bool = False) -> JangateError:
    if closing.sent and closing.sent.code == 1009 and not closing.rcvd_then_sent:
        return JangateError(closing.sent.reason, kind="reply_too_large", code=1009)
    # If this side closed first, as after a missed ping, the code received is only an echo.
    if closing.rcvd is None or (closing.sent and not closing.rcvd_then_sent):
        return connection_lost("the connection was lost")
    code, reason = closing.rcvd.code, closing.rcvd.reason
    kind, retryable = _CLOSE_KINDS.get(code, ("connection_lost", True))
    if code == TIMED_OUT and after_idle_notice:
        kind = "idle"
    return JangateError(reason or f"closed with {code}", kind=kind, code=code, retryable=retryable)
