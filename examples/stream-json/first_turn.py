"""Streams one answer. Usage: python first_turn.py [TASK]"""

import json
import os
import subprocess
import sys


def main(task: str = "Say hello.") -> int:
    command = [os.environ.get("JAN_BIN", "jangate"), "cli", "agent", "run"]
    command += ["--output-format", "stream-json", "--", task]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as agent:
        for line in agent.stdout or []:
            match json.loads(line):
                case {"type": "token", "text": text}:
                    print(text, end="", flush=True)
                case {"type": "result", "error": {"message": message}}:
                    print(message)
                case {"type": "result"}:
                    print()
    return agent.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
