"""Has the `jangate` on the PATH write a data folder in the working folder. See README.md."""

import json
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

CONFIG = ["--config", "jangate.toml"]
serve = ["jangate", "serve", "--listen", "127.0.0.1:0", *CONFIG]
gateway = subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)
assert gateway.stdout
url = next(word for word in gateway.stdout.readline().split() if word.startswith("http://"))
token = subprocess.check_output(["jangate", "token", "--subject", "alice", *CONFIG], text=True)


def request(route: str, body: object = None, method: str | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {token.strip()}"}
    return urllib.request.urlopen(urllib.request.Request(url + route, data, headers, method=method))


def read(route: str) -> Any:
    return json.load(request(route))


def start(**body: object) -> str:
    body |= {"threadId": "orders", "background": True}
    return str(json.load(request("/v1/runs", body))["runId"])


try:
    ended = start(input="hello", metadata={"ticket": 7})
    assert read(f"/v1/runs/{ended}?wait=1m")["status"] == "completed"
    parked = start(
        input='/call host__refund {"order": "A1"}', tools=[{"name": "refund"}], approve="ask"
    )
    assert read(f"/v1/runs/{parked}?wait=1m")["status"] == "waiting"
    while read("/v1/me")["usage"]["leases"]:
        time.sleep(0.05)
    request(f"/v1/runs/{parked}/steer", {"input": "and be brief"})
    queued = start(input="thank you", onBusy="enqueue")
    yearly = {"cron": "0 9 1 6 *", "timeZone": "Europe/Oslo", "run": {"input": "report"}}
    request("/v1/schedules", yearly)
    events = request(f"/v1/runs/{ended}/events")
    answers = {
        "runs": {"ended": ended, "parked": parked, "queued": queued},
        "reads": {route: read(route) for route in ["/v1/runs", "/v1/schedules"]},
        "records": [json.loads(line[5:]) for line in events if line.startswith(b"data:")],
    }
    Path("answers.json").write_text(json.dumps(answers, indent=1) + "\n")
finally:
    gateway.terminate()
    gateway.wait()
