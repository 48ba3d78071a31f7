"""MCP's own Python client, in both its modes. It prints what each saw, as JSON."""

import asyncio
import json
import os
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult, ResourceLink


def shell(command: str) -> str:
    return f"/call shell {json.dumps({'command': command})}"


async def play(http: httpx2.AsyncClient, mode: str) -> dict[str, Any]:
    asked: list[str] = []
    reported: list[str | None] = []
    is_running = asyncio.Event()

    async def allow(context: Any, params: Any) -> ElicitResult:
        asked.append(params.message)
        return ElicitResult(action="accept", content={"decision": "allow_once"})

    async def note(progress: float, total: float | None, message: str | None) -> None:
        reported.append(message)
        if message == "Running a command":
            is_running.set()

    transport = streamable_http_client(os.environ["MCP_URL"], http_client=http)
    async with Client(transport, mode=mode, elicitation_callback=allow) as client:

        async def call(**arguments: str) -> Any:
            return await client.call_tool("default", arguments, progress_callback=note)

        tools = [tool.name for tool in (await client.list_tools()).tools]
        first = (await call(input=shell("echo $((6 * 7))x | tee a.txt"))).structured_content
        thread = first["threadId"]
        shared = await call(input='/call share_file {"path": "a.txt"}', threadId=thread)
        link = next(str(it.uri) for it in shared.content if isinstance(it, ResourceLink))

        endless = shell("while :; do echo .; sleep 0.01; done")
        task = asyncio.create_task(call(input=endless, threadId=thread))
        await is_running.wait()
        task.cancel()
        await asyncio.wait([task])
        # This follows the cancel, which the client must not be closed before.
        is_error = (await call(input=" ")).is_error
        return {
            **first,
            "revision": client.protocol_version,
            "tools": tools,
            "asked": asked,
            "progress": reported,
            "link": link,
            "sameThread": shared.structured_content["threadId"] == thread,
            "isError": is_error,
        }


async def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['JANGATE_TOKEN']}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        print(json.dumps([await play(http, mode) for mode in ("legacy", "auto")]))


asyncio.run(main())
