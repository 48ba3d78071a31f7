"""A tool host that keeps notes for each user. Its token needs the scope tools:notes."""

import asyncio
import os
import signal
from collections import defaultdict

from jangate import ToolContext, serve_tools, tool

notes: defaultdict[tuple[str, str | None, str], list[str]] = defaultdict(list)


def own_notes(context: ToolContext) -> list[str]:
    # The gateway vouches for the caller. A model wrote the arguments.
    assert context.caller
    return notes[context.caller["issuer"], context.caller.get("tenant"), context.caller["subject"]]


async def add_note(text: str, context: ToolContext) -> str:
    """Save a note for the user."""
    own_notes(context).append(text)
    return "Saved."


@tool(capability="read")
async def list_notes(context: ToolContext) -> list[str]:
    """List the user's notes."""
    return own_notes(context)


async def main() -> None:
    url, token = os.environ["JANGATE_URL"], os.environ["JANGATE_TOKEN"]
    async with serve_tools(url, token, toolset="notes", tools=[add_note, list_notes]) as host:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, host.stop)
        print("serving", flush=True)
        await host.wait()


asyncio.run(main())
