import asyncio

import pytest

from gateway import Gateway
from jangate import Client, connect
from support import Gate, call, contents, failure_of, text_of


async def test_a_turn_aborted_before_it_is_sent_never_runs(client: Client) -> None:
    session = await client.session()
    turn = session.send("never")
    await turn.abort()
    assert (await turn.result()).stop_reason == "interrupted"
    await session.send("only").result()
    assert await contents(client, session.id) == ["only", "only"]


async def test_abort_waits_for_a_start_that_is_under_way(client: Client) -> None:
    turn = (await client.session(tools=[Gate().wait])).send(call("wait"))
    await asyncio.sleep(0)
    await turn.abort()
    assert turn.id and turn.done and (await turn.result()).stop_reason == "interrupted"


async def test_unread_events_have_a_cap(gateway: Gateway, token: str) -> None:
    async with connect(gateway.url, token, max_unread_bytes=4096) as client:
        turn = (await client.session()).send("word " * 100)
        assert await text_of(turn) == "word " * 100

        async def read_all() -> None:
            assert [event async for event in turn]

        assert (await failure_of(read_all())).kind == "overflow"


async def test_an_unknown_setting_is_named(client: Client) -> None:
    with pytest.raises(TypeError, match="unknown settings: topP"):
        await client.session(settings={"topP": 1})  # type: ignore[arg-type]
