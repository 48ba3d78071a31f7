"""The options of a run, and the body that they make."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from ._output import OutputSchema
from ._session import ModelSettings, wire_params
from ._tools import Tool, declarations
from .wire.messages import Content
from .wire.runs import OnBusy


class RunOptions(TypedDict, total=False):
    """Keys of `POST /v1/runs`. None leaves one to the saved thread, or the profile."""

    profile: str | None
    model: str | None
    thread_id: str | None
    system_prompt: str | None
    cwd: str | None
    ephemeral: bool | None
    builtins: bool | None
    subagents: bool | None
    toolsets: Sequence[str] | None
    settings: ModelSettings | None
    max_steps: int | None
    # The answer to every prompt. The default is "ask" with `on_permission`, and otherwise False.
    approve: bool | Literal["ask"] | None
    metadata: dict[str, Any] | None
    on_busy: OnBusy | None


def run_body(
    input: Content,
    options: RunOptions,
    tools: dict[str, Tool] | None,
    schema: OutputSchema | None,
    *,
    has_prompt_handler: bool = False,
) -> dict[str, Any]:
    body = {"input": input, **wire_params(options, RunOptions.__optional_keys__, "run options")}
    if has_prompt_handler:
        # Otherwise the gateway would settle each prompt before the handler saw it.
        body.setdefault("approve", "ask")
    if tools is not None:
        body["tools"] = declarations(tools)
    if schema:
        body["outputSchema"] = schema.json_schema
    return body
