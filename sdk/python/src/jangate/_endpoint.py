"""Where the gateway is, and how to sign in to it."""

import asyncio
from collections.abc import Awaitable, Callable
from ssl import SSLCertVerificationError, SSLContext
from typing import Any, TypeAlias
from urllib.parse import quote, urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._errors import JangateError, connection_lost, from_http
from ._tasks import call

Token: TypeAlias = str | Callable[[], str | Awaitable[str]]

STEP_TIMEOUT = 30.0
# Twice the gateway's default for `limits.max_runtime_frame`.
MAX_MESSAGE_BYTES = 128 * 1024 * 1024


class Endpoint:
    def __init__(self, url: str, token: Token, ssl: SSLContext | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname:
            raise ValueError("the URL must start with http://, https://, ws:// or wss://")
        if parts.query or parts.fragment or parts.username:
            raise ValueError("the URL cannot have a query, a fragment or a user name")
        secure = "s" if parts.scheme in ("https", "wss") else ""
        self._after_scheme = f"{secure}://{parts.netloc}{parts.path.rstrip('/')}"
        self._token = token
        self.ssl = ssl if secure else None

    @property
    def can_refresh(self) -> bool:
        return callable(self._token)

    async def token(self) -> str:
        try:
            async with asyncio.timeout(STEP_TIMEOUT):
                token = await call(self._token) if callable(self._token) else self._token
        except Exception as error:
            # The outage that cut the socket may have cut off the issuer too.
            why = f"the token function failed: {error!r}"
            raise JangateError(why, kind="token_failed", retryable=True) from error
        token = token.strip() if isinstance(token, str) else ""
        if not (token and token.isascii() and token.isprintable()):
            raise JangateError("the token must be one line of ASCII", kind="unauthenticated")
        return token

    async def open_socket(self, path: str, query: dict[str, str], token: str) -> ClientConnection:
        url = f"ws{self._after_scheme}{path}?{urlencode(query)}".removesuffix("?")
        tls: dict[str, Any] = {"ssl": self.ssl} if self.ssl else {}
        try:
            return await connect(
                url,
                additional_headers={"Authorization": f"Bearer {token}"},
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                open_timeout=STEP_TIMEOUT,
                close_timeout=2,
                **tls,
            )
        except InvalidStatus as refusal:
            raise from_http(refusal.response.status_code, refusal.response.body) from None
        except (OSError, EOFError, WebSocketException) as error:
            raise unreachable(error) from error

    def http_url(self, path: str) -> str:
        return f"http{self._after_scheme}{path}"


def segment(name: str) -> str:
    """An id as one part of a path."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def unreachable(error: Exception) -> JangateError:
    failure = connection_lost(f"cannot reach the gateway: {str(error) or type(error).__name__}")
    cause: BaseException | None = error
    while cause and not isinstance(cause, SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    failure.retryable = cause is None
    return failure
