"""A real gateway that a test can stop and start again."""

from pathlib import Path
from typing import Self

from harness import Harness, Request


class Gateway:
    def __init__(
        self, home: Path, config: str = "", scripted: bool = False, /, **settings: str
    ) -> None:
        """A setting is named like its variable, as in `resume__grace`.

        If it is `scripted`, the test plays the model, through `next_request`.
        """
        home.mkdir(exist_ok=True)
        settings = {"limits__turns_per_minute": "0"} | settings
        self.home, self._config = home, config
        self._env = {f"JANGATE_{key.upper()}": value for key, value in settings.items()}
        self._harness = Harness()
        if scripted:
            self._env["JANGATE_PROVIDERS__P__BASE_URL"] = self._harness.provider_url
            self._env["JANGATE_PROFILES__DEFAULT__MODEL"] = "p/m"
        self.start()

    def start(self) -> None:
        """Each start has a new port, which `Proxy` follows."""
        self._running = self._harness.start_gateway(self._config, self._env, home=self.home)
        self.url = self._running.url
        self.port = int(self.url.rsplit(":", 1)[1])

    def token(self, subject: str = "ada", *flags: str) -> str:
        return self._running.token(subject, *flags)

    def next_request(self) -> Request:
        return self._harness.next_request()

    def terminate(self) -> None:
        """Has it begin to drain."""
        self._running.signal("SIGTERM")

    def kill(self) -> None:
        self._running.signal("SIGKILL")
        self.wait()

    def wait(self) -> None:
        self._running.wait(20)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._harness.close()
