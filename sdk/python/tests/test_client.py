from pathlib import Path
from typing import Any

import pytest

from gateway import Gateway
from jangate import Client, connect
from proxy import Proxy
from support import SCRIPTED, failure_of, text_of


async def enter(url: str, token: Any, **options: Any) -> None:
    async with connect(url, token, **options):
        pass


async def test_a_url_may_have_a_prefix_and_a_slash(gateway: Gateway) -> None:
    async def token() -> str:
        return gateway.token("grace")

    async with Proxy(gateway, "/agents") as proxy, connect(f"{proxy.url}/", token) as client:
        assert (await client.me())["subject"] == "grace"
        assert await client.request("session/list") == {"sessions": []}
        assert await client.request("gateway/ping") == {}


async def test_bad_arguments_fail_with_a_reason(gateway: Gateway, client: Client) -> None:
    refusals = [await failure_of(enter(gateway.url, it)) for it in ("two\nlines", lambda: 1 / 0)]
    assert [(it.code, it.kind, it.retryable) for it in refusals] == [
        (None, "unauthenticated", False),
        (None, "token_failed", True),
    ]
    with pytest.raises(TypeError, match="keep"):
        await (await client.session()).set_history([])  # type: ignore[call-arg]
    with pytest.raises(ValueError, match="must start with"):
        await enter("localhost:8787", "token")
    with pytest.raises(TypeError, match="threadId"):
        await client.session(threadId="misspelt")  # type: ignore[call-arg]


async def test_a_frame_of_64_mib_arrives(tmp_path: Path) -> None:
    size = 64 * 2**20 - 200
    with Gateway(tmp_path, SCRIPTED) as gateway:
        async with connect(gateway.url, gateway.token()) as client:
            received = len(await text_of((await client.session()).send(str(size))))
            assert received == size


async def test_a_silent_runtime_times_out_and_a_dead_one_is_replaced(tmp_path: Path) -> None:
    with Gateway(tmp_path, SCRIPTED) as gateway:
        async with connect(gateway.url, gateway.token(), request_timeout=1) as client:
            session, first_lease = await client.session(), client.lease_id
            assert (await failure_of(session.set_history(keep=0))).kind == "timeout"
            assert (await session.send("exit").result()).stop_reason == "error"
            assert await text_of(session.send("3")) == "xxx"
            assert client.lease_id != first_lease
