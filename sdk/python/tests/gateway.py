"""A real gateway with a home of its own."""

import os
import subprocess
from pathlib import Path
from typing import Self

BINARY = os.environ["JANGATE_BIN"]


class Gateway:
    def __init__(self, home: Path, config: str = "", **settings: str) -> None:
        """A setting is named like its variable, as in `resume__grace`."""
        home.mkdir(exist_ok=True)
        (home / "gateway.toml").write_text(config)
        settings = {"pool__warm": "1", "limits__turns_per_minute": "0"} | settings
        self.home = home
        self._env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "JANGATE_CONFIG": str(home / "gateway.toml"),
            **{f"JANGATE_{key.upper()}": value for key, value in settings.items()},
        }
        self.port = 0
        self.start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        """Each start has a new port, which `Proxy` follows."""
        with (self.home / "log").open("a") as log:
            command = [BINARY, "serve", "--listen", "127.0.0.1:0"]
            self.process = subprocess.Popen(
                command, env=self._env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith("listening on"), (self.home / "log").read_text()
        self.port = int(line.rsplit(":", 1)[1])

    def token(self, subject: str = "ada", *flags: str) -> str:
        command = [BINARY, "token", "--subject", subject, *flags]
        return subprocess.check_output(command, env=self._env, text=True)

    def terminate(self) -> None:
        self.process.terminate()

    def kill(self) -> None:
        self.process.kill()
        self.wait()

    def wait(self) -> None:
        self.process.wait(20)
        assert self.process.stdout
        self.process.stdout.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
