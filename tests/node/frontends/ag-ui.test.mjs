// AG-UI's own client, which refuses events that are out of order.
import assert from "node:assert/strict";
import test from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { PICTURE, startGateway } from "./support.mjs";

const tool = (name) => ({ name, description: name, parameters: { type: "object" } });
const toolNames = (request) => request.body.tools.map((it) => it.function.name).filter((name) => name.startsWith("host__"));

function openAgent(gateway, content, initialMessages = []) {
  const agent = new HttpAgent({ url: `${gateway.url}/v1/ag-ui`, headers: gateway.headers, threadId: "chat-1", initialMessages });
  agent.addMessage({ id: `said-${initialMessages.length}`, role: "user", content });
  return agent;
}

/** Resolves to the run's last event. */
async function run(agent, parameters = {}, subscriber = {}) {
  let last;
  await agent.runAgent(parameters, { ...subscriber, onEvent: ({ event }) => void (last = event) });
  return last;
}

test("text, reasoning, an image and context go through", async (t) => {
  const gateway = await startGateway(t);
  const source = { type: "data", mimeType: "image/png", value: PICTURE.split(",")[1] };
  const agent = openAgent(gateway, [{ type: "image", source }]);
  const context = [{ description: "Page", value: "Basket" }];
  const running = run(agent, { context });
  const request = (await gateway.next()).delta({ reasoning_content: "Hm." }).delta({ content: "A " }).say("dot");
  assert.equal((await running).usage[0].totalTokens, 9);
  const [note, image] = request.body.messages[1].content;
  assert.match(note.text, /Page: Basket/);
  assert.deepEqual([image.image_url.url, request.conversation.length], [PICTURE, 1]);
  assert.deepEqual((await gateway.get("/v1/threads/chat-1?format=ag-ui")).messages.map(({ role }) => role), ["user", "assistant"]);
  assert.deepEqual(agent.messages.slice(1).map(({ role, content }) => `${role}: ${content}`), ["reasoning: Hm.", "assistant: A dot"]);
  assert.equal(await gateway.leases(), 0);

  agent.addMessage({ id: "2", role: "user", content: "More" });
  const again = run(agent, { context });
  assert.equal(JSON.stringify((await gateway.next()).say("No").body).match(/Basket/g).length, 1);
  await again;
});

test("approvals and the page's tools take several runs of one turn, and new tools wait for the next", async (t) => {
  const gateway = await startGateway(t, "profiles.default.builtins = true");
  const agent = openAgent(gateway, "Go");
  let running = run(agent, { tools: [tool("locate")] });
  const shell = (command) => ["shell", { command }];
  (await gateway.next()).delta({ content: "On it." }).call(shell("echo one"), ["host__locate", {}], shell("echo two"), ["host__locate", {}]);
  for (const [command, approved] of [["echo one", true], ["echo two", false]]) {
    const [{ id, message }] = (await running).outcome.interrupts;
    assert.match(message, new RegExp(command));
    running = run(agent, { resume: [{ interruptId: id, status: "resolved", payload: { approved, reason: "Too risky" } }] });
  }
  const [first, second] = (await running).outcome.pendingToolCallIds;
  await assert.rejects(run(agent), /409.*not_pending/);
  agent.addMessage({ id: "r1", role: "tool", toolCallId: first, content: "Oslo" });
  agent.addMessage({ id: "r2", role: "tool", toolCallId: second, content: "", error: "no signal" });
  running = run(agent, { tools: [tool("other")] });
  const request = (await gateway.next()).say("Done");
  assert.equal((await running).outcome.type, "success");
  const denial = "tool: ERROR: the user denied permission for this call: Too risky";
  assert.deepEqual(request.conversation.slice(2), ["tool: one\n", "tool: Oslo", denial, "tool: ERROR: no signal"]);
  const results = agent.messages.filter(({ metadata }) => metadata?.status);
  assert.deepEqual(results.map(({ metadata }) => metadata.status), ["ok", "denied"]);
  assert.deepEqual(toolNames(request), ["host__locate"]);

  const { messages } = await gateway.get("/v1/threads/chat-1?format=ag-ui");
  for (const history of [agent.messages, messages]) {
    running = run(openAgent(gateway, "More", history), { tools: [tool("other")] });
    const next = (await gateway.next()).say("No");
    await running;
    assert.deepEqual([toolNames(next), next.body.messages[2].tool_calls[3].id, next.conversation.length], [["host__other"], "c3", 8]);
  }
});

test("a disconnect mid-stream interrupts the turn", async (t) => {
  const gateway = await startGateway(t);
  const agent = openAgent(gateway, "Go");
  const running = run(agent, {}, { onTextMessageContentEvent: () => agent.abortRun() });
  await (await gateway.next()).delta({ content: "Half" }).abandoned;
  await running;
  while ((await gateway.leases()) > 0);
  assert.equal((await gateway.get("/v1/threads/chat-1")).messages[1].content, "Half");
});

test("a failure in the middle of a call is a run error, and a refusal is an HTTP error", async (t) => {
  const gateway = await startGateway(t);
  const agent = openAgent(gateway, "Go");
  const running = run(agent);
  (await gateway.next()).delta({ tool_calls: [{ index: 0, id: "c", function: { name: "t", arguments: '{"a' } }] }).response.end();
  assert.match((await running).message, /ended before/);

  agent.addMessage({ id: "2", role: "user", content: "Again" });
  await assert.rejects(run(agent, { forwardedProps: { model: "p/other" } }), /403.*"kind":"forbidden"/);
});

test("context that is gone is withdrawn, and a run needs something new", async (t) => {
  const gateway = await startGateway(t);
  const agent = openAgent(gateway, "One");
  let running = run(agent, { context: [{ description: "Page", value: "Basket" }] });
  (await gateway.next()).say("First");
  await running;
  agent.addMessage({ id: "two", role: "user", content: "Two" });
  running = run(agent, { context: [] });
  assert.match((await gateway.next()).say("Second").conversation.at(-1), /shows the user now:\nNothing/);
  await running;
  await assert.rejects(run(agent), /no tool call to go on from/);
});
