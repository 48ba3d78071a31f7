"""The SDK in front of an ACP agent, whose every prompt is Python that it runs."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import pytest

from gateway import Gateway
from jangate import Client, PermissionPrompt, Runs, connect, tool
from proxy import Proxy
from support import failure_of, text_of

CONFIG = f"""
[profiles.default]
model = "demo/echo"
protocol = "acp"
command = ["{Path(__file__).resolve().parents[3] / "tests/e2e/agents/scripted.py"}"]
sandbox = "none"
"""
WHOLE_TURN = """
think("Hm.")
plan(run="in_progress")
shell("echo ran")
city = tool("locate")
plan(run="completed")
say(city)
"""
DONE = [{"content": "run", "status": "completed", "priority": "medium"}]
COUNT = 'say(len(session["heard"]))'


@pytest.fixture(scope="module")
def gateway(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    with Gateway(tmp_path_factory.mktemp("agents"), CONFIG) as shared:
        yield shared


@tool(capability="read")
def locate() -> str:
    return "Oslo"


def allow_echo(prompt: PermissionPrompt) -> bool:
    return prompt.get("command") == "echo ran"


async def test_a_turn_has_a_thought_a_plan_a_command_and_a_tool(client: Client) -> None:
    turn = (await client.session(tools=[locate], on_permission=allow_echo)).send(WHOLE_TURN)
    events = [event async for event in turn]
    assert [it["text"] for it in events if it["type"] == "reasoning"] == ["Hm."]
    statuses = [it["entries"][0]["status"] for it in events if it["type"] == "plan"]
    assert statuses == ["in_progress", "completed"]
    assert [it["content"] for it in events if it["type"] == "tool_result"] == ["ran\n", "Oslo"]
    assert (await text_of(turn), turn.plan) == ("Oslo", DONE)


async def test_a_runs_journal_keeps_its_plans(gateway: Gateway, token: str) -> None:
    async with Runs(gateway.url, token) as runs:
        run = await runs.start(WHOLE_TURN, tools=[locate], on_permission=allow_echo)
        assert (await run.result()).text == "Oslo"
        stream = run.follow()
        assert len([it async for it in stream if it["type"] == "plan"]) == 2
        assert stream.plan == DONE


async def test_a_turn_that_cannot_be_steered_is_stopped_and_another_follows(client: Client) -> None:
    session = await client.session()
    turn = session.send('say("Working"); until_cancelled()')
    while (await anext(turn))["type"] != "token":
        pass
    assert (await failure_of(turn.steer("faster"))).kind == "unsupported"
    await turn.abort()
    assert (await turn.result()).stop_reason == "interrupted"
    assert await text_of(session.send(COUNT)) == "2"


async def test_a_regenerate_is_refused_by_name_and_the_session_goes_on(client: Client) -> None:
    assert not (await client.me())["profiles"][0]["editHistory"]
    session = await client.session()
    await session.send(COUNT).result()
    refusal = await failure_of(session.send(COUNT, history={"keep": 0}).result())
    assert refusal.kind == "unsupported" and "editing its history" in str(refusal)
    assert await text_of(session.send(COUNT)) == "2"


async def test_a_session_goes_on_in_the_agents_own_after_a_restart(tmp_path: Path) -> None:
    with Gateway(tmp_path / "restarted", CONFIG) as gateway:
        async with Proxy(gateway) as proxy, connect(proxy.url, gateway.token()) as client:
            session = await client.session(tools=[locate])
            await session.send(COUNT).result()
            gateway.terminate()
            await asyncio.to_thread(gateway.wait)
            await asyncio.to_thread(gateway.start)
            assert await text_of(session.send(f'say(tool("locate")); {COUNT}')) == "Oslo2"
