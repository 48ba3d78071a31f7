"""Checks every reply and event that any client gets against the types in `openai`.

tests/e2e/openai/clients.rs runs these tests, and its model does what each question says.
"""

import json

import httpx2
import openai
import pytest
from conform import conform
from openai.types import ErrorObject, Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

TYPES = {
    "model": Model,
    "chat.completion": ChatCompletion,
    "chat.completion.chunk": ChatCompletionChunk,
    "response": Response,
}


def check(value):
    """The fields that are removed first are the only ones that the types lack."""
    for choice in value.get("choices", []):
        choice.get("delta", choice.get("message")).pop("reasoning_content", None)
    value.get("response", value).pop("store", None)
    if value.get("type") == "response.function_call_arguments.done":
        del value["name"]

    if value.keys() == {"error"}:
        conform(value["error"], ErrorObject)
    elif value.get("object") == "list":
        conform(value["data"], list[Model])
    elif "deleted" in value:
        assert value == {"id": value["id"], "object": "response", "deleted": True}
    else:
        conform(value, TYPES[value["object"]] if "object" in value else ResponseStreamEvent)


class Copied(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, stream):
        self.stream, self.copy = stream, b""

    def __iter__(self):
        for chunk in self.stream:
            self.copy += chunk
            yield chunk

    async def __aiter__(self):
        async for chunk in self.stream:
            self.copy += chunk
            yield chunk

    def close(self):
        self.stream.close()

    async def aclose(self):
        await self.stream.aclose()


@pytest.fixture
def replies():
    seen = []
    yield seen
    values = []
    for reply in seen:
        if reply.copy.startswith(b"{"):
            values.append(reply.copy)
        else:
            lines = reply.copy.split(b"\n")[:-1]
            values += [line[6:] for line in lines if line.startswith(b"data: {")]
    assert values
    for value in values:
        check(json.loads(value))


def copy(response, replies):
    response.stream = Copied(response.stream)
    replies.append(response.stream)


@pytest.fixture
def http(replies):
    return httpx2.Client(event_hooks={"response": [lambda response: copy(response, replies)]})


@pytest.fixture
def async_http(replies):
    async def hook(response):
        copy(response, replies)

    return httpx2.AsyncClient(event_hooks={"response": [hook]})


@pytest.fixture
def client(http):
    return openai.OpenAI(http_client=http)
