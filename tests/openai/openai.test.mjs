// OpenAI's own JavaScript client. tests/e2e/openai/clients.rs runs this, and its model does what each question says.

import assert from "node:assert/strict";
import { test } from "node:test";

import OpenAI from "openai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const client = new OpenAI();
const model = "default";
const TWO_CALLS = 'say Wait. | call host__weather {"city": "Oslo"} | call ls {} | call host__weather {"city": "Rome"}';
const ANSWER = "Sun in Oslo and Sun in Rome";
const parameters = { type: "object", properties: { city: { type: "string" } } };
const Report = z.object({ summary: z.string() });
const user = (content) => [{ role: "user", content }];

test("a streamed completion, and a parsed one", async () => {
  assert.equal((await client.models.list()).data[0].id, model);
  const deltas = [];
  const stream = client.chat.completions.stream({ model, messages: user("think Hm. | say Good day") });
  stream.on("content", (delta) => deltas.push(delta));
  assert.equal(await stream.finalContent(), "Good day");
  assert.deepEqual(deltas, ["Good ", "day"]);

  const response_format = zodResponseFormat(Report, "report");
  const parsed = await client.chat.completions.parse({ model, messages: user('say {"summary": "a"}'), response_format });
  assert.deepEqual(parsed.choices[0].message.parsed, { summary: "a" });
});

for (const stream of [false, true]) {
  test(`runTools runs parallel calls, with stream: ${stream}`, async () => {
    const weather = { name: "weather", function: ({ city }) => `Sun in ${city}`, parse: JSON.parse, parameters };
    const tools = [{ type: "function", function: weather }];
    const runner = client.chat.completions.runTools({ model, stream, messages: user(TWO_CALLS), tools });
    assert.equal(await runner.finalContent(), ANSWER);
  });
}

test("a streamed response with calls, and the parsed one that follows it", async () => {
  const tools = [{ type: "function", name: "weather", parameters, strict: false }];
  const first = await client.responses.stream({ model, input: `think Hm. | ${TWO_CALLS}`, tools }).finalResponse();
  assert.deepEqual(
    first.output.map((item) => item.type),
    ["reasoning", "message", "function_call", "function_call"],
  );
  const input = first.output.slice(2).map((call) => ({
    type: "function_call_output",
    call_id: call.call_id,
    output: `Sun in ${JSON.parse(call.arguments).city}`,
  }));
  const text = { format: zodTextFormat(Report, "report") };
  const second = await client.responses.parse({ model, input, tools, text, previous_response_id: first.id });
  assert.deepEqual(second.output_parsed, { summary: ANSWER });
});

test("a background response is resumed, cancelled and deleted", async () => {
  const done = await client.responses.create({ model, input: "say a b", background: true });
  const deltas = [];
  const stream = client.responses.stream({ response_id: done.id, starting_after: 4 });
  stream.on("response.output_text.delta", (event) => deltas.push(event.delta));
  assert.equal((await stream.finalResponse()).status, "completed");
  assert.deepEqual(deltas, ["b"]);

  const open = await client.responses.create({ model, input: "hang", background: true });
  assert.equal((await client.responses.cancel(open.id)).status, "cancelled");
  await client.responses.delete(open.id);
  await assert.rejects(client.responses.retrieve(open.id), OpenAI.NotFoundError);
});

test("errors have their class and name their parameter", async () => {
  await assert.rejects(client.chat.completions.create({ model, messages: user("say a"), n: 2 }), {
    status: 400,
    param: "n",
  });
  const limited = client.responses.create({ model, input: "refuse 429", stream: true }, { maxRetries: 0 });
  await assert.rejects(limited, OpenAI.RateLimitError);
});
