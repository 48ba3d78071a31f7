from collections.abc import AsyncIterator, Iterator

import pytest

from gateway import Gateway
from jangate import Client, connect
from proxy import Proxy

CONFIG = """
[profiles.default]
model = "demo/echo"
schedules = true

[profiles.trusting]
model = "demo/echo"
toolsets = ["notes"]
trusted_toolsets = ["notes"]
"""


@pytest.fixture(scope="session")
def gateway(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    home = tmp_path_factory.mktemp("gateway")
    with Gateway(home, CONFIG) as shared:
        yield shared


@pytest.fixture
def token(gateway: Gateway, request: pytest.FixtureRequest) -> str:
    """Each test is a user of its own."""
    return gateway.token(request.node.name[:100])


@pytest.fixture
async def client(gateway: Gateway, token: str) -> AsyncIterator[Client]:
    async with connect(gateway.url, token) as connected:
        yield connected


@pytest.fixture
async def proxy(gateway: Gateway) -> AsyncIterator[Proxy]:
    async with Proxy(gateway) as running:
        yield running
