"""Tokens for a back end that acts as its users."""

from ssl import SSLContext

from ._endpoint import Endpoint, Token
from ._http import Http


async def act_as(
    url: str,
    token: Token,
    subject: str,
    *,
    tenant: str | None = None,
    scopes: list[str] | None = None,
    ssl: SSLContext | None = None,
    connect_timeout: float = 10,
) -> str:
    """Gets a short-lived token for another user of the issuer. `token` needs the scope `act-as`."""
    body = {"subject": subject, "tenant": tenant, "scopes": scopes}
    async with Http(Endpoint(url, token, ssl), connect_timeout) as http:
        return str((await http.call("POST", "/v1/tokens", body))["token"])
