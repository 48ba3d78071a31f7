"""Plain functions as tools."""

import functools
import hashlib
import inspect
import re
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast, get_args, overload

from pydantic import ValidationError

from ._arguments import Arguments
from ._docstrings import parse_docstring
from ._tasks import call
from .wire.messages import Content
from .wire.notifications import Caller
from .wire.params import Capability, ToolDeclaration

ToolFunction: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=ToolFunction)
_OVERRIDES = "_jangate_overrides"


@dataclass(frozen=True)
class ToolContext:
    """A tool gets this through a parameter of this type, which the model does not see."""

    # In a run that this process serves, the thread's id and the run's.
    session_id: str
    turn_id: str
    # The subagent that calls, if one does.
    run_id: str | None = None
    # These two are set only in a tool host.
    caller: Caller | None = None
    traceparent: str | None = None
    # Set when the call is withdrawn. A sync tool must watch it, since a thread cannot be cancelled.
    cancelled: threading.Event = field(default_factory=threading.Event)
    # Names the call, and is the same if an `idempotent` tool gets it again.
    idempotency_key: str = ""


@dataclass(frozen=True)
class ToolResult:
    """A result with images, PDFs, an error flag, or `details` that the model never sees."""

    content: Content
    is_error: bool = False
    details: dict[str, Any] | None = None


class ToolError(Exception):
    """Tells the model what went wrong. The text of any other exception is only logged."""


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    capability: Capability | None = None,
    idempotent: bool | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: ToolFunction | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: dict[str, Any] | None = None,
    capability: Capability | None = None,
    idempotent: bool | None = None,
) -> Any:
    """Overrides what would be derived from a function, which stays callable as before."""
    given = {
        "name": name,
        "description": description,
        "parameters": parameters,
        "capability": capability,
        "idempotent": idempotent,
    }
    overrides = {key: value for key, value in given.items() if value is not None}

    def decorate(original: ToolFunction) -> ToolFunction:
        # A wrapper, so that one function can be offered in two ways.
        def sync_tool(*args: Any, **kwargs: Any) -> Any:
            return original(*args, **kwargs)

        async def async_tool(*args: Any, **kwargs: Any) -> Any:
            return await original(*args, **kwargs)

        wrapper = async_tool if inspect.iscoroutinefunction(original) else sync_tool
        # If the original has no name, the tool must not take the wrapper's.
        wrapper.__name__ = ""
        functools.update_wrapper(wrapper, original)
        setattr(wrapper, _OVERRIDES, getattr(original, _OVERRIDES, {}) | overrides)
        return wrapper

    return decorate(function) if function else decorate


class Tool:
    def __init__(self, function: ToolFunction) -> None:
        overrides = getattr(function, _OVERRIDES, {})
        self.name: str = overrides.get("name", getattr(function, "__name__", "")).strip()
        if self.name in ("", "<lambda>"):
            raise TypeError(f"{function!r} has no name; give it one with tool(name=...)")
        self._function = function
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        self._context_names = [it.name for it in parameters if _is_context(it.annotation)]
        description, notes = parse_docstring(_docstring(function))
        shown = [it for it in parameters if it.name not in self._context_names]
        self._arguments = None if "parameters" in overrides else self._derive(shown, notes)
        schema = self._arguments.schema if self._arguments else None
        derived = {"name": self.name, "description": description, "parameters": schema}
        self.declaration = cast(ToolDeclaration, derived | overrides)

    @property
    def capability(self) -> Capability | None:
        return self.declaration.get("capability")

    @property
    def is_repeatable(self) -> bool:
        return self.capability == "read" or bool(self.declaration.get("idempotent"))

    @property
    def advertised_name(self) -> str:
        """The name that the model and prompts use, respelled if a provider would refuse it."""
        name = self.name
        if re.fullmatch(r"[\w-]{1,58}", name, re.ASCII) and "__" not in name:
            return f"host__{name}"
        stem = "_".join(re.findall(r"[A-Za-z0-9-]+", name)) or "tool"
        return f"host__{stem[:49].rstrip('_')}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    async def run(self, args: Any, context: ToolContext) -> Any:
        try:
            arguments = self._arguments.load(args or {}) if self._arguments else args or {}
        except ValidationError as error:
            # The runtime has checked the schema, but not formats or a model's own validators.
            faults = [f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors()]
            raise ToolError(f"invalid arguments: {'; '.join(faults)}") from None
        return await call(self._function, **arguments | dict.fromkeys(self._context_names, context))

    def _derive(self, parameters: list[inspect.Parameter], notes: dict[str, str]) -> Arguments:
        hints = {it.name: Any if it.annotation is it.empty else it.annotation for it in parameters}
        try:
            for it in parameters:
                if it.kind not in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY):
                    raise TypeError(f"the parameter `{it.name}` cannot be passed by its name")
            arguments = Arguments(hints, [it.name for it in parameters if it.default is it.empty])
        except TypeError as error:
            raise TypeError(f"the tool `{self.name}`: {error}; use tool(parameters=...)") from error
        for name, schema in arguments.schema["properties"].items():
            if name in notes:
                schema.setdefault("description", notes[name])
        return arguments


def toolbox(functions: Iterable[ToolFunction]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for made in map(Tool, functions):
        if tools.setdefault(made.name, made) is not made:
            raise ValueError(f"two tools are named `{made.name}`")
    return tools


def declarations(tools: dict[str, Tool]) -> list[ToolDeclaration]:
    return [it.declaration for it in tools.values()]


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or ToolContext in get_args(hint)


def _docstring(function: ToolFunction) -> str:
    original = inspect.unwrap(function)
    # A partial's own docstring describes `partial`.
    documented = original.func if isinstance(original, functools.partial) else function
    return inspect.getdoc(documented) or ""
