"""A runtime that does what the embedded one cannot be made to: die, stall, or send 64 MiB."""

import json
import sys
import time
from pathlib import Path
from typing import Any


def send(**frame: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params") or {}
    if method == "session/start":
        send(id=request["id"], result={"sessionId": params.get("threadId", "first")})
    elif method == "session/list":
        send(id=request["id"], result={"sessions": []})
    elif method == "turn/start" and params["input"].startswith("refuse once "):
        while not Path(params["input"].removeprefix("refuse once ")).exists():
            time.sleep(0.01)
        send(id=request["id"], error={"code": -32602, "message": "refused"})
    elif method == "turn/start":
        turn = {"sessionId": params["sessionId"], "turnId": "turn"}
        send(id=request["id"], result={"turnId": "turn"})
        if params["input"] == "exit":
            sys.exit(1)
        event = {"type": "token", "text": "x" * int(params["input"])}
        send(method="item/token", params={**turn, "event": event})
        send(method="turn/completed", params={**turn, "stopReason": "completed"})
    elif "id" in request and method != "session/history/set":
        send(id=request["id"], result={"protocolVersion": 1})
