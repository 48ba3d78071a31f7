"""Prompts for the demo model, and a tool that the test holds open."""

import asyncio
import json
import sys
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

import pytest

from jangate import Client, JangateError, Turn

SCRIPTED = f"""
[profiles.default]
command = ["{sys.executable}", "{Path(__file__).with_name("scripted_runtime.py")}"]
models = ["*"]
"""


def call(name: str, /, **args: Any) -> str:
    return f"/call host__{name} {json.dumps(args)}"


async def text_of(turn: Turn) -> str:
    result = await turn.result()
    assert (result.stop_reason, result.error) == ("completed", None)
    return result.text


async def failure_of(work: Awaitable[object]) -> JangateError:
    with pytest.raises(JangateError) as caught:
        await work
    return caught.value


async def contents(client: Client, thread_id: str) -> list[Any]:
    return [it.get("content") for it in (await client.threads.read(thread_id))["messages"]]


class Gate:
    def __init__(self, answer: str = "opened") -> None:
        self.entered, self.opened, self.cancelled = (asyncio.Event() for _ in range(3))
        self.runs = 0
        self._answer = answer

    async def wait(self) -> str:
        self.runs += 1
        self.entered.set()
        try:
            await self.opened.wait()
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return self._answer
