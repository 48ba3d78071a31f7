import asyncio
from pathlib import Path

from gateway import Gateway
from jangate import connect
from proxy import Proxy
from support import call, failure_of, text_of


def clock() -> str:
    return "noon"


async def test_a_request_that_crosses_an_idle_close_gets_a_new_lease(tmp_path: Path) -> None:
    with Gateway(tmp_path / "idle", limits__idle_timeout="700ms") as gateway:
        leases: list[str] = []
        async with (
            Proxy(gateway) as proxy,
            connect(proxy.url, gateway.token(), on_lease=leases.append) as client,
        ):
            saved = await client.session()
            await saved.send("before").result()
            session = await client.resume_session(saved.id, tools=[clock])
            lease_id = client.lease_id
            proxy.lose("requests")
            turn = session.send(call("clock"))
            await proxy.lost.wait()
            assert await text_of(turn) == "noon"
            assert client.lease_id != lease_id
            assert leases[-2:] == [lease_id, client.lease_id]


async def test_a_full_pool_is_waited_for(tmp_path: Path) -> None:
    with Gateway(tmp_path / "full", pool__max="1", pool__wait_timeout="50ms") as gateway:
        token, attempts = gateway.token(), asyncio.Semaphore(0)

        async def count_attempts() -> str:
            attempts.release()
            return token

        async def chat(seconds: float) -> str:
            async with connect(gateway.url, count_attempts, reconnect_timeout=seconds) as client:
                return await text_of((await client.session()).send("in"))

        async with connect(gateway.url, token):
            waiting = asyncio.create_task(chat(20))
            for _ in range(2):
                await attempts.acquire()
            assert (await failure_of(chat(0.7))).kind == "no_capacity"
        assert await waiting == "in"
