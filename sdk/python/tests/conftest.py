import socket
from collections.abc import AsyncIterator, Iterator

import pytest

from gateway import Gateway
from jangate import Client, connect
from proxy import Proxy

CONFIG = """
[profiles.default]
model = "demo/echo"
models = ["other/*"]

[profiles.hosted]
model = "demo/echo"
toolsets = ["notes"]

[profiles.trusting]
model = "demo/echo"
toolsets = ["notes"]
trusted_toolsets = ["notes"]

# Never called: sessions only name its model.
[providers.other]
base_url = "http://127.0.0.1:{port}/v1"
api_key = "none"
"""


@pytest.fixture(scope="session")
def config() -> Iterator[str]:
    with socket.socket() as placeholder:
        placeholder.bind(("127.0.0.1", 0))
        yield CONFIG.format(port=placeholder.getsockname()[1])


@pytest.fixture(scope="session")
def gateway(tmp_path_factory: pytest.TempPathFactory, config: str) -> Iterator[Gateway]:
    home = tmp_path_factory.mktemp("gateway")
    with Gateway(home, config) as shared:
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
