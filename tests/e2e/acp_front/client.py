"""One turn with ACP's own Python client, and then its replay. It prints what it saw, as JSON."""

import asyncio
import json
import os
import sys
from typing import Any, cast

import acp
from acp.schema import (
    AllowedOutcome,
    PermissionOption,
    RequestPermissionResponse,
    TextContentBlock,
    ToolCallUpdate,
)
from acp.ws.client import create_websocket_stream


class Editor:
    def __init__(self) -> None:
        self.asked: list[str | None] = []
        self.text = ""

    async def request_permission(
        self, tool_call: ToolCallUpdate, options: list[PermissionOption], **_: Any
    ) -> RequestPermissionResponse:
        self.asked.append(tool_call.kind)
        chosen = next(option for option in options if option.kind == "allow_once")
        outcome = AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return RequestPermissionResponse(outcome=outcome)

    async def session_update(self, update: Any, **_: Any) -> None:
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text


async def main() -> None:
    headers = {"Authorization": f"Bearer {os.environ['JANGATE_TOKEN']}"}
    stream = await create_websocket_stream(os.environ["JANGATE_URL"], headers=headers)
    editor, cwd = Editor(), os.getcwd()
    agent = acp.connect_to_agent(cast(acp.Client, editor), stream)
    await agent.initialize(protocol_version=1)
    session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id
    words = TextContentBlock(type="text", text=sys.argv[-1])
    ended = await agent.prompt(session_id=session, prompt=[words])
    listed = await agent.list_sessions(cwd=cwd)
    live, editor.text = editor.text, ""
    await agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])
    await agent.close_session(session_id=session)
    await agent.close()
    report = {"asked": editor.asked, "stopReason": ended.stop_reason, "live": live}
    print(json.dumps(report | {"replayed": editor.text, "sessions": len(listed.sessions)}))


asyncio.run(main())
