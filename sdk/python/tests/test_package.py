import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jangate
from gateway import Gateway
from support import call, text_of

ROOT = Path(__file__).resolve().parents[3]


def environment(gateway: Gateway, token: str) -> dict[str, str]:
    return {**os.environ, "JANGATE_URL": gateway.url, "JANGATE_TOKEN": token}


def test_the_wheel_is_what_is_tested_and_is_typed() -> None:
    installed = Path(jangate.__file__).parent
    assert not installed.is_relative_to(ROOT / "sdk")
    assert (installed / "py.typed").exists()


def test_the_wire_types_have_not_drifted(tmp_path: Path) -> None:
    check = [sys.executable, str(ROOT / "sdk/python/scripts/generate_wire.py"), "--check"]
    subprocess.run(check, check=True)

    schema = json.loads((ROOT / "protocol/rpc-schema.json").read_text())
    schema["$defs"]["Usage"]["properties"]["cost"] = {"type": "number"}
    (tmp_path / "rpc-schema.json").write_text(json.dumps(schema))
    for name in ["openapi.json", "schema.json"]:
        shutil.copy(ROOT / "protocol" / name, tmp_path)
    drifted = subprocess.run([*check, "--protocol", tmp_path], capture_output=True, check=False)
    assert drifted.returncode == 1 and b"events.py is out of date" in drifted.stderr


def test_the_first_turn_example(gateway: Gateway, token: str) -> None:
    command = [sys.executable, str(ROOT / "examples/python/first_turn.py"), call("add", a=2, b=3)]
    assert subprocess.check_output(command, env=environment(gateway, token)) == b"5\n"


def test_the_manuals_examples_print_what_it_says(gateway: Gateway, token: str) -> None:
    manual = (ROOT / "docs/sdk-python.md").read_text()
    programs = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len([line for line in programs[0].splitlines() if line]) <= 10
    outputs = [
        "5",
        "Rex is 3\n",
        "(Hello, world\n){2}",
        "Refunded A1\n.*A1 is already refunded\n.*another shop's.*\n",
        "Still here\n",
        "Good morning\ncompleted\n",
        "Allowing host__refund\nRefunded A1\n",
        "Next at 20.*\n",
    ]
    # The one that needs files and a shell is left to tests/manual.
    programs = [code for code in programs if "share_file" not in code]
    for code, expected in zip(programs, outputs, strict=True):
        command = [sys.executable, "-c", code]
        output = subprocess.check_output(command, env=environment(gateway, token), text=True)
        assert re.fullmatch(expected, output), output


def test_the_job_example_refunds_once(gateway: Gateway, token: str) -> None:
    command = [sys.executable, str(ROOT / "examples/python/refund_job.py"), "A1"]
    env = environment(gateway, token)
    first, second = (subprocess.check_output(command, env=env, text=True) for _ in range(2))
    assert re.fullmatch("refunding A1 under the key run_.+\nRefunded A1\n", first)
    assert second == "Refunded A1\n"


async def test_the_tool_host_example(gateway: Gateway, token: str) -> None:
    command = [sys.executable, str(ROOT / "examples/python/notes_host.py")]
    env = environment(gateway, gateway.token("notes", "--scope", "tools:notes"))
    host = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.PIPE)
    try:
        assert host.stdout and await host.stdout.readline() == b"serving\n"
        async with jangate.connect(gateway.url, token, profile="trusting") as client:
            session = await client.session()
            assert await text_of(session.send(call("add_note", text="milk"))) == "Saved."
            assert await text_of(session.send(call("list_notes"))) == '["milk"]'
    finally:
        host.terminate()
        await host.communicate()
    assert host.returncode == 0
