#!/usr/bin/python3
"""An ACP agent for tests. Each prompt is Python, which it runs with this file's functions at hand.

`LACKS` lists capabilities that it does not announce, and `AT_START` is Python to run before it serves.
"""

# ruff: noqa: S102, BLE001, PLW1510

import json
import os
import subprocess
import sys
import threading
import time  # noqa: F401
import urllib.error
import urllib.request
import uuid
from pathlib import Path

LACKS = os.environ.get("LACKS", "").split()
STARTED = uuid.uuid4().hex
SAVED = Path.home() / "sessions"
sessions = {}
requests = []
session = None
prompt = []
stop = "end_turn"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    return json.loads(line) if line else sys.exit()


def request(method, **params):
    send(id=str(uuid.uuid4()), method=method, params={"sessionId": session["id"], **params})
    while "method" in (answer := receive()):
        pass
    return answer


def update(kind_of_update, **fields):
    send(
        method="session/update",
        params={"sessionId": session["id"], "update": {"sessionUpdate": kind_of_update, **fields}},
    )


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": str(text)})


def think(text):
    update("agent_thought_chunk", content={"type": "text", "text": text})


def plan(**steps):
    update(
        "plan",
        entries=[
            {"content": name, "status": status, "priority": "medium"}
            for name, status in steps.items()
        ],
    )


def begin(call, title, kind, **fields):
    update("tool_call", toolCallId=call, title=title, kind=kind, **{"status": "pending", **fields})


def report(call, status, text=None, **fields):
    content = (
        {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}
        if text
        else {}
    )
    update("tool_call_update", toolCallId=call, status=status, **content, **fields)


def ask(call, **fields):
    """Gives the kind of the option that was chosen, or `cancelled`."""
    options = [
        {"optionId": kind, "name": kind, "kind": kind}
        for kind in ("allow_always", "allow_once", "reject_once")
    ]
    outcome = request(
        "session/request_permission", toolCall={"toolCallId": call, **fields}, options=options
    )
    return outcome["result"]["outcome"].get("optionId", "cancelled")


def sh(command):
    done = subprocess.run(
        command,
        shell=True,
        cwd=session["cwd"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return done.stdout


def shell(command):
    """Runs it as a real agent would: with a call, and only if that is allowed."""
    call = uuid.uuid4().hex
    begin(call, "bash", "execute")
    if ask(call, rawInput={"command": command}) == "allow_once":
        report(call, "completed", sh(command))
    else:
        report(call, "failed", "refused")


def until_cancelled():
    global stop
    while receive().get("method") != "session/cancel":
        pass
    stop = "cancelled"


def mcp(method, **params):
    [server] = session["servers"]
    with subprocess.Popen(
        [server["command"], *server["args"]],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as relay:
        for number, name in enumerate(("initialize", method)):
            print(
                json.dumps({"jsonrpc": "2.0", "id": number, "method": name, "params": params}),
                file=relay.stdin,
                flush=True,
            )
            answer = json.loads(relay.stdout.readline())
    return answer["result"]


def tool(name, **arguments):
    """Calls one of the client's tools, with an account of its own and a prompt, as real agents do."""
    call = uuid.uuid4().hex
    begin(call, f"client_{name}", "other")
    assert ask(call, rawInput=arguments) == "allow_once"
    result = mcp("tools/call", name=name, arguments=arguments)
    report(call, "completed", "its own account")
    return result["content"][0]["text"]


def model(**fields):
    """Asks the model, and gives the response's status."""
    body = json.dumps({"model": "its-own", "stream": True, "messages": [], **fields}).encode()
    headers = {
        "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
        "Content-Type": "application/json",
    }
    try:
        with urllib.request.urlopen(
            urllib.request.Request(
                f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers
            )
        ) as response:
            response.read()
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def open_session(name, params):
    heard = json.loads((SAVED / name).read_text())
    sessions[name] = {
        "id": name,
        "cwd": params["cwd"],
        "servers": params.get("mcpServers", []),
        "heard": heard,
    }
    return sessions[name]


def answer(method, params):
    global session, prompt, stop
    requests.append(method)
    if method == "initialize":
        abilities = {name: {} for name in ("resume", "close") if name not in LACKS}
        prompts = {"image": "image" not in LACKS}
        can = {
            "loadSession": "load" not in LACKS,
            "sessionCapabilities": abilities,
            "promptCapabilities": prompts,
        }
        return {"protocolVersion": 1, "agentCapabilities": can}
    if method == "session/new":
        name = uuid.uuid4().hex
        SAVED.mkdir(exist_ok=True)
        (SAVED / name).write_text("[]")
        return {"sessionId": open_session(name, params)["id"]}
    if method in ("session/resume", "session/load"):
        session = open_session(params["sessionId"], params)
        if method == "session/load":
            say("a replayed message")
            threading.Timer(0.01, say, ["one that comes after the answer"]).start()
        return {}
    if method == "session/close":
        del sessions[params["sessionId"]]
        return {}
    session, prompt, stop = sessions[params["sessionId"]], params["prompt"], "end_turn"
    code = [
        block["text"]
        for block in prompt
        if block["type"] == "text" and not block["text"].startswith("<")
    ][-1]
    session["heard"].append(code)
    (SAVED / session["id"]).write_text(json.dumps(session["heard"]))
    exec(code, globals())
    return {"stopReason": stop}


exec(os.environ.get("AT_START", ""))
while True:
    message = receive()
    if "id" in message and "method" in message:
        try:
            send(id=message["id"], result=answer(message["method"], message["params"]))
        except Exception as error:
            send(
                id=message["id"],
                error={
                    "code": -32603,
                    "message": "Internal error",
                    "data": {"details": repr(error)},
                },
            )
