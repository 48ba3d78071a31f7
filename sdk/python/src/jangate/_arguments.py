"""A tool's arguments: their JSON Schema, and their conversion to the hinted types, by Pydantic."""

import dataclasses
import json
import sys
import types
import typing
from collections import abc
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

import typing_extensions
from pydantic import AfterValidator, ConfigDict, Field, PydanticUserError, TypeAdapter, with_config
from pydantic.dataclasses import is_pydantic_dataclass
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema


class Arguments:
    """Raises `TypeError`, with the parameter's name, for a hint that has no JSON form."""

    def __init__(self, hints: dict[str, Any], required: abc.Container[str]) -> None:
        fields = {name: for_pydantic(hint) for name, hint in hints.items()}
        for name, hint in fields.items():
            try:
                TypeAdapter(hint).json_schema()
            except PydanticUserError as error:
                why = f"no schema can be derived for the parameter `{name}`, a {hints[name]!r}"
                raise TypeError(why) from error
        # A TypedDict leaves defaults to the function, so the model never sees their values.
        record = _typed_dict("Arguments", fields, required)
        self._adapter = TypeAdapter(with_config(ConfigDict(extra="forbid"))(record))
        schema = self._adapter.json_schema(
            schema_generator=_PlainSchema, union_format="primitive_type_array"
        )
        self.schema = {"required": [], **schema}

    def load(self, arguments: Any) -> dict[str, Any]:
        """Raises Pydantic's `ValidationError`."""
        # As JSON, so that strict models too accept a string for a date.
        loaded: dict[str, Any] = self._adapter.validate_json(json.dumps(arguments))
        return loaded


class _PlainSchema(GenerateJsonSchema):
    """Avoids `anyOf`, `const` and `$ref`, which fewer providers take, and leaves out titles."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        literal = super().literal_schema(schema)
        if "const" in literal:
            literal["enum"] = [literal.pop("const")]
        return literal

    def generate(self, schema: core_schema.CoreSchema, mode: Any = "validation") -> JsonSchemaValue:
        document = super().generate(schema, mode)
        definitions = document.pop("$defs", {})
        for named in (document, *definitions.values()):
            named.pop("title", None)
        recursive: dict[str, Any] = {}

        def inline(node: Any, enclosing: tuple[str, ...]) -> Any:
            if isinstance(node, list):
                return [inline(it, enclosing) for it in node]
            if not isinstance(node, dict):
                return node
            result = {key: inline(it, enclosing) for key, it in node.items()}
            name = str(node.get("$ref")).removeprefix("#/$defs/")
            if name in enclosing:
                recursive.update(definitions)
            elif name in definitions:
                del result["$ref"]
                return inline(definitions[name], (*enclosing, name)) | result
            return _null_as_a_type(result)

        inlined: JsonSchemaValue = inline(document, ())
        # A type that contains itself cannot be written out, so then every `$ref` stays.
        return document | {"$defs": recursive} if recursive else inlined

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        """Keeps the parameters in the order of the signature."""
        return value


def _null_as_a_type(schema: dict[str, Any]) -> dict[str, Any]:
    match schema:
        case {"anyOf": [{"type": str(kind)} as inner, {"type": "null"}], **rest}:
            choices = {"enum": [*inner["enum"], None]} if "enum" in inner else {}
            return {**inner, **rest, **choices, "type": [kind, "null"]}
    return schema


def for_pydantic(hint: Any, enclosing: tuple[type, ...] = ()) -> Any:
    """Rewrites the forms that hints may use and Pydantic does not read. Others stay as they are."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[for_pydantic(args[0], enclosing), *map(_as_field, args[1:])]
    if isinstance(hint, type) and hint not in enclosing and _is_record(hint):
        return _record_for_pydantic(hint, (*enclosing, hint))
    if (origin or hint) is abc.Iterable:
        # Pydantic would pass an iterator that can be read only once.
        return for_pydantic(list[args[0]] if args else list, enclosing)  # type: ignore[valid-type]
    rewritten = tuple(for_pydantic(it, enclosing) for it in args)
    if all(new is old for new, old in zip(rewritten, args, strict=True)):
        return hint
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[rewritten[0] if len(rewritten) == 1 else rewritten]


def _as_field(note: Any) -> Any:
    """In `Annotated`, a string is a description and a dict holds schema keywords."""
    if isinstance(note, str):
        return Field(description=note)
    return Field(json_schema_extra=note) if isinstance(note, dict) else note


def _is_record(hint: type) -> bool:
    is_dataclass = dataclasses.is_dataclass(hint) and not is_pydantic_dataclass(hint)
    return is_dataclass or typing_extensions.is_typeddict(hint)


def _record_for_pydantic(record: Any, enclosing: tuple[type, ...]) -> Any:
    hints = get_type_hints(record, include_extras=True)
    fields = {name: for_pydantic(hint, enclosing) for name, hint in hints.items()}
    # Pydantic refuses the standard library's TypedDict before Python 3.12.
    is_refused = sys.version_info < (3, 12) and typing.is_typeddict(record)
    if not is_refused and all(fields[name] is hint for name, hint in hints.items()):
        return record
    if not dataclasses.is_dataclass(record):
        return _typed_dict(record.__name__, fields, record.__required_keys__)
    build: Any = record
    given = [it for it in dataclasses.fields(record) if it.init]
    required = [it.name for it in given if it.default is it.default_factory is dataclasses.MISSING]
    values = _typed_dict(build.__name__, {it.name: fields[it.name] for it in given}, required)
    return Annotated[values, AfterValidator(lambda loaded: build(**loaded))]


def _typed_dict(name: str, fields: dict[str, Any], required: abc.Container[str]) -> Any:
    marked = {
        key: it if key in required or get_origin(it) in (Required, NotRequired) else NotRequired[it]
        for key, it in fields.items()
    }
    return typing_extensions.TypedDict(name, marked)  # type: ignore[operator]
