"""The OpenAI Agents SDK and LangChain, each on both APIs."""

import asyncio

import agents
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

TWO_CALLS = 'think Hm. | call host__weather {"city": "Oslo"} | call ls {} | call host__weather {"city": "Rome"}'
ANSWER = "Sun in Oslo and Sun in Rome"


class Report(BaseModel):
    summary: str


def weather(city: str) -> str:
    """Tells the weather."""
    return f"Sun in {city}"


@pytest.mark.parametrize("model", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_agents_sdk(async_http, model):
    agents.set_tracing_disabled(True)
    shared = {
        "model": model("default", openai.AsyncOpenAI(http_client=async_http)),
        "instructions": "Be brief.",
    }
    agent = agents.Agent(name="Reporter", tools=[agents.function_tool(weather)], **shared)

    async def run():
        assert (await agents.Runner.run(agent, TWO_CALLS)).final_output == ANSWER
        streamed = agents.Runner.run_streamed(agent.clone(output_type=Report), TWO_CALLS)
        called = [
            event
            async for event in streamed.stream_events()
            if getattr(event, "name", "") == "tool_called"
        ]
        assert (len(called), streamed.final_output) == (2, Report(summary=ANSWER))

        desk = agents.Agent(name="Desk", handoffs=[agent], **shared)
        assert (
            await agents.Runner.run(desk, "call host__transfer_to_reporter {}")
        ).last_agent is agent
        if model is agents.OpenAIResponsesModel:
            assert (
                await agents.Runner.run(agent, TWO_CALLS, auto_previous_response_id=True)
            ).final_output == ANSWER

    asyncio.run(run())


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langchain(http, use_responses_api):
    model = ChatOpenAI(
        model="default", http_client=http, use_responses_api=use_responses_api, temperature=0.2
    )
    assert [chunk.text for chunk in model.stream("say Good day") if chunk.text] == ["Good ", "day"]

    function, messages = tool(weather), [HumanMessage(TWO_CALLS)]
    reply = model.bind_tools([function]).invoke(messages)
    messages += [reply, *map(function.invoke, reply.tool_calls)]
    answer = model.bind_tools([function]).invoke(messages)
    assert (answer.text, answer.usage_metadata["total_tokens"]) == (ANSWER, 9)

    assert model.with_structured_output(Report).invoke('say {"summary": "a"}') == Report(
        summary="a"
    )
    by_call = model.with_structured_output(Report, method="function_calling")
    assert by_call.invoke('call host__Report {"summary": "b"}') == Report(summary="b")
