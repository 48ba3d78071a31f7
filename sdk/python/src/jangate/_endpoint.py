"""Where the gateway is, and how to sign in to it."""

import asyncio
import json
import urllib.request
from collections.abc import Awaitable, Callable
from http.client import HTTPException
from ssl import SSLCertVerificationError, SSLContext
from typing import Any, TypeAlias
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._errors import JangateError, connection_lost, from_http
from ._tasks import call

Token: TypeAlias = str | Callable[[], str | Awaitable[str]]

STEP_TIMEOUT = 30.0
# Twice the gateway's default for `limits.max_runtime_frame`.
_MAX_FRAME_BYTES = 128 * 1024 * 1024
_MAX_BODY_BYTES = 4 * 1024 * 1024


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the token along, wherever a redirect points."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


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
        self._ssl = ssl if secure else None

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
        tls: dict[str, Any] = {"ssl": self._ssl} if self._ssl else {}
        try:
            return await connect(
                url,
                additional_headers={"Authorization": f"Bearer {token}"},
                compression=None,
                max_size=_MAX_FRAME_BYTES,
                open_timeout=STEP_TIMEOUT,
                close_timeout=2,
                **tls,
            )
        except InvalidStatus as refusal:
            raise from_http(refusal.response.status_code, refusal.response.body) from None
        except (OSError, EOFError, WebSocketException) as error:
            raise _unreachable(error) from error

    async def request(self, path: str, body: object = None) -> Any:
        """A GET, or with a body a POST."""
        headers = {"Authorization": f"Bearer {await self.token()}"}
        request = urllib.request.Request(f"http{self._after_scheme}{path}", headers=headers)
        if body is not None:
            request.data = json.dumps(body).encode()
            request.add_header("Content-Type", "application/json")
        try:
            async with asyncio.timeout(STEP_TIMEOUT):
                return await call(self._fetch, request)
        except (OSError, HTTPException) as error:
            raise _unreachable(error) from error

    def _fetch(self, request: urllib.request.Request) -> Any:
        tls = urllib.request.HTTPSHandler(context=self._ssl)
        opener = urllib.request.build_opener(_NoRedirects, tls)
        try:
            with opener.open(request, timeout=STEP_TIMEOUT) as response:
                return json.loads(response.read(_MAX_BODY_BYTES))
        except HTTPError as refusal:
            with refusal:
                raise from_http(refusal.code, refusal.read(_MAX_BODY_BYTES)) from None
        except json.JSONDecodeError as error:
            raise JangateError("the reply is not JSON", kind="protocol_error") from error


def _unreachable(error: Exception) -> JangateError:
    failure = connection_lost(f"cannot reach the gateway: {str(error) or type(error).__name__}")
    causes = (error, getattr(error, "reason", None))
    failure.retryable = not any(isinstance(it, SSLCertVerificationError) for it in causes)
    return failure
