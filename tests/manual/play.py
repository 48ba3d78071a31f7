"""Runs one block in a sandbox. Under UNSHARE: play.py SCRATCH, with the block as JSON on stdin."""

import json
import os
import subprocess
import sys
from pathlib import Path

import sandbox
from agents import provide_agents
from blocks import ROOT, Block
from examples import Example, example_for
from model import start_model
from sandbox import HOME, link, write
from servers import (
    PUBLIC_URL,
    URL,
    start_gateway,
    start_kubernetes,
    start_nginx,
    token,
    use_config,
)
from stand_ins import WAS_USED


def shell_script(text: str, example: Example, variables: dict[str, str]) -> str:
    # `set -e` lets a failure before `&&` pass.
    text = "".join(
        f"{line}\n(exit $?)\n" if " && " in line and not line.endswith("\\") else f"{line}\n"
        for line in text.splitlines()
    )
    if example.serves:
        # Its stdin stays open, as a terminal's does.
        text = f"sleep infinity | ({text}) &\n"
        text += f"until curl -fs -o /dev/null {example.serves}; do kill -0 $!; sleep 0.1; done"
    known = [f"{name}={value}" for name, value in variables.items()]
    return "\n".join(["set -euo pipefail", *known, example.before, text, example.after])


def command_for(language: str, text: str, example: Example) -> list[str | Path]:
    variables = {}
    if example.gateway is not None:
        variables = {"JANGATE_URL": URL, "JANGATE_TOKEN": token("ada"), "TOKEN": token("ada")}
    if language == "sh":
        return ["bash", write(HOME / "example.sh", shell_script(text, example, variables))]
    os.environ.update(variables)
    program = f"{example.before}\n{text}\n{example.after}"
    if language == "js":
        link(ROOT / "node_modules/jangate", ROOT / "sdk/js")
        return ["node", write(ROOT / "example.mjs", program)]
    assert language == "python", f"nothing runs {language}"
    os.environ["PYTHONPATH"] = str(ROOT / "sdk/python/src")
    return [sys.executable, write(HOME / "example.py", program)]


def run_program(language: str, text: str, example: Example) -> None:
    assert example.prints or example.after, "nothing would show that this example worked"
    # Files, since a pipe would stay open for as long as the example's servers run.
    stdout, stderr = HOME / "stdout", HOME / "stderr"
    with stdout.open("w") as out, stderr.open("w") as err:
        command = command_for(language, text, example)
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
    printed, logged = "\n" + stdout.read_text(), stderr.read_text()
    assert status == 0, f"it exited with {status}:{printed}{logged}"
    for part in example.prints:
        assert part in printed, f"it did not print {part!r}:{printed}{logged}"


def play(block: Block) -> None:
    example, text = example_for(block), block.text
    for placeholder, value in example.fill.items():
        text = text.replace(placeholder, value)
    start_model()
    if block.page == "docs/agents.md":
        provide_agents()
    if example.kubernetes:
        start_kubernetes()
    if example.gateway is not None:
        use_config(f'server.public_url = "{PUBLIC_URL}"\n{example.gateway}')
        start_gateway()
        start_nginx()
    if example.check:
        example.check(text)
    else:
        run_program(block.language, text, example)
    assert example.instead or not WAS_USED.exists(), "it used a stand-in: say why in `instead`"


if __name__ == "__main__":
    given = Block(**json.load(sys.stdin))
    sandbox.enter(Path(sys.argv[1]))
    play(given)
