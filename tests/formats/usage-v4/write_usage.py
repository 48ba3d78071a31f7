"""Has the `jangate` on the PATH write a data folder in the working folder. See README.md."""

import hmac
import json
import subprocess
import time
import urllib.request
from base64 import urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

CONFIG = ["--config", "jangate.toml"]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        cached = {"cached_tokens": 2001}
        usage = {"prompt_tokens": 4000, "prompt_tokens_details": cached, "completion_tokens": 500}
        usage["total_tokens"] = 4500
        chunk = {"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


def token(tenant: str, subject: str) -> str:
    claims = {"iss": "https://id.test", "aud": "agents", "org": tenant, "sub": subject}
    parts = [{"alg": "HS256"}, {**claims, "exp": int(time.time()) + 600}]
    text = b".".join(urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    signature = hmac.digest(Path("issuer").read_bytes().strip(), text, "sha256")
    return (text + b"." + urlsafe_b64encode(signature).rstrip(b"=")).decode()


def request(bearer: str, route: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Authorization": f"Bearer {bearer}"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url + route, data, headers)))


Thread(target=HTTPServer(("127.0.0.1", 18464), Model).serve_forever, daemon=True).start()
serve = ["jangate", "serve", "--listen", "127.0.0.1:0", *CONFIG]
gateway = subprocess.Popen(serve, stdout=subprocess.PIPE, text=True)
assert gateway.stdout
url = next(word for word in gateway.stdout.readline().split() if word.startswith("http://"))
try:
    for tenant, subject, model in [
        ("acme", "ann", "small"),
        ("acme", "ann", "large"),
        ("acme", "bob", "large"),
        ("other", "ann", "small"),
    ]:
        run = {"input": "hello", "model": f"p/{model}", "stream": False}
        assert not request(token(tenant, subject), "/v1/runs", run)["is_error"]
    usage = ["jangate", "admin", "usage", "--json", *CONFIG, "--by"]
    groups = ["user,day", "user,model,day", "tenant,day"]
    answers = {
        "usage": {by: json.loads(subprocess.check_output([*usage, by]))["usage"] for by in groups},
        "runs": request(token("acme", "ann"), "/v1/runs")["runs"],
    }
    Path("answers.json").write_text(json.dumps(answers, indent=1) + "\n")
finally:
    gateway.terminate()
    gateway.wait()
