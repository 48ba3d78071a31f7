from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest

from jangate import ToolContext, tool
from jangate._tools import Tool, toolbox


class Unit(enum.Enum):
    CELSIUS = "c"
    KELVIN = "k"


class Place(TypedDict):
    city: str
    country: NotRequired[str]


@dataclass
class Tree:
    children: list[Tree]


def forecast(
    place: Place,
    context: ToolContext,
    days: Annotated[int, "How far ahead", {"maximum": 7}] = 1,
    units: tuple[Unit, ...] = (),
    detail: Literal["low", "high"] | None = None,
    limits: dict[str, float | str] | None = None,
) -> Any:
    """Tell the weather.

    Args:
        place (Place): Where, which is
            important: very.
        detail: How much to say.

    Returns:
        The weather.
    """
    return units, context


def test_a_declaration_comes_from_the_signature_and_docstring() -> None:
    assert Tool(forecast).declaration == {
        "name": "forecast",
        "description": "Tell the weather.\n\nReturns:\n    The weather.",
        "parameters": {
            "type": "object",
            "properties": {
                "place": {
                    "type": "object",
                    "properties": {"city": {"type": "string"}, "country": {"type": "string"}},
                    "required": ["city"],
                    "additionalProperties": False,
                    "description": "Where, which is important: very.",
                },
                "days": {"type": "integer", "description": "How far ahead", "maximum": 7},
                "units": {"type": "array", "items": {"type": "string", "enum": ["c", "k"]}},
                "detail": {
                    "type": ["string", "null"],
                    "enum": ["low", "high", None],
                    "description": "How much to say.",
                },
                "limits": {
                    "type": ["object", "null"],
                    "additionalProperties": {"type": ["number", "string"]},
                },
            },
            "required": ["place"],
            "additionalProperties": False,
        },
    }


async def test_a_tool_gets_the_types_that_it_names() -> None:
    context = ToolContext("session", "turn")
    args = {"place": {"city": "Oslo"}, "units": ["k"]}
    assert await Tool(forecast).run(args, context) == ((Unit.KELVIN,), context)


def test_overrides_work_on_methods_and_partials() -> None:
    class Counter:
        @tool(name="count_up", capability="read")
        def add(self, step: int) -> int:
            """Count.

            :param step: By how much.
            """
            return step + 1

    declaration = Tool(Counter().add).declaration
    assert Counter().add(1) == 2
    assert (declaration["name"], declaration["capability"]) == ("count_up", "read")
    step = {"type": "integer", "description": "By how much."}
    assert declaration["parameters"]["properties"] == {"step": step}

    in_oslo = Tool(tool(name="oslo")(functools.partial(forecast, {"city": "Oslo"}))).declaration
    assert in_oslo["parameters"]["required"] == []
    assert str(in_oslo["description"]).startswith("Tell the weather.")


def test_what_cannot_be_declared_is_refused() -> None:
    def climb(tree: Tree) -> None: ...
    def spread(**words: str) -> None: ...

    with pytest.raises(TypeError, match="`tree` of the tool `climb`"):
        Tool(climb)
    with pytest.raises(TypeError, match="`words`"):
        Tool(spread)
    with pytest.raises(TypeError, match="has no name"):
        Tool(lambda: None)
    with pytest.raises(ValueError, match="two tools"):
        toolbox([forecast, forecast])
    schema = {"type": "object"}
    assert Tool(tool(parameters=schema)(spread)).declaration["parameters"] == schema
