"""Drives the `jangate-harness` program, whose commands and events ../src/main.rs describes.

Every wait blocks, so an asynchronous test calls those that take long through `asyncio.to_thread`.
The gateways log to this process's stderr, which pytest shows for a test that fails.
"""

import itertools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

# Only a failing test waits this long.
TIME_LIMIT = 60.0

Event = dict[str, Any]


class Harness:
    """One scripted provider and any number of gateways, which end with it or with this process."""

    def __init__(self, binary: Path | None = None) -> None:
        self.binary = (binary or Path(os.environ["JANGATE_BIN"])).absolute()
        self._process = subprocess.Popen(
            [os.environ.get("JANGATE_HARNESS", self.binary.with_name("jangate-harness"))],
            env={**os.environ, "JANGATE_BIN": str(self.binary)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._events: list[Event] = []
        self._has_ended = False
        self._changed = threading.Condition()
        self._gateway_numbers, self._request_numbers = itertools.count(1), itertools.count(1)
        self._reader = threading.Thread(target=self._read_events, daemon=True)
        self._reader.start()
        self.provider_url: str = self.event("ready")["providerUrl"]

    def _read_events(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            with self._changed:
                self._events.append(json.loads(line))
                self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def send(self, command: str, **keys: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"command": command, **keys}).encode() + b"\n")
        self._process.stdin.flush()

    def event(self, *names: str, timeout: float | None = TIME_LIMIT, **keys: int) -> Event:
        """Waits for an event with one of these names and these keys, unless it has already come."""

        def find() -> Event | None:
            named = (it for it in self._events if it["event"] in names)
            return next((it for it in named if keys.items() <= it.items()), None)

        with self._changed:
            self._changed.wait_for(lambda: find() or self._has_ended, timeout)
            found = find()
        assert found, f"the harness never reported {' or '.join(names)} {keys}"
        return found

    def start_gateway(
        self,
        config: str = "",
        env: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
        home: Path | None = None,
        listen: str | None = None,
    ) -> "RunningGateway":
        """Returns once it listens: by default in a new home, on a port that the kernel picks."""
        number = next(self._gateway_numbers)
        options = {"env": dict(env or {}), "args": args, "home": home and str(home)}
        self.send("start", gateway=number, config=config, listen=listen, **options)
        outcome = self.event("started", "failed", gateway=number)
        assert outcome["event"] == "started", f"the gateway did not start:\n{outcome['log']}"
        again = partial(self.start_gateway, config, env, args)
        return RunningGateway(self, outcome, again)

    def next_request(self, timeout: float | None = TIME_LIMIT) -> "Request":
        """The provider's requests are given out once each, in order."""
        number = next(self._request_numbers)
        return Request(self, self.event("request", timeout=timeout, request=number))

    def answer_requests(self, answer: Callable[["Request"], object]) -> None:
        """Calls `answer` for every request, on another thread, until this process ends."""

        def serve() -> None:
            while True:
                answer(self.next_request(timeout=None))

        threading.Thread(target=serve, daemon=True).start()

    def close(self) -> None:
        """Kills the gateways, and removes their temporary homes."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        status = self._process.wait(TIME_LIMIT)
        self._reader.join()
        self._process.stdout.close()
        assert status == 0, "the harness failed; its stderr says why"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RunningGateway:
    def __init__(
        self, harness: Harness, started: Event, start_in: Callable[[Path, str], "RunningGateway"]
    ) -> None:
        self._start_in = start_in
        self.url: str = started["url"]
        self.home = Path(started["home"])
        self._harness, self._number, self._env = harness, started["gateway"], started["env"]

    def run(self, *args: str) -> str:
        """What a `jangate` command prints, with this gateway's settings."""
        return subprocess.check_output([self._harness.binary, *args], env=self._env, text=True)

    def token(self, subject: str, *flags: str) -> str:
        return self.run("token", "--subject", subject, *flags)

    def signal(self, name: Literal["SIGHUP", "SIGTERM", "SIGKILL"]) -> None:
        self._harness.send("signal", gateway=self._number, signal=name)

    def wait(self, timeout: float = TIME_LIMIT) -> None:
        self._harness.event("exited", timeout=timeout, gateway=self._number)

    def restart(self, signal: Literal["SIGTERM", "SIGKILL"] = "SIGKILL") -> "RunningGateway":
        """Stops it, unless it has exited, and starts a new one on the same data and address."""
        self.signal(signal)
        self.wait()
        return self._start_in(self.home, self.url.removeprefix("http://"))


class Request:
    """A request to the scripted provider."""

    def __init__(self, harness: Harness, event: Event) -> None:
        self.path: str = event["path"]
        self.headers: dict[str, str] = event["headers"]
        self.body: Any = event["body"]
        self._harness, self._number = harness, event["request"]

    def say(self, text: str) -> None:
        """Writes a whole reply of text."""
        self.reply({"text": text}, {"finish": {"reason": "stop"}})

    def reply(self, *steps: object) -> None:
        """Writes part of a reply. ../src/main.rs lists the steps."""
        for step in steps:
            self._harness.send("reply", request=self._number, step=step)
