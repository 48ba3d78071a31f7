"""The scripted provider, at the manual's addresses. Its answer names the host that was asked."""

import os
from pathlib import Path

from sandbox import CERTIFICATE, HOME, KEY, VENDORS_ADDRESS, write
from servers import start

from harness import Harness

ANSWER = "An answer from"


def start_model() -> None:
    """Has nginx serve it as a local server on port 8080, and as the vendors over TLS."""
    harness = Harness(Path(os.environ["MANUAL_BUILD"]) / "jangate")
    harness.answer_requests(lambda request: request.say(f"{ANSWER} {request.headers['host']}"))
    config = f"""
        daemon off; master_process off; user root; pid {HOME}/model.pid; events {{}}
        http {{ server {{
            listen 127.0.0.1:8080;
            listen {VENDORS_ADDRESS}:443 ssl;
            ssl_certificate {CERTIFICATE};
            ssl_certificate_key {KEY};
            location / {{ return 404; }}
            location ~ ^/v1/(chat/completions|responses|messages)$ {{
                proxy_pass {harness.provider_url.removesuffix("/v1")};
                proxy_set_header Host $http_host;
            }}
        }} }}"""
    path = write(HOME / "model.conf", config)
    start("nginx", "-e", "stderr", "-c", path, probe="curl -s http://127.0.0.1:8080/")
