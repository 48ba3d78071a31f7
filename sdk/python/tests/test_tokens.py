import asyncio
from collections.abc import Iterator

import pytest

from gateway import Gateway
from jangate import connect, serve_tools
from proxy import Proxy
from support import Gate, call, failure_of, text_of


@pytest.fixture(scope="module")
def gateway(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    with Gateway(tmp_path_factory.mktemp("tokens"), auth__expiry_grace="100ms") as strict:
        yield strict


async def test_expiring_tokens(gateway: Gateway) -> None:
    """The cases run together, since each has to wait for a token to expire."""
    # This one expires last, so the others' first tokens are void by the time that it has.
    tokens = [gateway.token("ada", "--scope", "tools:notes", "--ttl", f"{n}s") for n in (3, 4)]
    short, latest = tokens
    long = gateway.token("ada", "--scope", "tools:notes")
    gate = Gate()
    has_expired = asyncio.Event()

    async def fixed_token_fails_for_good() -> None:
        async with connect(gateway.url, latest) as client:
            turn = (await client.session(tools=[Gate().wait])).send(call("wait"))
            assert (await failure_of(turn.result())).kind == "unauthenticated"
        has_expired.set()

    async def warning_brings_a_new_token() -> None:
        # The second is a cache's stale answer.
        supply = iter([short, short, long])
        async with Proxy(gateway) as proxy, connect(proxy.url, lambda: next(supply)) as client:
            await has_expired.wait()
            await client.request("session/list")
            assert proxy.connections == 1

    async def host_is_refreshed_too() -> None:
        supply = iter([short, long])
        async with (
            Proxy(gateway) as proxy,
            serve_tools(proxy.url, lambda: next(supply), toolset="notes", tools=[]) as host,
        ):
            await has_expired.wait()
            assert host.connected and proxy.connections == 1

    async def turn_outlives_a_4401() -> None:
        supply = [short]

        async def issuer_that_is_down() -> str:
            return long if has_expired.is_set() else supply.pop()

        async with Proxy(gateway) as proxy, connect(proxy.url, issuer_that_is_down) as client:
            turn = (await client.session(tools=[gate.wait])).send(call("wait"))
            await has_expired.wait()
            gate.opened.set()
            assert (await text_of(turn), gate.runs, proxy.connections) == ("opened", 1, 2)

    async with asyncio.TaskGroup() as cases:
        cases.create_task(fixed_token_fails_for_good())
        cases.create_task(warning_brings_a_new_token())
        cases.create_task(host_is_refreshed_too())
        cases.create_task(turn_outlives_a_4401())
