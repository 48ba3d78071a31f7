"""Has two nodes of the `jangate` on the PATH write their records. See README.md."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any


def free_port() -> int:
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return int(unused.getsockname()[1])


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Node:
    def __init__(self, name: str, scratch: Path, valkey: int) -> None:
        self.name, self.data, self.config = name, scratch / name, scratch / f"{name}.toml"
        self.address = f"127.0.0.1:{free_port()}"
        self.config.write_text(f"""
            [server]
            listen = "{self.address}"
            admin_listen = "127.0.0.1:0"
            data_dir = "{self.data}"
            users_dir = "{scratch}/users"
            [cluster]
            url = "redis://127.0.0.1:{valkey}"
            advertise = "{self.address}"
            secret_file = "{Path("secret").resolve()}"
        """)

    def start(self) -> None:
        serve = ["jangate", "serve", "--config", str(self.config)]
        self.process = subprocess.Popen(serve, stdout=subprocess.PIPE)
        assert self.process.stdout and self.process.stdout.readline().startswith(b"listening")
        until(lambda: self.request("", "/readyz")[0] == 200)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def jangate(self, *args: str) -> str:
        command = ["jangate", *args, "--config", str(self.config)]
        return subprocess.check_output(command, text=True).strip()

    def request(self, token: str, route: str, body: object = None) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"http://{self.address}{route}", data, headers)
        try:
            with urllib.request.urlopen(request) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as refusal:
            return refusal.code, b""

    def me(self, token: str) -> Any:
        return json.loads(self.request(token, "/v1/me")[1])


def play(a: Node, b: Node) -> dict[str, Any]:
    subjects = {name: name for name in ["ada", "bob", "eve", "mallory", "zoe"]}
    tokens = {
        name: a.jangate("token", "--subject", subject, "--ttl", "100years")
        for name, subject in (subjects | {"bobsLost": "bob"}).items()
    }
    for node, user in [(a, "ada"), (b, "ada"), (a, "ada"), (b, "ada"), (a, "ada"), (b, "bob")]:
        assert node.request(tokens[user], "/v1/runs", {"input": "one two three"})[0] == 200
    until(lambda: all(node.me(tokens["ada"])["usage"]["turns"] == 5 for node in [a, b]))
    until(lambda: a.me(tokens["bob"])["usage"]["turns"] == 1)
    # That release lists usage by node, but tells each user their total in the cluster.
    usage = json.loads(b.jangate("admin", "usage", "--json"))
    for row in usage["usage"]:
        total = a.me(tokens[row["subject"]])["usage"]
        row.update(tokens=total["tokens"], turns=total["turns"])

    b.jangate("admin", "revoke", "--token-id", a.me(tokens["bobsLost"])["tokenId"])
    a.jangate("admin", "revoke", "--subject", "eve")
    a.jangate("admin", "revoke", "--subject", "zoe")
    until(lambda: b.request(tokens["zoe"], "/v1/me")[0] == 401)
    b.stop()
    a.jangate("admin", "unrevoke", "--subject", "zoe")
    a.jangate("admin", "revoke", "--subject", "mallory")
    a.stop()
    return {"tokens": tokens, "usage": usage}


def main() -> None:
    with ExitStack() as cleanup:
        scratch, port = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), free_port()
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        valkey = subprocess.Popen(["valkey-server", *options], stdout=subprocess.DEVNULL)
        cleanup.callback(valkey.terminate)
        nodes = [Node(name, scratch, port) for name in "ab"]
        for node in nodes:
            cleanup.callback(node.stop)
            node.start()
        Path("answers.json").write_text(json.dumps(play(*nodes), indent=1) + "\n")
        for node in nodes:
            Path(node.name).mkdir()
            for file in node.data.glob("records.sqlite*"):
                shutil.copy(file, node.name)


main()
