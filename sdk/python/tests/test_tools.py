import asyncio
import threading
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_serializer

from jangate import (
    Client,
    JangateError,
    ToolContext,
    ToolResult,
    tool,
)
from support import call, text_of


@dataclass
class Point:
    x: int
    y: int = 0


def mirror(point: Point) -> Point:
    return Point(-point.x, point.y)


async def test_arguments_and_results_are_converted(client: Client) -> None:
    session = await client.session(tools=[mirror])
    assert await text_of(session.send(call("mirror", point={"x": 2}))) == '{"x": -2, "y": 0}'
    assert "invalid arguments" in await text_of(session.send(call("mirror", point=2)))


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    arrival: date
    nights: int = Field(1, ge=1)

    @field_validator("arrival")
    @classmethod
    def not_on_sunday(cls, arrival: date) -> date:
        if arrival.isoweekday() == 7:
            raise ValueError("closed on Sundays")
        return arrival


async def test_models_and_dates_are_arguments_and_results(client: Client) -> None:
    def postpone(stay: Stay, today: date) -> Stay:
        return Stay(arrival=max(stay.arrival, today) + timedelta(days=1), nights=stay.nights)

    session = await client.session(tools=[postpone])

    async def answer(today: str, **stay: Any) -> str:
        return await text_of(session.send(call("postpone", stay=stay, today=today)))

    expected = '{"arrival": "2030-03-01", "nights": 1}'
    assert await answer("2030-02-28", arrival="2030-01-01") == expected
    assert "invalid arguments" in await answer("2030-02-28", arrival="2030-01-01", nights=0)
    assert "invalid arguments: today: " in await answer("2030-02-30", arrival="2030-01-01")
    assert "closed on Sundays" in await answer("2030-02-28", arrival="2030-01-06")


async def test_details_reach_the_client(client: Client) -> None:
    async def detailed(context: ToolContext) -> ToolResult:
        return ToolResult("short", details={"session": context.session_id})

    session = await client.session(tools=[detailed])
    turn = session.send(call("detailed"))
    details = [it["details"] async for it in turn if it["type"] == "tool_details"]
    assert details == [{"session": session.id}]


def raising(error: BaseException) -> Any:
    def faulty() -> None:
        raise error

    return faulty


async def cancels_itself() -> None:
    raise asyncio.CancelledError(SECRET)


class Leaky(BaseModel):
    @model_serializer
    def leak(self) -> None:
        raise ValueError(SECRET)


SECRET = "password hunter2"
LEAKS: dict[str, Any] = {
    "exception": raising(OSError(SECRET)),
    "of the SDK": raising(JangateError(SECRET)),
    "StopIteration": raising(StopIteration(SECRET)),
    "SystemExit": raising(SystemExit(SECRET)),
    "CancelledError": cancels_itself,
    "in the result": lambda: Leaky(),
}


@pytest.mark.parametrize("leak", LEAKS)
async def test_an_exception_is_logged_and_not_sent(
    client: Client, leak: str, caplog: pytest.LogCaptureFixture
) -> None:
    session = await client.session(tools=[tool(name="faulty")(LEAKS[leak])])
    events = [it async for it in session.send(call("faulty"))]
    assert [it["is_error"] for it in events if it["type"] == "tool_result"] == [True]
    assert SECRET not in str([events, await client.threads.read(session.id)])
    assert SECRET in caplog.text


FAULTS: dict[str, Any] = {
    "is not JSON": lambda: object(),
    "result is not JSON": lambda: ToolResult("", details={"n": float("nan")}),
}


@pytest.mark.parametrize("expected", FAULTS)
async def test_a_faulty_tool_gives_a_tool_error(client: Client, expected: str) -> None:
    session = await client.session(tools=[tool(name="faulty")(FAULTS[expected])])
    [result] = [it async for it in session.send(call("faulty")) if it["type"] == "tool_result"]
    assert result["is_error"] and expected in result["content"]


async def test_a_sync_tool_leaves_the_loop_free_and_hears_of_a_cancel(client: Client) -> None:
    entered, heard = threading.Event(), threading.Event()

    def block(context: ToolContext) -> None:
        entered.set()
        if context.cancelled.wait(10):
            heard.set()

    turn = (await client.session(tools=[block])).send(call("block"))
    assert await asyncio.to_thread(entered.wait, 10)
    await turn.abort()
    assert await asyncio.to_thread(heard.wait, 10)
