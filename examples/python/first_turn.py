"""A streamed turn with a tool. With the demo model, pass: /call host__add {"a": 2, "b": 3}"""

import asyncio
import os
import sys

import jangate


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def main() -> None:
    async with jangate.connect(os.environ["JANGATE_URL"], os.environ["JANGATE_TOKEN"]) as client:
        session = await client.session(tools=[add])
        async for event in session.send(" ".join(sys.argv[1:])):
            if event["type"] == "token":
                print(event["text"], end="", flush=True)
            elif event["type"] == "error":
                sys.exit(event["message"])
    print()


asyncio.run(main())
