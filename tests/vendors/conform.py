"""Checks JSON against a Python type, more strictly than Pydantic does.

Pydantic ignores a TypedDict's unknown keys, checks an Iterable only when it is read, and converts
values. The vendors' models also allow unknown fields and enum values. Here all those are faults.
"""

import collections.abc
import enum
import functools
import re
import types
import typing
from typing import Any

import pydantic
import typing_extensions as ext

BASE64 = re.compile(r"[A-Za-z0-9+/_-]*={0,2}")
WRAPPERS = (ext.Annotated, ext.Required, ext.NotRequired)

Path = tuple[str | int, ...]


class Mismatch(Exception):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}")
        self.depth = len(path)


def conform(value: Any, hint: Any, path: Path = ()) -> None:
    origin: Any = ext.get_origin(hint)
    args = ext.get_args(hint)
    if hint in (Any, object):
        return
    if isinstance(hint, ext.TypeAliasType):
        conform(value, hint.__value__, path)
    elif origin in WRAPPERS:
        conform(value, args[0], path)
    elif origin in (typing.Union, types.UnionType):
        conform_to_any(value, args, path)
    elif origin in (typing.Literal, ext.Literal):
        expect(any(value == it and type(value) is type(it) for it in args), value, hint, path)
    elif origin is dict:
        expect(isinstance(value, dict), value, hint, path)
        for key, member in value.items():
            conform(member, args[1], (*path, key))
    elif origin is not None and issubclass(origin, collections.abc.Iterable):
        expect(isinstance(value, list), value, hint, path)
        for index, item in enumerate(value):
            conform(item, args[0], (*path, index))
    elif ext.is_typeddict(hint) or issubclass(hint, pydantic.BaseModel):
        conform_to_fields(value, hint, path)
    elif issubclass(hint, enum.Enum):
        expect(value in [member.value for member in hint], value, hint, path)
    elif hint is bytes:
        expect(isinstance(value, str) and bool(BASE64.fullmatch(value)), value, "base64", path)
    else:
        expect(type(value) is hint or (hint is float and type(value) is int), value, hint, path)


def expect(holds: bool, value: Any, hint: Any, path: Path) -> None:
    if not holds:
        raise Mismatch(path, f"{value!r:.80} is not {hint!s:.200}")


def conform_to_any(value: Any, hints: tuple[Any, ...], path: Path) -> None:
    mismatches = []
    # Only members whose tags fit are tried, so that the fault is told in terms of the right one.
    for hint in [it for it in hints if has_tags_of(value, it)] or hints:
        try:
            return conform(value, hint, path)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
    raise max(mismatches, key=lambda it: it.depth)


def has_tags_of(value: Any, hint: Any) -> bool:
    if not isinstance(value, dict):
        return True
    if not (ext.is_typeddict(hint) or isinstance(hint, type(pydantic.BaseModel))):
        return hint not in (str, types.NoneType)
    hints, _ = fields(hint)
    try:
        for tag in ("type", "role"):
            if tag in value and tag in hints:
                conform(value[tag], hints[tag])
    except Mismatch:
        return False
    return True


def conform_to_fields(value: Any, hint: Any, path: Path) -> None:
    expect(isinstance(value, dict), value, hint, path)
    hints, required = fields(hint)
    for key, member in value.items():
        if key not in hints:
            raise Mismatch(path, f"{hint.__name__} has no {key!r}")
        conform(member, hints[key], (*path, key))
    for key in sorted(required - value.keys()):
        raise Mismatch(path, f"{hint.__name__} needs {key!r}")


@functools.cache
def fields(hint: Any) -> tuple[dict[str, Any], set[str]]:
    """The type of each key as it is spelt on the wire, and the keys that must be there."""
    if ext.is_typeddict(hint):
        hints = ext.get_type_hints(hint, include_extras=True)
        # `__required_keys__` misses a `Required` in annotations that are read late.
        return hints, {key for key, it in hints.items() if is_required(it)}
    hint.model_rebuild()
    usable = {
        field.alias or name: field
        for name, field in hint.model_fields.items()
        # Google's package serves Vertex AI too, and marks the fields that only Vertex AI takes.
        if "field is not supported in Gemini API" not in (field.description or "")
    }
    required = {key for key, field in usable.items() if field.is_required()}
    return {key: field.annotation for key, field in usable.items()}, required


def is_required(hint: Any) -> bool:
    origin: Any = ext.get_origin(hint)
    return origin is ext.Required
