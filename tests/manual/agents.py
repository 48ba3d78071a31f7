"""What the examples with an ACP agent need: the agent, and a reader who is not root."""

import os
from pathlib import Path

from blocks import ROOT
from sandbox import HOME, run, write

INSTALLED = Path(os.environ.get("JANGATE_TEST_AGENTS", "/var/tmp/jangate-agents"))
NOBODY = "65534"


def provide_agents() -> None:
    """`my-agent` is the tests' scripted agent, changed to answer with its own config."""
    script = (ROOT / "tests/e2e/agents/scripted.py").read_text()
    answer = 'say(json.loads(Path(os.environ["MY_AGENT_CONFIG"]).read_text())["url"])'
    write(HOME / "bin/my-agent", script.replace("exec(code, globals())", answer)).chmod(0o755)
    os.environ["PATH"] = f"{HOME}/bin:{INSTALLED}/bin:{os.environ['PATH']}"
    os.environ["OPENAI_API_KEY"] = "sk-test"

    binary = (HOME / "bin/jangate").resolve()
    run("chmod", "o+x", ROOT, *ROOT.parents, *binary.parents)
    become = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
    write(HOME / "bin/jangate", f'#!/bin/sh\nexec {become} {binary} "$@"\n').chmod(0o755)
    run("chown", NOBODY, HOME)
