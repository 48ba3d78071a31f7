"""The values and patterns of scenarios, as sdk/scenarios/README.md describes them."""

import json
import re
from typing import Any


def expand(value: Any, named: dict[str, Any]) -> Any:
    """Replaces references and shorthands."""
    match value:
        case str() if value.startswith("$"):
            name, *path = value[1:].split(".")
            found = named[name]
            for key in path:
                found = found[int(key)] if key.isdigit() else _field(found, key)
            return found
        case list():
            return [expand(it, named) for it in value]
        case {"python": own}:
            return expand(own, named)
        case {"repeat": text, "times": times}:
            return text * times
        case {"numbers": count}:
            return " ".join(map(str, range(count)))
        case dict():
            return {key: expand(it, named) for key, it in value.items()}
    return value


def matches(value: Any, pattern: Any) -> bool:
    match pattern:
        case dict() | list() if value is None:
            return False
        case list():
            return len(value) == len(pattern) and all(map(matches, value, pattern))
        case {"match": regex}:
            return _contains(value, regex)
        case {"lacks": regex}:
            return not _contains(value, regex)
        case {"has": item}:
            return any(matches(it, item) for it in value)
        case {"length": length}:
            return matches(len(value), length)
        case {"atLeast": least}:
            return bool(value >= least)
        case dict():
            return all(matches(_field(value, key), it) for key, it in pattern.items())
    return isinstance(value, bool) == isinstance(pattern, bool) and bool(value == pattern)


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _field(value: Any, key: str) -> Any:
    if isinstance(value, Exception) and key == "message":
        return str(value)
    return value.get(key) if isinstance(value, dict) else getattr(value, snake_case(key))


def _contains(value: Any, regex: str) -> bool:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return re.search(regex, text) is not None
