"""Programs that the examples call and that cannot run here. Each does the nearest real thing.

Usage: stand_ins.py NAME ARGUMENTS. Whatever a stand-in does not know is an error.
"""

import argparse
import base64
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

from blocks import ROOT
from sandbox import HOME, run, write
from servers import start, start_gateway, start_postgres

# An example that leaves this file has to say why it needs a stand-in.
WAS_USED = HOME / "used-a-stand-in"


def real(name: str) -> str:
    path = shutil.which(name, path=os.environ["MANUAL_REAL_PATH"])
    assert path, f"{name} is not installed"
    return path


def become(*command: str | Path, env: dict[str, str] | None = None) -> NoReturn:
    os.execvpe(command[0], [*map(str, command)], env or os.environ)


def cargo(args: list[str]) -> None:
    """Asks real cargo what the command means, and takes the result from the build under test."""
    WAS_USED.touch()
    parser = argparse.ArgumentParser("cargo", allow_abbrev=False)
    parser.add_argument("command", choices=["build", "run", "test"])
    parser.add_argument("--release", action="store_true")
    parser.add_argument("--locked", action="store_true")
    parser.add_argument("--test", choices=["e2e"])
    parser.add_argument("words", nargs="*")
    given = parser.parse_intermixed_args(args)
    workspace = json.loads(run(real("cargo"), "metadata", "--no-deps", "--format-version=1"))
    if given.command == "run":
        (program,) = filter(None, (package["default_run"] for package in workspace["packages"]))
        become(ROOT / "target" / ("release" if given.release else "debug") / program, *given.words)
    if given.command == "test":
        built = Path(os.environ["MANUAL_BUILD"]).glob("deps/e2e-*")
        tests = max((it for it in built if not it.suffix), key=lambda it: it.stat().st_mtime)
        listed = [
            run(tests, "--list", "--format=terse", *given.words, *it) for it in [[], ["--ignored"]]
        ]
        first = min(set(listed[0].splitlines()) - set(listed[1].splitlines()))
        become(tests, "--exact", first.removesuffix(": test"))


def jan(args: list[str]) -> None:
    WAS_USED.touch()
    become("jangate", *args)


def jangate_bench(args: list[str]) -> None:
    WAS_USED.touch()
    bench = Path(os.environ["MANUAL_BUILD"]) / "jangate-bench"
    become(bench, "--quick", "--runs=1", "--workload=/v1/runs", *(args or ["--only", "startup"]))


def image() -> tuple[dict[str, str], list[str], list[str]]:
    """The variables, entry point and command of the Dockerfile's last stage."""
    stage = (ROOT / "deploy/Dockerfile").read_text().rsplit("\nFROM ", 1)[1]
    lines = dict(line.split(" ", 1) for line in stage.splitlines()[1:] if " " in line)
    env = dict(pair.split("=", 1) for pair in shlex.split(lines["ENV"]))
    env["PATH"] = os.environ["PATH"]
    env["SSL_CERT_FILE"] = os.environ["SSL_CERT_FILE"]
    return env, json.loads(lines["ENTRYPOINT"]), json.loads(lines["CMD"])


def start_container(name: str, variables: dict[str, str], command: list[str]) -> None:
    env, entry_point, default = image()
    write(HOME / "containers" / name, json.dumps(env | variables))
    start_gateway(*entry_point, *(command or default), env=env | variables)


def exec_in_container(name: str, command: list[str]) -> NoReturn:
    become(*command, env=json.loads((HOME / "containers" / name).read_text()))


def docker(args: list[str]) -> None:
    """Runs the gateway as its image would, but as a plain process."""
    WAS_USED.touch()
    match args:
        case ["exec", name, *command]:
            exec_in_container(name, command)
        case ["run", *rest]:
            parser = argparse.ArgumentParser("docker run", allow_abbrev=False)
            for flag in ["-d", "--read-only"]:
                parser.add_argument(flag, action="store_true")
            for option in ["--name", "--stop-timeout", "-p", "-v", "-e"]:
                parser.add_argument(option, action="append", default=[])
            parser.add_argument("image", choices=["jangate"])
            parser.add_argument("command", nargs=argparse.REMAINDER)
            given = parser.parse_args(rest)
            assert image()[0]["JANGATE_SERVER__LISTEN"].split(":")[1] == given.p[0].split(":")[-1]
            assert image()[0]["JANGATE_SERVER__DATA_DIR"] == given.v[0].split(":")[1]
            start_container(given.name[0], {it: os.environ[it] for it in given.e}, given.command)
        case ["compose", *files, "up", "-d", "--build"]:
            compose_up(files)
        case _:
            sys.exit(f"no stand-in for docker {args}")


def start_postgres_container(variables: dict[str, str]) -> None:
    """Sets up a database as Postgres's image does."""
    file = variables.get("POSTGRES_PASSWORD_FILE")
    password = Path(file).read_text().strip() if file else variables["POSTGRES_PASSWORD"]
    start_postgres(variables["POSTGRES_USER"], password, variables["POSTGRES_DB"])


def write_store_secrets(service: Any) -> None:
    Path(service["volumes"][0]["target"]).mkdir(exist_ok=True)
    variables = [f"{name}={value}" for name, value in service["environment"].items()]
    run("env", *variables, *(word.replace("$$", "$") for word in service["entrypoint"]))


def compose_up(files: list[str]) -> None:
    """Starts Postgres, the gateway and Caddy with the settings that real Compose works out."""
    services = json.loads(run("docker-compose", *files, "config", "--format", "json"))["services"]
    write_store_secrets(services["store-secrets"])
    start_postgres_container(services["postgres"]["environment"])
    # Each later `up` runs it again, and has to leave the password that the database has.
    write_store_secrets(services["store-secrets"])
    start_container("gateway", services["gateway"]["environment"], [])
    # No authority can be reached, so Caddy signs its own certificate.
    options = "{\nlocal_certs\nskip_install_trust\ndefault_bind 127.0.0.1\n}\n"
    site = Path(services["proxy"]["volumes"][0]["source"]).read_text()
    caddyfile = write(HOME / "Caddyfile", options + site)
    env = dict(os.environ) | services["proxy"]["environment"]
    probe = f"curl -fsk https://{env['DOMAIN']}/healthz"
    start("caddy", "run", "--config", caddyfile, probe=probe, env=env)


def stored(kind: str, name: str) -> Any:
    return json.loads(run(real("kubectl"), "get", kind, name, "--output=json"))


def secret(name: str) -> dict[str, str]:
    return {
        key: base64.b64decode(it).decode() for key, it in stored("secret", name)["data"].items()
    }


def lay_out(pod: Any) -> dict[str, str]:
    """Writes a pod's files as the kubelet would, and returns its variables."""
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        files: dict[str, str] = {}
        match volumes.get(mount["name"]):
            case {"configMap": source}:
                files = stored("configmap", source["name"])["data"]
            case {"secret": source}:
                files = secret(source["secretName"])
                files |= {item["path"]: files[item["key"]] for item in source.get("items", [])}
        for file, text in files.items():
            write(Path(mount["mountPath"]) / file, text)
    env: dict[str, str] = {}
    for source in container.get("envFrom", []):
        env |= secret(source["secretRef"]["name"])
    for variable in container["env"]:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            env[variable["name"]] = secret(source["name"])[source["key"]]
        else:
            env[variable["name"]] = variable.get("value", "").replace("$(POD_IP)", "127.0.0.1")
    return env


def start_pod(name: str) -> None:
    """Starts a StatefulSet's gateway, after the bundled Postgres if the release has one."""
    sets = json.loads(run(real("kubectl"), "get", "statefulsets", "--output=json"))["items"]
    pods = {f"{it['metadata']['name']}-0": it["spec"]["template"]["spec"] for it in sets}
    if postgres := pods.get(name.replace("-0", "-postgres-0")):
        start_postgres_container(lay_out(postgres))
    start_container(name, lay_out(pods[name]), pods[name]["containers"][0].get("args", []))


def kubectl(args: list[str]) -> None:
    """Real kubectl, but for `exec`, which needs a kubelet."""
    match args:
        case ["exec", pod, "--", *command]:
            WAS_USED.touch()
            start_pod(pod)
            exec_in_container(pod, command)
        case _:
            become(real("kubectl"), *args)


if __name__ == "__main__":
    programs = {it.__name__: it for it in [cargo, docker, jan, jangate_bench, kubectl]}
    programs[sys.argv[1].replace("-", "_")](sys.argv[2:])
