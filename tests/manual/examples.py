"""What each of the manual's blocks needs, and how to tell that it worked.

A block in a config language needs no entry. Any other is found by its page and a piece of its text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import configs
import frames
from blocks import ROOT, Block
from model import ANSWER
from servers import POSTGRES, PUBLIC_URL, URL


@dataclass(frozen=True)
class Example:
    page: str = ""
    has: str = ""
    # What it has to print to stdout, with `before` and `after`.
    prints: Sequence[str] = ()
    # Code in the block's language: what the page takes for granted, and what shows the effect.
    before: str = ""
    after: str = ""
    # What the reader is to put in place of a placeholder.
    fill: dict[str, str] = field(default_factory=dict)
    # The config of the gateway that it expects at URL and PUBLIC_URL, or None.
    gateway: str | None = None
    kubernetes: bool = False
    # It runs until it is stopped, and `after` starts once this URL answers.
    serves: str = ""
    # Its lines are alternatives.
    each_line: bool = False
    # For a block that is not a program.
    check: Callable[[str], None] | None = None
    is_picture: bool = False
    # Why it cannot all run here, and what is done in its place. See stand_ins.py.
    instead: str = ""

    def covers(self, block: Block) -> bool:
        return block.page == self.page and self.has in block.text


NO_JAN = "Jan's binary is in no package registry, so `jangate cli agent` answers to its name."
NO_BUILD = "A second build would double CI's time, so the build under test is used."
NO_ENGINE = "CI has no container engine. tests/e2e/operations/packages.rs runs the real images."
NO_KUBELET = "CI has no kubelet. A real API server takes the chart, and its pod is a process."
OWN_POSTGRES = "Debian's Postgres takes the place of its image."
ONE_FILE = "CI runs the whole suite anyway, so all its files but one are left out."

CHAT = "jangate chat hello"
HELLO = "\nhello\n"
EDITED = "\nHello, world\nHello, world\n"
REFUNDS = ["Refunded A1", "A1 is already refunded"]
KEY = {"sk-…": "sk-test"}
READY = f"{URL}/readyz"
NOTES = 'profiles.default.toolsets = ["notes"]'
SCHEDULES = "profiles.default.schedules = true"
FILES = "profiles.default = { builtins = true, files = true }"
SAVED_CHART = "Saved chart.svg, of the type image/svg+xml"
LONGEST_BAR = 'June</text><rect x="100" y="65" width="300"'
JS_TOKEN = "const token = process.env.JANGATE_TOKEN;"
# The run ends before the receiver listens, so what that gets is a retry.
WITH_A_WEBHOOK_DUE = f"""
import subprocess
subprocess.run(["bash", "-ec", '''
    echo whsec_$(openssl rand -base64 32) > webhook-secret
    echo 'webhooks = [{{url = "http://127.0.0.1:8000/", secret_file = "webhook-secret"}}]' > hooks.toml
    jangate serve --config hooks.toml &
    until curl -fs {READY}; do kill -0 $!; sleep 0.1; done
    curl -fsS -H "Authorization: Bearer $(jangate token --subject ada)" -d '{{"input":"hi"}}' {URL}/v1/runs
'''], check=True)"""


def only_one(tests: str) -> str:
    """Removes all of a suite's files but the smallest."""
    return f"ls -Sr {tests} | tail -n +2 | xargs rm"


def count_in_postgres(table: str) -> str:
    """Prints how many rows the bundled Postgres has in a table."""
    query = f"SELECT '{table}: ' || count(*) FROM jangate.{table}"
    return f'psql -h {POSTGRES} -U jangate jangate -Atc "{query}"'


BY_LANGUAGE = {
    "toml": Example(check=configs.serve_toml, instead=NO_JAN),
    "sql": Example(check=configs.set_up_postgres),
    "nginx": Example(check=configs.proxy_with_nginx),
    "yaml": Example(check=configs.install_helm_values, instead=NO_KUBELET),
    "dockerfile": Example(check=configs.build_dockerfile, instead=f"{NO_ENGINE} {NO_JAN}"),
}

EXAMPLES = [
    Example("README.md", "cargo run", [HELLO], after=CHAT, serves=READY, instead=NO_BUILD),
    Example("README.md", "jangate chat", [HELLO], gateway=""),
    Example("README.md", "--model ", [ANSWER], after=CHAT, fill=KEY, serves=READY, each_line=True),
    Example("README.md", "-- jan ", [HELLO], after=CHAT, serves=READY, instead=NO_JAN),
    Example(
        "README.md",
        "cargo test",
        ["1 passed"],
        instead="This is one of those tests, so only the first of the others is run.",
    ),
    Example("docs/architecture.md", "── child ──", is_picture=True),
    Example("docs/agents.md", "--agent codex", [ANSWER], after=CHAT, serves=READY),
    Example(
        "docs/budgets.md",
        "pip download",
        ["openai/gpt-5.4-mini"],
        before="cd",
        fill=KEY,
    ),
    Example(
        "docs/budgets.md",
        "--csv",
        ["\nmonth,subject,", ",local,,jangate,demo/echo,2,,1,0,1,0.003\n"],
        gateway="""server.admin_listen = "127.0.0.1:9787"
                   models."demo/echo".price = { input = 1000, output = 2000 }""",
    ),
    Example("docs/api-keys.md", "/v1/me/keys", ["hello"], gateway="auth.user_keys = true"),
    Example("docs/openai.md", "OPENAI_BASE_URL", ["hello\ncompleted Who am I?"], gateway=""),
    Example("docs/editors.md", '"custom"', gateway="", check=configs.start_as_an_editor_would),
    Example("docs/editors.md", "/usr/local/", gateway="", check=configs.start_as_an_editor_would),
    Example(
        "docs/connect.md",
        "connect.mjs",
        ["Hello from afar"],
        fill={"…": "$TOKEN"},
        gateway="",
    ),
    Example(
        "docs/console.md",
        "console/test/run",
        ["fail 0"],
        before=only_one("console/test/*.test.mjs") + "; rm docs/console.png",
        after="test -s docs/console.png",
        instead=f"{NO_BUILD} {ONE_FILE}",
    ),
    Example(
        "docs/deployment.md",
        "docker run",
        [f"{ANSWER} api.openai.com", "eyJ"],
        before="export OPENAI_API_KEY=sk-test",
        instead=NO_ENGINE,
    ),
    Example(
        "docs/deployment.md",
        "docker compose up",
        [f"{ANSWER} api.openai.com", "runs: 1"],
        after=f"""token=$(docker exec gateway jangate token --subject ada)
                  curl -fsSk -H "Authorization: Bearer $token" -d '{{"input":"hi"}}' {PUBLIC_URL}/v1/runs
                  {count_in_postgres("runs")}""",
        fill=KEY,
        instead=f"{NO_ENGINE} Real Compose reads the file, and real Caddy fronts the gateway. {OWN_POSTGRES}",
    ),
    Example(
        "docs/deployment.md",
        "landlock.yaml",
        ["sandbox: Landlock"],
        after="docker exec gateway jangate config check",
        instead=f"{NO_ENGINE} Real Compose reads the files. {OWN_POSTGRES}",
    ),
    Example(
        "docs/files.md",
        "jangate files put",
        ["sh chart.sh sales.csv", LONGEST_BAR],
        after="cat chart.svg",
        gateway=FILES,
    ),
    Example(
        "docs/frontends.md",
        "useChat(",
        ["answer: hello"],
        before=f"""
            import {{ useChat }} from "@ai-sdk/react";
            import {{ DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses,
              lastAssistantMessageIsCompleteWithToolCalls }} from "ai";
            import {{ createElement }} from "react";
            import {{ renderToString }} from "react-dom/server";
            {JS_TOKEN}
            let rendered;
            function Page() {{""",
        after="""
              rendered = chat;
            }
            renderToString(createElement(Page));
            await rendered.sendMessage({ text: "hello" });
            rendered.setMessages((messages) => console.log("answer:", messages[1].parts.at(-1).text) ?? []);""",
        gateway="",
    ),
    Example(
        "docs/frontends.md",
        "HttpAgent(",
        ["answer: hello"],
        before=f'import {{ HttpAgent }} from "@ag-ui/client"; {JS_TOKEN}',
        after="""agent.addMessage({ id: "m1", role: "user", content: "hello" });
                 console.log("answer:", (await agent.runAgent()).newMessages[0].content);""",
        gateway="",
    ),
    Example(
        "docs/http.md",
        "/v1/leases",
        ['"text":"hello"', '"stopReason":"completed"', "afterwards: 404"],
        after="""curl -sS -w 'afterwards: %{http_code}' -H "$auth" "$lease/events" --max-time 30""",
        gateway="",
    ),
    Example("docs/kubernetes.md", "jangate\nkubectl", [HELLO], kubernetes=True, instead=NO_KUBELET),
    Example(
        "docs/kubernetes.md",
        "store.bundled",
        [HELLO, "nodes: 1"],
        after=count_in_postgres("nodes"),
        kubernetes=True,
        instead=f"{NO_KUBELET} {OWN_POSTGRES}",
    ),
    Example("docs/kubernetes.md", "deploy/helm/test", ["ok: upgrades keep"]),
    Example(
        "docs/login.md",
        "/v1/tokens",
        ['"subject":"ada","scopes":["support"]', '"tenant":null,"subject":"billing"}'],
        gateway="auth.act_as = true",
    ),
    Example(
        "docs/performance.md",
        "bench/run",
        ["\nGoal, at most"],
        instead=f"{NO_BUILD} They take many minutes, so one benchmark or route is run, briefly.",
    ),
    Example("docs/performance.md", "█", is_picture=True),
    Example("docs/mcp.md", "callTool", ["hello again"], gateway=""),
    Example("docs/mcp.md", "curl -sS", ['"answer":"hello"'], gateway=""),
    Example("docs/protocol.md", '> {"id":1', check=frames.play_transcript, gateway=""),
    Example("docs/runs.md", "curl -sSN", ['"result":"hello"'], gateway=""),
    Example(
        "docs/runs.md",
        '"ticket"',
        ['{"status":"completed","result":"hello","metadata":{"ticket":7}}', '"type":"result"'],
        gateway="",
    ),
    Example("docs/runs.md", "host__refund", ['"completed","result":"Refunded A1"'], gateway=""),
    Example("docs/runs.md", "jangate runs start", ["hello", "completed"], gateway=""),
    Example(
        "docs/runtime.md",
        "JANGATE_TEST_RUNTIME",
        ["1 passed"],
        instead=f"{NO_JAN} Only the first of the tests is run.",
    ),
    Example(
        "docs/schedules.md",
        "/v1/schedules",
        ['"timeZone":"Europe/Paris"', '"paused":true', '"schedules":[]'],
        after='curl -sS -H "$auth" $schedules',
        gateway="profiles.default.schedules = true",
    ),
    Example(
        "docs/sdk-js.md",
        "npm pack",
        ["function"],
        after="""node -e 'import("jangate").then((sdk) => console.log(typeof sdk.connect))'""",
        fill={"CHECKOUT": str(ROOT)},
    ),
    Example("docs/sdk-js.md", "host__clock", ["\n20", "Z"], gateway=""),
    Example("docs/sdk-js.md", "outputSchema", ["Rex is 3"], gateway=""),
    Example("docs/sdk-js.md", "wrold", [EDITED], gateway=""),
    Example("docs/sdk-js.md", "approvalsLeft", [*REFUNDS, "enough for today"], gateway=""),
    Example("docs/sdk-js.md", "reattach", ["Still here"], gateway=""),
    Example("docs/sdk-js.md", "Good morning", ["Good morning\ncompleted"], gateway=""),
    Example("docs/sdk-js.md", "inbox", ["Allowing host__refund\nRefunded A1"], gateway=""),
    Example("docs/sdk-js.md", "MON-FRI", ["Next at 20"], gateway=SCHEDULES),
    Example(
        "docs/sdk-js.md",
        "share_file",
        [SAVED_CHART, LONGEST_BAR],
        after='console.log(await (await openAsBlob("chart.svg")).text());',
        gateway=FILES,
    ),
    Example("docs/sdk-python.md", "host__add", ["\n5"], gateway=""),
    Example("docs/sdk-python.md", "output_schema", ["Rex is 3"], gateway=""),
    Example("docs/sdk-python.md", "wrold", [EDITED], gateway=""),
    Example("docs/sdk-python.md", "Denial", [*REFUNDS, "another shop's"], gateway=""),
    Example("docs/sdk-python.md", "take_over", ["Still here"], gateway=""),
    Example("docs/sdk-python.md", "Good morning", ["Good morning\ncompleted"], gateway=""),
    Example("docs/sdk-python.md", "inbox", ["Allowing host__refund\nRefunded A1"], gateway=""),
    Example("docs/sdk-python.md", "MON-FRI", ["Next at 20"], gateway=SCHEDULES),
    Example(
        "docs/sdk-python.md",
        "share_file",
        [SAVED_CHART, LONGEST_BAR],
        after='print(Path("chart.svg").read_text())',
        gateway=FILES,
    ),
    Example(
        "docs/sdk-python.md",
        "pip install ./sdk/python",
        ["\n5\n"],
        after="""python examples/python/first_turn.py '/call host__add {"a": 2, "b": 3}'""",
        gateway="",
    ),
    Example(
        "docs/sdk-python.md",
        "sdk/python/tests/run",
        ["passed", "Success"],
        before=only_one("sdk/python/tests/test_*.py"),
        instead=ONE_FILE,
    ),
    Example(
        "docs/stream-json.md",
        "agent run",
        ["Sum up", '"type":"result"'],
        before="cd; echo 'Buy milk.' >notes.txt; cp ~-/examples/stream-json/tools.json .",
    ),
    Example("docs/threads.md", '"history"', check=frames.ask_the_second_again, gateway=""),
    Example("docs/tool-hosts.md", "tool_service.py", ["No notes yet."]),
    Example(
        "docs/tool-hosts.md",
        '"item/tool_request"',
        check=frames.compare_with_a_hosts_call,
        gateway=NOTES,
    ),
    Example(
        "examples/react-chat/README.md",
        "esbuild",
        ["v1/ai-sdk/chat", "access-control-allow-origin"],
        after=f"""curl -fsS http://localhost:8000/app.js | grep v1/ai-sdk/chat
                  curl -isS --retry 30 --retry-connrefused -H 'Origin: http://localhost:8000' {URL}/v1/me""",
        serves="http://localhost:8000",
    ),
    Example(
        "docs/webhooks.md",
        "standardwebhooks",
        ["run.completed ada run_"],
        before=WITH_A_WEBHOOK_DUE,
        fill={"serve_forever": "handle_request"},
    ),
]


class Uncovered(Exception):
    pass


def example_for(block: Block) -> Example:
    found = [example for example in EXAMPLES if example.covers(block)]
    if not found and block.language in BY_LANGUAGE:
        return BY_LANGUAGE[block.language]
    if len(found) != 1:
        raise Uncovered(f"{block} has {len(found)} entries in tests/manual/examples.py, not one")
    return found[0]
