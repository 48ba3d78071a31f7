"""A child that asks models through the vendors' own clients, which get no argument at all.

Its one method, `ask`, returns the answer's text or what the client raised.
tests/e2e/broker/vendors.rs runs it.
"""

import json
import os
import sys
from typing import Any

# Each client is imported on first use, so that a spare child starts at once.


def chat(model: str, text: str, stream: bool) -> str:
    import openai

    with openai.OpenAI() as client:
        messages: Any = [{"role": "user", "content": text}]
        if not stream:
            reply = client.chat.completions.create(model=model, messages=messages)
            return str(reply.choices[0].message.content)
        chunks = client.chat.completions.create(model=model, messages=messages, stream=True)
        return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def responses(model: str, text: str, stream: bool) -> str:
    import openai

    with openai.OpenAI() as client:
        if not stream:
            return str(client.responses.create(model=model, input=text).output_text)
        with client.responses.stream(model=model, input=text) as events:
            return str(events.get_final_response().output_text)


def claude(model: str, text: str, stream: bool) -> str:
    import anthropic

    with anthropic.Anthropic() as client:
        messages: Any = [{"role": "user", "content": text}]
        if not stream:
            reply = client.messages.create(model=model, max_tokens=64, messages=messages)
            return "".join(block.text for block in reply.content if block.type == "text")
        with client.messages.stream(model=model, max_tokens=64, messages=messages) as events:
            return str(events.get_final_text())


def gemini(model: str, text: str, stream: bool) -> str:
    from google import genai

    with genai.Client() as client:
        if not stream:
            return str(client.models.generate_content(model=model, contents=text).text)
        chunks = client.models.generate_content_stream(model=model, contents=text)
        return "".join(chunk.text or "" for chunk in chunks)


def ask(api: str, name: str, stream: bool, length: int) -> dict[str, object]:
    client = {"chat": chat, "responses": responses, "claude": claude, "gemini": gemini}[api]
    try:
        return {"text": client(name, "x" * length, stream)}
    except Exception as error:  # noqa: BLE001 - The test judges its class.
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        return {"class": type(error).__name__, "status": status, "message": str(error)}


def main() -> None:
    # Without these, a client would call its vendor.
    for variable in ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"]:
        if not os.environ.get(variable, "").startswith("http://127.0.0.1:"):
            sys.exit(f"{variable} does not name the broker")
    for line in sys.stdin:
        request = json.loads(line)
        response = {"jsonrpc": "2.0", "id": request["id"]}
        if request["method"] == "ask":
            response["result"] = ask(**request["params"])
        else:
            response["error"] = {"code": -32601, "message": "no such method"}
        print(json.dumps(response), flush=True)


if __name__ == "__main__":
    main()
