"""Printed config files, each given to the program that reads it."""

import json
import os
import secrets
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from blocks import ROOT
from sandbox import AUTHORITY, HOME, link, run, write
from servers import (
    DATABASE_URL,
    PUBLIC_URL,
    URL,
    post,
    start_gateway,
    start_kubernetes,
    start_nginx,
    start_own_postgres,
    token,
    use_config,
)
from stand_ins import start_pod


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    else:
        yield key, value


def provide_what_it_names(config: dict[str, Any]) -> None:
    for key, value in leaves(config):
        if key in ("secret_file", "api_key_file"):
            write(HOME / value, secrets.token_hex(32))
        elif key == "api_key_env":
            os.environ[value] = "sk-test"
        elif key == "readable":
            Path(value).mkdir(parents=True, exist_ok=True)
    for profile, settings in config.get("profiles", {}).items():
        for name, server in settings.get("mcp", {}).items():
            provide_mcp_server(profile, name, server)
    if "local" not in config.get("providers", {}):
        os.environ["JANGATE_PROVIDERS__LOCAL__BASE_URL"] = "http://127.0.0.1:8080/v1"
    if "store" in config:
        start_own_postgres()


def provide_mcp_server(profile: str, name: str, settings: dict[str, Any]) -> None:
    """Puts a server on the official SDK at the path or the URL that is printed."""
    server = ROOT / "tests/node/mcp-server.mjs"
    os.environ[f"JANGATE_PROFILES__{profile}__MCP__{name}__WAIT".upper()] = "60s"
    if "command" in settings:
        link(Path(settings["command"][-1]), server)
        return
    port = subprocess.Popen(["node", server, "http"], stdout=subprocess.PIPE, text=True).stdout
    assert port
    upstream = f"http://127.0.0.1:{port.readline().strip()}"
    start_nginx(f"proxy_pass {upstream}; proxy_set_header X-Key mcp-secret-key;")


def assert_mcp_server_is_called(bearer: str, profile: str, name: str) -> None:
    body = {"input": f'/call mcp__{name}__add {{"a": 2, "b": 3}}', "approve": True}
    records = post(f"{URL}/v1/runs?profile={profile}", bearer, body)
    assert json.loads(records.splitlines()[-1])["result"] == "5", records


def assert_it_answers(url: str, bearer: str, profile: str = "default", text: str = "hi") -> None:
    """Both a run and a chat get an answer."""
    result = post(f"{url}/v1/runs?profile={profile}", bearer, {"input": text, "stream": False})
    assert json.loads(result)["result"] and not json.loads(result)["is_error"], result[:1000]
    message = {"role": "user", "parts": [{"type": "text", "text": "hi"}]}
    chat = {"id": profile, "messages": [{"id": "m1"} | message]}
    stream = post(f"{url}/v1/ai-sdk/chat?profile={profile}", bearer, chat)
    assert '"text-delta"' in stream and '"type":"error"' not in stream, stream


def serve_toml(text: str) -> None:
    """The gateway checks it and starts on it, and then each profile answers."""
    config = tomllib.loads(text)
    provide_what_it_names(config)
    use_config(text)
    run("jangate", "config", "check")
    # No issuer of the manual's can be reached. tests/e2e/users/recipes.rs plays them.
    os.environ["JANGATE_AUTH__LOCAL"] = "true"
    start_gateway()
    for name, profile in config.get("profiles", {"default": {}}).items():
        bearer = token("ada", *filter(None, [profile.get("scope")]))
        assert_it_answers(URL, bearer, name)
        for server in profile.get("mcp", {}):
            assert_mcp_server_is_called(bearer, name, server)


def assert_a_run_is_stored_in_postgres() -> None:
    post(f"{URL}/v1/runs", token("ada"), {"input": "hi", "stream": False})
    assert run("psql", "-Atc", "SELECT count(*) FROM jangate.runs") == "1\n"


def set_up_postgres(text: str) -> None:
    """A gateway keeps its runs in the database that this makes."""
    start_own_postgres(text)
    use_config(f'store.url = "{DATABASE_URL}"')
    start_gateway()
    assert_a_run_is_stored_in_postgres()


def proxy_with_nginx(text: str) -> None:
    """A socket, a stream and a post over nginx's default limit all get through."""
    use_config(f'server.public_url = "{PUBLIC_URL}"')
    start_gateway()
    start_nginx(text)
    assert run("jangate", "chat", "--url", PUBLIC_URL, "--token", token("ada"), "hi") == "hi\n"
    assert_it_answers(PUBLIC_URL, token("ada"), text="x" * (2 << 20))


def install_helm_values(text: str) -> None:
    """A real API server takes the release, and a gateway starts on its pod's files and variables."""
    start_kubernetes()
    start_own_postgres()
    for name, content in {
        "provider-keys": "OPENAI_API_KEY=k",
        "postgres": f"url={DATABASE_URL}&sslrootcert=/etc/jangate/postgres/root.pem",
        "postgres-root": f"ca.crt={AUTHORITY.read_text()}",
    }.items():
        run("kubectl", "create", "secret", "generic", name, f"--from-literal={content}")
    run(
        "helm", "install", "jangate", "deploy/helm/jangate", "-f", write(HOME / "values.yaml", text)
    )
    start_pod("jangate-0")
    if "store:" in text:
        assert run("psql", "-Atc", "SELECT count(*) FROM jangate.nodes") == "1\n"


def build_dockerfile(text: str) -> None:
    """Real buildah builds it on an empty base, and the gateway answers under its command."""
    store = ["--root", f"{HOME}/images", "--runroot", f"{HOME}/run", "--storage-driver", "vfs"]
    base = run("buildah", *store, "from", "scratch").strip()
    run("buildah", *store, "commit", base, "jangate:shell")
    context = write(HOME / "context/Dockerfile", text).parent
    write(context / "jan", (HOME / "bin/jan").read_text())
    build = ["build", "--isolation=chroot", "--pull-never", "--tag=derived"]
    run("buildah", *store, *build, context)
    image = json.loads(run("buildah", *store, "inspect", "--type=image", "derived"))
    start_gateway("jangate", *image["OCIv1"]["config"]["Cmd"])
    assert run("jangate", "chat", "hi") == "hi\n"


def start_as_an_editor_would(text: str) -> None:
    """The agent's command answers a prompt. The reader's own paths are put in."""
    text = text.replace("/usr/local/bin/", f"{HOME}/bin/").replace("/home/ada/", f"{HOME}/")
    write(HOME / ".jangate-token", token("ada"))
    server = json.loads(text)["agent_servers"]["jangate"]
    command, env = [server["command"], *server["args"]], os.environ | server["env"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as agent:

        def ask(method: str, **params: Any) -> Any:
            assert agent.stdin and agent.stdout
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=agent.stdin, flush=True)
            response = next(it for it in map(json.loads, agent.stdout) if "id" in it)
            assert "result" in response, response
            return response["result"]

        ask("initialize", protocolVersion=1)
        session = ask("session/new", cwd=str(HOME), mcpServers=[])["sessionId"]
        ended = ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "hi"}])
        assert ended["stopReason"] == "end_turn", ended
