import asyncio
import pickle
from collections.abc import AsyncIterator
from datetime import date
from pathlib import Path
from typing import Annotated, assert_type

import pytest
from pydantic import AfterValidator, BaseModel

from gateway import Gateway
from jangate import InvalidOutputError, RunCancelledError, RunFailedError, Runs
from support import Gate, call, failure_of


@pytest.fixture
async def runs(gateway: Gateway, token: str) -> AsyncIterator[Runs]:
    async with Runs(gateway.url, token) as opened:
        yield opened


async def test_cancelling_or_closing_ends_a_wait_and_the_run_goes_on(tmp_path: Path) -> None:
    with Gateway(tmp_path, "", True) as gateway:
        async with Runs(gateway.url, gateway.token()) as runs:
            run = await runs.start("hello")
            request = await asyncio.to_thread(gateway.next_request)
            request.reply({"text": "one "})
            stream, has_token = run.follow(), asyncio.Event()

            async def read() -> None:
                async for record in stream:
                    if record["type"] == "token":
                        has_token.set()

            cancelled = [asyncio.create_task(it) for it in (run.result(), read())]
            await has_token.wait()
            for task in cancelled:
                task.cancel()
            await asyncio.wait(cancelled)
            assert all(task.cancelled() for task in cancelled)

            has_token.clear()
            pending = [asyncio.create_task(it) for it in (run.wait(), read())]
            request.reply({"text": "two "})
            await has_token.wait()
            assert stream.text == "one two "
        assert [(await failure_of(it)).kind for it in pending] == ["closed", "closed"]
        assert (await failure_of(run.refresh())).kind == "closed"

        request.say("three")
        async with Runs(gateway.url, gateway.token()) as runs:
            assert (await (await runs.get(run.id)).result()).text == "one two three"


async def test_after_a_cancel_a_prompt_is_asked_again_and_a_tool_finishes(runs: Runs) -> None:
    prompt, tool = Gate(), Gate("acted")

    async def ponder(_: object) -> bool:
        return bool(await prompt.wait())

    run = await runs.start(call("wait"), tools=[tool.wait], on_permission=ponder)

    async def cancel_during(gate: Gate) -> None:
        ending = asyncio.create_task(run.result())
        await gate.entered.wait()
        ending.cancel()
        await asyncio.wait([ending])

    await cancel_during(prompt)
    await prompt.cancelled.wait()
    assert (await run.refresh())["status"] == "waiting"
    prompt.opened.set()
    await cancel_during(tool)
    tool.opened.set()
    assert (await (await runs.get(run.id)).result()).text == "acted"
    assert (prompt.runs, tool.runs) == (2, 1)


async def test_closing_cancels_a_tool_and_leaves_its_call_open(
    gateway: Gateway, token: str
) -> None:
    tool = Gate()
    async with Runs(gateway.url, token) as runs:
        run = await runs.start(call("wait"), tools=[tool.wait])
        ending = asyncio.create_task(run.result())
        await tool.entered.wait()
    assert tool.cancelled.is_set()
    assert (await failure_of(ending)).kind == "closed"
    async with Runs(gateway.url, token) as runs:
        assert [it["type"] for it in (await runs.get(run.id)).pending] == ["tool_request"]


def not_bob(name: str) -> str:
    assert name != "Bob"
    return name


class Pet(BaseModel):
    name: Annotated[str, AfterValidator(not_bob)]
    born: date


async def test_the_output_has_its_type_and_each_ending_its_class(runs: Runs) -> None:
    run = await runs.start('{"name": "Rex", "born": "2020-01-02"}', output_schema=Pet)
    assert assert_type(await run.output(), Pet) == Pet(name="Rex", born=date(2020, 1, 2))
    refined = await runs.start('{"name": "Bob", "born": "2020-01-02"}', output_schema=Pet)
    assert isinstance(await failure_of(refined.output()), InvalidOutputError)
    failed = await runs.start("{}", output_schema=Pet)
    assert isinstance(await failure_of(failed.output()), InvalidOutputError)
    error = pickle.loads(pickle.dumps(await failure_of(failed.result())))
    assert isinstance(error, RunFailedError) and error.run["runId"] == failed.id
    waiting = await runs.start(call("wait"), tools=[Gate().wait])
    await waiting.cancel()
    assert isinstance(await failure_of(waiting.output()), RunCancelledError)


async def test_bad_arguments_fail_at_once(runs: Runs) -> None:
    with pytest.raises(TypeError, match="threadId"):
        await runs.start("hi", threadId="misspelt")  # type: ignore[call-overload]
    with pytest.raises(ValueError, match="idempotency key"):
        await runs.start("hi", idempotency_key="two\nlines")
    assert (await failure_of(runs.start("hi", metadata={"at": object()}))).kind == "invalid_input"
    assert (await (await runs.start("half \ud83d")).result()).text == "half \ufffd"
