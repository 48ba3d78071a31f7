"""A user's API keys, over plain HTTP."""

from collections.abc import Sequence
from ssl import SSLContext
from typing import Self, cast

from ._endpoint import Endpoint, Token, segment
from ._http import Http, is_outage, never_ran
from .wire.api_keys import ApiKey, NewApiKey

_PATH = "/v1/me/keys"


class ApiKeys:
    """It holds no lease and no socket."""

    def __init__(
        self, url: str, token: Token, *, ssl: SSLContext | None = None, connect_timeout: float = 10
    ) -> None:
        self._http = Http(Endpoint(url, token, ssl), connect_timeout, connect_timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

    async def create(
        self, name: str, *, scopes: Sequence[str] | None = None, expires_at: int | None = None
    ) -> NewApiKey:
        """The result's `key` is not shown again. `expires_at` is in seconds since the Unix epoch.

        It is not sent again after a lost reply, since that could make two.
        """
        body = {"name": name, "scopes": scopes, "expiresAt": expires_at}
        made = await self._http.call(
            "POST", _PATH, body, when=lambda error: never_ran(error) and is_outage(error)
        )
        return cast(NewApiKey, made)

    async def list(self) -> list[ApiKey]:
        """Newest first."""
        return cast(list[ApiKey], (await self._http.call("GET", _PATH))["keys"])

    async def revoke(self, key_id: str) -> None:
        await self._http.call("DELETE", f"{_PATH}/{segment(key_id)}")
