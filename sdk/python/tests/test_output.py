from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict, assert_type

import pytest
from pydantic import BaseModel, TypeAdapter, field_validator

from jangate import Client, InvalidOutputError


class Pet(BaseModel, strict=True):
    name: str
    born: date

    @field_validator("name")
    @classmethod
    def is_capitalised(cls, name: str) -> str:
        if not name.istitle():
            raise ValueError("must start with a capital")
        return name


@dataclass
class Point:
    x: int


class Row(TypedDict):
    day: date


async def test_the_output_has_the_type_that_was_asked_for(client: Client) -> None:
    session = await client.session()
    turn = session.send('{"name": "Rex", "born": "2020-02-03"}', output_schema=Pet)
    pet = assert_type(await turn.output(), Pet)
    assert pet == Pet(name="Rex", born=date(2020, 2, 3))
    assert (await turn.result()).output is pet

    points = await session.send('[{"x": 1}]', output_schema=list[Point]).output()
    assert assert_type(points, list[Point]) == [Point(1)]
    row = await session.send('{"day": "2020-02-03"}', output_schema=Row).output()
    assert row == {"day": date(2020, 2, 3)}
    assert await session.send("null", output_schema=Literal["a"] | None).output() is None
    numbers = await session.send("[1]", output_schema=TypeAdapter(set[int])).output()
    assert assert_type(numbers, set[int]) == {1}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ('{"name": "Rex"}', "after 2 corrections"),
        ('{"name": "rex", "born": "2020-02-03"}', "output/name: .*must start with a capital"),
    ],
)
async def test_an_answer_that_the_runtime_or_the_type_refuses_is_invalid_output(
    client: Client, answer: str, words: str
) -> None:
    turn = (await client.session()).send(answer, output_schema=Pet)
    with pytest.raises(InvalidOutputError, match=words) as caught:
        await turn.output()
    assert caught.value.text.startswith(answer)
    result = await turn.result()
    assert (result.stop_reason, result.kind, result.output) == ("error", "invalid_output", None)


async def test_a_type_with_no_json_form_is_refused_at_once(client: Client) -> None:
    with pytest.raises(TypeError, match="no schema can be derived"):
        (await client.session()).send("x", output_schema=Client)
