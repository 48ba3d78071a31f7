"""OpenAI's own Python client."""

import openai
import pytest
from pydantic import BaseModel

TWO_CALLS = 'say One moment. | call host__Weather {"city": "Oslo"} | call ls {} | call host__Weather {"city": "Rome"}'
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Weather(BaseModel):
    city: str


class Report(BaseModel):
    summary: str


def user(content):
    return [{"role": "user", "content": content}]


def test_models(client):
    assert [model.id for model in client.models.list()] == ["default"]
    assert client.models.retrieve("default").owned_by == "jangate"


def test_a_completion_whole_and_streamed(client):
    request = {"model": "default", "messages": user("think Hm. | say Good day")}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as stream:
        assert [event.delta for event in stream if event.type == "content.delta"] == [
            "Good ",
            "day",
        ]
        streamed = stream.get_final_completion()
    for completion in whole, streamed:
        message = completion.choices[0].message
        assert (message.content, message.reasoning_content) == ("Good day", "Hm.")
        assert completion.usage.total_tokens == 9


def test_a_completion_with_parallel_calls_and_a_format(client):
    messages = user(TWO_CALLS)
    request = {
        "model": "default",
        "tools": [openai.pydantic_function_tool(Weather)],
        "response_format": Report,
    }
    with client.chat.completions.stream(messages=messages, **request) as stream:
        reply = stream.get_final_completion().choices[0].message
    messages.append(reply)
    for call in reply.tool_calls:
        result = f"Sun in {call.function.parsed_arguments.city}"
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    report = client.chat.completions.parse(messages=messages, **request).choices[0].message.parsed
    assert report == Report(summary="Sun in Oslo and Sun in Rome")


def test_a_response_whole_streamed_retrieved_and_deleted(client):
    content = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}", "detail": "auto"},
        {"type": "input_text", "text": "\nthink Hm. | say Good day"},
    ]
    first = client.responses.create(model="default", input=user(content), metadata={"a": "b"})
    assert (first.output_text, first.output[0].summary[0].text) == ("Good day", "Hm.")
    assert client.responses.retrieve(first.id) == first
    with client.responses.stream(
        model="default", input="think Hm. | recall", previous_response_id=first.id
    ) as stream:
        assert stream.get_final_response().output_text.startswith("(attachment)")
    client.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.retrieve(first.id)


@pytest.mark.parametrize("store", [True, False])
def test_a_response_with_parallel_calls_and_a_format(client, store):
    request = {
        "model": "default",
        "tools": [openai.pydantic_function_tool(Weather)],
        "text_format": Report,
    }
    with client.responses.stream(input=TWO_CALLS, store=store, **request) as stream:
        first = stream.get_final_response()
    results = [
        {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": f"Sun in {call.parsed_arguments.city}",
        }
        for call in first.output
    ]
    if store:
        second = client.responses.parse(input=results, previous_response_id=first.id, **request)
    else:
        second = client.responses.parse(
            input=user(TWO_CALLS) + first.output + results, store=False, **request
        )
    assert second.output_parsed == Report(summary="Sun in Oslo and Sun in Rome")


def test_a_background_response_is_resumed_and_cancelled(client):
    with client.responses.create(
        model="default", input="say a b c | hang", background=True, stream=True
    ) as stream:
        response_id = next(stream).response.id
        cursor = next(
            event for event in stream if event.type == "response.output_text.delta"
        ).sequence_number
    with client.responses.retrieve(response_id, stream=True, starting_after=cursor) as stream:
        assert [next(stream).delta, next(stream).delta] == ["b ", "c"]
        assert client.responses.retrieve(response_id).status == "in_progress"
        assert client.responses.cancel(response_id).status == "cancelled"
        assert list(stream)[-1].response.output_text == "a b c"

    response = client.responses.create(model="default", input="say a b", background=True)
    with client.responses.stream(response_id=response.id, starting_after=4) as stream:
        assert [event.delta for event in stream if event.type == "response.output_text.delta"] == [
            "b"
        ]
        assert stream.get_final_response().output_text == "a b"


def test_a_cut_and_a_failed_response(client):
    cut = client.responses.create(model="default", input="say a | finish length")
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    events = client.responses.create(
        model="default", input="refuse 429", background=True, stream=True
    )
    assert list(events)[-1].response.error.code == "rate_limit_exceeded"


@pytest.mark.parametrize(
    ("more", "error", "tries"),
    [
        ({"n": 2}, openai.BadRequestError, 1),
        ({"model": "gpt-5"}, openai.NotFoundError, 1),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError, 1),
        ({"messages": user("refuse 401")}, openai.InternalServerError, 1),
        ({"messages": user("refuse 429"), "stream": True}, openai.RateLimitError, 2),
    ],
)
def test_only_what_may_pass_is_tried_again(client, replies, more, error, tries):
    with pytest.raises(error):
        client.with_options(max_retries=1).chat.completions.create(
            **{"model": "default", "messages": user("say a"), **more}
        )
    assert len(replies) == tries
