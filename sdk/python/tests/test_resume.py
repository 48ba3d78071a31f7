from jangate import connect
from proxy import Proxy
from support import failure_of


async def test_acks_free_what_the_gateway_keeps(proxy: Proxy, token: str) -> None:
    async with connect(proxy.url, token) as client:
        session = await client.session()
        await session.send("word " * 300).result()
        await session.send("word").result()
        # The SDK's own resume never asks for what it has acknowledged, so this one does.
        lease = client._supply.current
        assert lease
        lease.received = 0
        proxy.cut()
        assert (await failure_of(client.request("session/list"))).kind == "replay_gap"
