import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest
import yaml

from patterns import matches
from scenario import Player

FOLDER = Path(__file__).resolve().parents[2] / "scenarios"
CASES = [
    pytest.param(scenario, values, id=f"{name} ({index})" if "each" in scenario else name)
    for file in sorted(FOLDER.glob("*.yaml"))
    for name, scenario in yaml.safe_load(file.read_text("utf-8")).items()
    for index, values in enumerate(scenario.get("each", [{}]))
]


@pytest.mark.parametrize(("scenario", "values"), CASES)
async def test_scenario(
    scenario: dict[str, Any],
    values: dict[str, Any],
    tmp_path: Path,
    caplog: pytest.LogCaptureFixture,
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    async with AsyncExitStack() as stack:
        player = Player(scenario, values, tmp_path, stack, caplog)
        player.record_requests(monkeypatch)
        await player.play()


def test_patterns_refuse_what_they_should() -> None:
    for value, pattern in json.loads((FOLDER / "mismatches.json").read_text()):
        assert not matches(value, pattern), pattern
