"""The text that a run's records add up to."""

from .wire.runs import Output as RunRecord


class RunText:
    def __init__(self) -> None:
        self._tokens: list[str] = []
        # How many tokens came before each step, by its index.
        self._starts: dict[int, int] = {}

    def add(self, record: RunRecord) -> None:
        if record["type"] == "token":
            self._tokens.append(record["text"])
        elif record["type"] == "step":
            self._starts[record["index"]] = len(self._tokens)
        elif record["type"] == "step_restarted":
            del self._tokens[self._starts.setdefault(record["index"], len(self._tokens)) :]

    def __str__(self) -> str:
        return "".join(self._tokens)
