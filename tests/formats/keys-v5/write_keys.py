"""Has the `jangate` on the PATH write a data folder in the working folder. See README.md."""

import json
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

CONFIG = ["--config", "jangate.toml"]


def jangate(*arguments: str) -> str:
    return subprocess.check_output(["jangate", *arguments, *CONFIG], text=True).strip()


def post(bearer: str, route: str, body: object) -> Any:
    data, headers = json.dumps(body).encode(), {"Authorization": f"Bearer {bearer}"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url + route, data, headers)))


serve = ["jangate", "serve", "--listen", "127.0.0.1:0", *CONFIG]
gateway = subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)
assert gateway.stdout
url = next(word for word in gateway.stdout.readline().split() if word.startswith("http://"))
try:
    alice = jangate("token", "--subject", "alice", "--scope", "gold")
    own = post(alice, "/v1/me/keys", {"name": "Büro", "expiresAt": int(time.time()) + 3600})
    revoked = post(alice, "/v1/me/keys", {"name": "lost"})
    jangate("admin", "keys", "revoke", revoked["keyId"])
    host = ["--subject", "crm", "--name", "host", "--scope", "tools:crm"]
    given = jangate("admin", "keys", "create", *host)
    schedule = post(own["key"], "/v1/schedules", {"cron": "@yearly", "run": {"input": "hello"}})
    keys = {"own": own["key"], "revoked": revoked["key"], "given": given}
    answers = {
        "secrets": {name: key.removeprefix("jgk_") for name, key in keys.items()},
        "keys": json.loads(jangate("admin", "keys", "list", "--json"))["keys"],
        "scheduleId": schedule["scheduleId"],
    }
    Path("answers.json").write_text(json.dumps(answers, indent=1) + "\n")
finally:
    gateway.terminate()
    gateway.wait()
