"""Checks requests and replies against the types in the vendors' own packages.

Reads a JSON array of `{api, beta, body, reply}`, and prints an array with the fault of each, or
"ok". tests/e2e/runtime/vendor_types.rs runs it.
"""

import json
import sys
from typing import Any, Required, TypedDict

from anthropic.types import RawMessageStreamEvent, message_create_params
from anthropic.types.beta import message_create_params as beta_message_create_params
from conform import Mismatch, conform
from google.genai import types as google
from openai.types.chat import ChatCompletionChunk, completion_create_params
from openai.types.responses import ResponseStreamEvent, response_create_params


class GeminiRequest(TypedDict, total=False):
    """Google's package has no type for a whole body. It builds one from these parts."""

    contents: Required[list[google.Content]]
    systemInstruction: google.Content
    tools: list[google.Tool]
    toolConfig: google.ToolConfig
    generationConfig: google.GenerationConfig


# The types of each API's request, and of an event in its reply.
TYPES: dict[str, tuple[Any, Any]] = {
    "ChatCompletions": (
        completion_create_params.CompletionCreateParamsStreaming,
        ChatCompletionChunk,
    ),
    "Responses": (response_create_params.ResponseCreateParamsStreaming, ResponseStreamEvent),
    "Messages": (message_create_params.MessageCreateParamsStreaming, RawMessageStreamEvent),
    "Gemini": (GeminiRequest, google.GenerateContentResponse),
}

# Anthropic's package has dropped the sampling parameters, which these models still take.
MODELS_THAT_SAMPLE = ("claude-haiku-4-5", "claude-sonnet-4-6")


def check(api: str, beta: bool, body: dict[str, Any], reply: str) -> None:
    request, event = TYPES[api]
    if beta:
        request = beta_message_create_params.MessageCreateParamsStreaming
    if body.get("model") in MODELS_THAT_SAMPLE:
        for name in ("temperature", "top_p"):
            conform(body.pop(name, 1), float, (api, "body", name))
    conform(body, request, (api, "body"))
    for line in reply.splitlines():
        if line.startswith("data: ") and line != "data: [DONE]":
            conform(json.loads(line.removeprefix("data: ")), event, (api, "reply"))


def verdict(exchange: dict[str, Any]) -> str:
    try:
        check(**exchange)
    except Mismatch as mismatch:
        return str(mismatch)
    return "ok"


if __name__ == "__main__":
    json.dump([verdict(exchange) for exchange in json.load(sys.stdin)], sys.stdout)
