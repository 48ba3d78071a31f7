"""A turn's or a run's output schema: the JSON Schema that is sent, and the value that comes back."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ._arguments import for_pydantic
from ._errors import InvalidOutputError, JangateError
from ._transcript import TurnResult

_MAX_REPORTED = 5


class OutputSchema:
    """Made from a JSON Schema, a `TypeAdapter` or a type. A type with no JSON form is a `TypeError`."""

    def __init__(self, given: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(given, Mapping):
            self.json_schema: dict[str, Any] = dict(given)
            return
        try:
            is_adapter = isinstance(given, TypeAdapter)
            adapter = given if is_adapter else TypeAdapter(for_pydantic(given))
            self._adapter, self.json_schema = adapter, adapter.json_schema()
        except PydanticUserError as error:
            raise TypeError(f"no schema can be derived for the output_schema {given!r}") from error

    def convert(self, output: Any, text: str) -> Any:
        """Gives the output its type. That runs validators which JSON Schema cannot express."""
        if self._adapter is None:
            return output
        try:
            # As JSON, so that strict models too accept a string for a date.
            return self._adapter.validate_json(json.dumps(output))
        except ValidationError as error:
            reports = "; ".join(
                f"{'/'.join(['output', *map(str, it['loc'])])}: {it['msg']}"
                for it in error.errors()[:_MAX_REPORTED]
            )
            why = f"the model's answer does not satisfy outputSchema: {reports}"
            raise InvalidOutputError(why, text) from None

    def parse(self, result: TurnResult[Any]) -> TurnResult[Any]:
        if result.stop_reason != "completed":
            return result
        try:
            return replace(result, output=self.convert(result.output, result.text))
        except InvalidOutputError as error:
            return replace(
                result, stop_reason="error", kind="invalid_output", error=str(error), output=None
            )


def why_no_output(result: TurnResult[Any]) -> JangateError:
    if result.kind == "invalid_output":
        return InvalidOutputError(result.error or result.kind, result.text)
    if result.stop_reason == "completed":
        return JangateError("the turn had no output_schema", kind="no_output")
    why = result.error or "the turn was interrupted"
    return JangateError(why, kind=result.kind or result.stop_reason)
