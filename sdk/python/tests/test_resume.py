import asyncio
from pathlib import Path

import pytest

from gateway import Gateway
from jangate import connect
from proxy import Proxy
from support import Gate, call, contents, failure_of, text_of


async def test_a_stream_cut_again_and_again_arrives_once(proxy: Proxy, token: str) -> None:
    words = [f"{number} " for number in range(1500)]
    proxy.cut_after_bytes = 40_000
    async with connect(proxy.url, token) as client:
        session, lease_id = await client.session(), client.lease_id
        await client.request("gateway/ping")  # Its reply must not be counted.
        turn = session.send("".join(words))
        assert [it["text"] async for it in turn if it["type"] == "token"] == words
        assert proxy.connections > 5 and client.lease_id == lease_id


async def test_acks_free_what_the_gateway_keeps(proxy: Proxy, token: str) -> None:
    async with connect(proxy.url, token) as client:
        session = await client.session()
        await session.send("word " * 300).result()
        await session.send("word").result()
        # The SDK's own resume never asks for what it has acknowledged, so this one does.
        lease = client._keeper.current
        assert lease
        lease._received = 0
        proxy.cut()
        assert (await failure_of(client.request("session/list"))).kind == "replay_gap"


@pytest.mark.parametrize("lost", ["loses_requests", "loses_replies"])
async def test_a_turn_starts_once_whatever_is_lost(proxy: Proxy, token: str, lost: str) -> None:
    async with connect(proxy.url, token) as client:
        session = await client.session()
        setattr(proxy, lost, True)
        turn = session.send("once")
        await proxy.lost.wait()
        proxy.cut()
        assert await text_of(turn) == "once"
        assert await contents(client, session.id) == ["once", "once"]


@pytest.mark.parametrize("lost", ["loses_requests", "loses_replies"])
async def test_a_tool_runs_once_whatever_is_lost(proxy: Proxy, token: str, lost: str) -> None:
    gate = Gate()
    async with connect(proxy.url, token) as client:
        turn = (await client.session(tools=[gate.wait])).send(call("wait"))
        await gate.entered.wait()
        setattr(proxy, lost, True)
        gate.opened.set()
        await proxy.lost.wait()
        await proxy.go_down()
        proxy.is_down = False
        assert (await text_of(turn), gate.runs) == ("opened", 1)


async def test_all_fails_when_the_gateway_stays_away(proxy: Proxy, token: str) -> None:
    gate = Gate()
    async with connect(proxy.url, token, reconnect_timeout=1) as client:
        turn = (await client.session(tools=[gate.wait])).send(call("wait"))
        await gate.entered.wait()
        await proxy.go_down()
        waits = [turn.result(), client.threads.list(), client.request("gateway/ping"), client.me()]
        for error in await asyncio.gather(*map(failure_of, waits)):
            assert (error.code, error.kind, error.retryable) == (502, "unavailable", True)
        await gate.cancelled.wait()

        proxy.is_down = False
        assert await client.request("session/list") == {"sessions": []}


async def test_close_does_not_wait_for_an_outage(proxy: Proxy, token: str) -> None:
    async with connect(proxy.url, token) as client:
        session = await client.session()
        await proxy.go_down()
        turn = session.send("never")
        await asyncio.sleep(0)
    assert (await failure_of(turn.result())).kind == "closed"


async def test_a_frame_that_the_gateway_refuses_fails_alone(tmp_path: Path) -> None:
    with Gateway(tmp_path, limits__max_frame="64KiB") as gateway:
        async with connect(gateway.url, gateway.token()) as client:
            session = await client.session(ephemeral=True)
            assert (await failure_of(session.send("x" * 70_000).result())).kind == "too_large"
            assert await text_of(session.send("small")) == "small"
