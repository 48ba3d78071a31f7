"""Lets the model call a function in this program. Usage: python host_tool.py [TASK]"""

import json
import os
import sys
from pathlib import Path
from subprocess import PIPE, Popen


def main(task: str = "What is 19 + 23?") -> int:
    command = [os.environ.get("JAN_BIN", "jangate"), "cli", "agent", "run"]
    command += ["--output-format", "stream-json", "--input-format", "stream-json"]
    command += ["--host-tools", str(Path(__file__).with_name("tools.json")), "--", task]
    with Popen(command, stdin=PIPE, stdout=PIPE, encoding="utf-8") as agent:
        for line in agent.stdout or []:
            match json.loads(line):
                case {"type": "token", "text": text}:
                    print(text, end="", flush=True)
                # The runtime has checked the arguments against tools.json.
                case {"type": "tool_request", "request_id": request_id, "args": args}:
                    total = str(args["a"] + args["b"])
                    answer = {"type": "tool_result", "request_id": request_id, "content": total}
                    print(json.dumps(answer), file=agent.stdin, flush=True)
                case {"type": "result", "error": {"message": message}}:
                    print(message)
                case {"type": "result"}:
                    print()
    return agent.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
