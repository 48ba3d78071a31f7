"""Has the `jangate` on the PATH write a data folder in the working folder. See README.md."""

import json
import subprocess
import urllib.request
from base64 import b64encode
from pathlib import Path
from typing import Any

CONFIG = ["--config", "jangate.toml"]
serve = ["jangate", "serve", "--listen", "127.0.0.1:0", *CONFIG]
gateway = subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)
assert gateway.stdout
url = next(word for word in gateway.stdout.readline().split() if word.startswith("http://"))
token = subprocess.check_output(["jangate", "token", "--subject", "alice", *CONFIG], text=True)


def request(route: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {token.strip()}"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url + route, data, headers)))


def attachment(name: str, media_type: str, content: bytes) -> dict[str, object]:
    data = f"data:{media_type};base64,{b64encode(content).decode()}"
    return {"type": "file", "file": {"filename": name, "file_data": data}}


try:
    attached = [
        {"type": "text", "text": "Keep these"},
        attachment("prices.csv", "text/csv", b"item,price\npear,42\n"),
        # It is too large for the thread, which keeps only its hash.
        attachment("large.bin", "application/octet-stream", bytes(300 * 1024)),
    ]
    for said in [attached, '/call share_file {"path": "uploads/prices.csv"}']:
        run = {"threadId": "prices", "input": said, "stream": False}
        assert not request("/v1/runs", run)["is_error"]
    messages = request("/v1/threads/prices")["messages"]
    (shared,) = (file for message in messages for file in message.get("files", []))
    del shared["url"]
    Path("answers.json").write_text(json.dumps({"messages": messages}, indent=1) + "\n")
finally:
    gateway.terminate()
    gateway.wait()
