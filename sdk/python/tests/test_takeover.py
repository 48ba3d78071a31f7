import asyncio
from pathlib import Path

import pytest

from gateway import Gateway
from jangate import JangateError, connect, take_over
from support import SCRIPTED, Gate, call, text_of


async def test_a_lease_outlives_detach_but_not_its_takeover(gateway: Gateway, token: str) -> None:
    gate = Gate()
    gate.opened.set()
    async with connect(gateway.url, token) as client:
        await (await client.session(tools=[gate.wait])).send(call("wait")).result()
        lease_id = client.lease_id
        await client.detach()
    assert lease_id
    async with take_over(gateway.url, token, lease_id, tools=[gate.wait]) as taken:
        assert taken.turn and (await text_of(taken.turn), gate.runs) == ("opened", 1)

    with pytest.raises(JangateError) as caught:
        async with take_over(gateway.url, token, lease_id):
            pass
    assert caught.value.kind == "unknown_lease"


async def test_a_takeover_waits_for_a_turn_that_is_not_yet_accepted(tmp_path: Path) -> None:
    trigger = tmp_path / "trigger"
    with Gateway(tmp_path, SCRIPTED) as gateway:
        token, attempts = gateway.token(), []

        def trigger_on_second_attempt() -> str:
            attempts.append(token)
            if len(attempts) == 2:
                trigger.touch()
            return token

        async with connect(gateway.url, token) as client:
            (await client.session()).send(f"refuse once {trigger}")
            lease_id = client.lease_id
            assert lease_id
            while not (await client.request("gateway/resume", {"leaseId": lease_id}))["activeTurn"]:
                await asyncio.sleep(0.01)
            async with take_over(gateway.url, trigger_on_second_attempt, lease_id) as taken:
                assert taken.turn is None and len(attempts) >= 2
