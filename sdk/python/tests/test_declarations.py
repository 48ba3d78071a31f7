from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest
from pydantic import Field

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


@dataclass
class Trip:
    stops: list[Place]
    note: Annotated[str, "For the driver"] = "none"


async def test_notes_and_typed_dicts_work_at_any_depth() -> None:
    def plan(
        trip: Trip | None,
        tags: Iterable[Annotated[str, {"maxLength": 3}]],
        seats: Annotated[int, Field(gt=0)] = 1,
        unit: Unit | None = None,
        password: str = "hunter2",
    ) -> Any:
        return trip, tags

    made = Tool(plan)
    schemas = made.declaration["parameters"]["properties"]
    assert schemas["trip"]["properties"]["note"]["description"] == "For the driver"
    assert schemas["trip"]["properties"]["stops"]["items"]["required"] == ["city"]
    assert schemas["tags"]["items"] == {"type": "string", "maxLength": 3}
    assert schemas["seats"] == {"type": "integer", "exclusiveMinimum": 0}
    assert schemas["unit"] == {"type": ["string", "null"], "enum": ["c", "k", None]}
    assert "hunter2" not in str(made.declaration)
    args = {"trip": {"stops": [{"city": "Oslo"}]}, "tags": ["a"]}
    assert await made.run(args, ToolContext("", "")) == (Trip([{"city": "Oslo"}]), ["a"])


async def test_a_type_may_contain_itself() -> None:
    def climb(tree: Tree) -> Tree:
        return tree

    made = Tool(climb)
    assert made.declaration["parameters"]["properties"] == {"tree": {"$ref": "#/$defs/Tree"}}
    assert made.declaration["parameters"]["$defs"]["Tree"]["required"] == ["children"]
    args: Any = {"tree": {"children": [{"children": []}]}}
    assert await made.run(args, ToolContext("", "")) == Tree([Tree([])])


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
    def climb(tree: functools.partial[int]) -> None: ...
    def spread(**words: str) -> None: ...

    with pytest.raises(TypeError, match="`climb`: .* `tree`"):
        Tool(climb)
    with pytest.raises(TypeError, match="`words`"):
        Tool(spread)
    with pytest.raises(TypeError, match="has no name"):
        Tool(lambda: None)
    with pytest.raises(ValueError, match="two tools"):
        toolbox([forecast, forecast])
    schema = {"type": "object"}
    assert Tool(tool(parameters=schema)(spread)).declaration["parameters"] == schema
