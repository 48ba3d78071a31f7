"""Real servers, started inside the sandbox. They end with it."""

import json
import os
import secrets
import subprocess
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from blocks import all_blocks
from sandbox import CERTIFICATE, HOME, KEY, run, write

URL = "http://127.0.0.1:8787"
PUBLIC_URL = "https://agent.example.com"
DATABASE_URL = "postgres://jangate:PASSWORD@db.example.com/jangate?sslmode=verify-full"
# Its data and its socket.
POSTGRES = HOME / "postgres"
LOG = HOME / "servers.log"


def start(*command: str | Path, probe: str, env: Mapping[str, str] | None = None) -> None:
    """Returns once the shell command `probe` succeeds. The test's time limit bounds the wait."""
    with LOG.open("a") as log:
        server = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    while (
        subprocess.run(probe, shell=True, capture_output=True, env=env, check=False).returncode != 0
    ):
        assert server.poll() is None, f"{command} exited:\n{LOG.read_text()[-3000:]}"
        time.sleep(0.05)


def start_gateway(*command: str, env: Mapping[str, str] | None = None) -> None:
    start(*(command or ["jangate", "serve"]), probe=f"curl -fs {URL}/readyz", env=env)


def use_config(toml: str) -> None:
    os.environ["JANGATE_CONFIG"] = str(write(HOME / "jangate.toml", toml))


def token(subject: str, *scopes: str) -> str:
    return run(
        "jangate", "token", "--subject", subject, *(f"--scope={it}" for it in scopes)
    ).strip()


def post(url: str, bearer: str, body: object) -> str:
    headers = {"Authorization": f"Bearer {bearer}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as response:
        return str(response.read().decode())


def start_nginx(recipe: str | None = None) -> None:
    """Serves the example hosts over TLS, by default with the manual's own recipe."""
    recipe = recipe or next(it.text for it in all_blocks() if it.language == "nginx")
    site = recipe if "location " in recipe else f"location / {{ {recipe} }}"
    tls = f"listen 127.0.0.1:443 ssl; ssl_certificate {CERTIFICATE}; ssl_certificate_key {KEY};"
    config = f"daemon off; user root; events {{}} http {{ server {{ {tls} {site} }} }}"
    path = write(HOME / "nginx.conf", config)
    start("nginx", "-e", "stderr", "-c", path, probe=f"curl -s {PUBLIC_URL}/healthz")


def start_postgres(superuser: str, password: str, database: str) -> None:
    """An empty one with TLS. As in Postgres's image, only its socket asks for no password."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    key, given = write(POSTGRES / "key", KEY.read_text()), write(POSTGRES / "password", password)
    key.chmod(0o600)
    run("chown", "-R", "postgres:", POSTGRES)
    # It refuses to run as root.
    as_its_user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
    its = [*as_its_user, "env", f"--chdir={POSTGRES}", f"PGDATA={POSTGRES}/data"]
    login = [f"--username={superuser}", f"--pwfile={given}", "--auth-host=scram-sha-256"]
    run(*its, programs / "initdb", "--no-sync", *login)
    os.environ.update(PGHOST=str(POSTGRES), PGUSER=superuser, PGDATABASE="postgres")
    tls = ["--ssl=on", f"--ssl_cert_file={CERTIFICATE}", f"--ssl_key_file={key}"]
    start(*its, programs / "postgres", "-k", POSTGRES, *tls, probe="pg_isready")
    if database != "postgres":
        run("createdb", database)
    os.environ["PGDATABASE"] = database


def start_own_postgres(recipe: str | None = None) -> None:
    """The reader's, at DATABASE_URL, set up by default with the manual's own recipe."""
    recipe = recipe or next(it.text for it in all_blocks() if it.language == "sql")
    start_postgres("postgres", secrets.token_hex(16), "postgres")
    run("psql", "--set=ON_ERROR_STOP=1", "--file", write(HOME / "recipe.sql", recipe))
    os.environ["PGDATABASE"] = "jangate"


def start_kubernetes() -> None:
    """An API server, which checks and stores objects but runs no pod."""
    etcd = "http://127.0.0.1:2379"
    start("etcd", "--data-dir", HOME / "etcd", "--unsafe-no-fsync", probe=f"curl -fs {etcd}/health")
    cluster = {
        "server": "https://localhost:6443",
        "certificate-authority": os.environ["SSL_CERT_FILE"],
    }
    config = {
        "current-context": "own",
        "clusters": [{"name": "own", "cluster": cluster}],
        "users": [{"name": "own", "user": {"token": "admin"}}],
        "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
    }
    write(HOME / ".kube/config", json.dumps(config)).chmod(0o600)
    flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "tls-cert-file": CERTIFICATE,
        "tls-private-key-file": KEY,
        "token-auth-file": write(HOME / "tokens.csv", "admin,admin,1,system:masters\n"),
        "service-account-issuer": "https://localhost",
        "service-account-key-file": CERTIFICATE,
        "service-account-signing-key-file": KEY,
        "service-cluster-ip-range": "127.0.1.0/24",
    }
    probe = "kubectl get --raw /readyz && kubectl get namespace default"
    start("kube-apiserver", *(f"--{name}={value}" for name, value in flags.items()), probe=probe)
