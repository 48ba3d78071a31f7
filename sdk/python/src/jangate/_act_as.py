"""Tokens for a back end that acts as its users."""

from ssl import SSLContext

from ._backoff import retry
from ._endpoint import Endpoint, Token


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
    endpoint = Endpoint(url, token, ssl)
    body = {"subject": subject, "tenant": tenant, "scopes": scopes}
    issued = await retry(lambda: endpoint.request("/v1/tokens", body), connect_timeout)
    return str(issued["token"])
