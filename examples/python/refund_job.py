"""A job that is safe to start again after a crash: one order gets one run, and one refund.

Usage: python refund_job.py A1
"""

import asyncio
import json
import os
import sys

import jangate


@jangate.tool(idempotent=True)
def refund(order: str, context: jangate.ToolContext) -> str:
    """Refund an order."""
    # A payment service would take this key, and pay once however often it is asked.
    print(f"refunding {order} under the key {context.idempotency_key}")
    return f"Refunded {order}"


async def main(order: str) -> None:
    async with jangate.Runs(os.environ["JANGATE_URL"], os.environ["JANGATE_TOKEN"]) as runs:
        # This is how the demo model is asked to call a tool.
        task = f"/call host__refund {json.dumps({'order': order})}"
        key = f"refund-{order}"
        run = await runs.start(task, tools=[refund], idempotency_key=key, take_over=True)
        print((await run.result()).text)


asyncio.run(main(sys.argv[1]))
