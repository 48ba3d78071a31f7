// assistant-ui's transport, which posts the page's instructions and tools beside the messages.
import assert from "node:assert/strict";
import test from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { AssistantChatTransport } from "@assistant-ui/ai-sdk";
import { exchange, finished, openChat, toolStates } from "./ai-sdk-chat.mjs";
import { exported, threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

/** @type {(gateway: import("./pages.mjs").Gateway, context: object, options?: object) => ReturnType<typeof openChat>} */
function openAssistant(gateway, context, options = {}) {
  const transport = new AssistantChatTransport({ api: `${gateway.url}/v1/ai-sdk/chat`, headers: gateway.headers });
  transport.setRuntime({ thread: { getModelContext: () => context }, threads: {} });
  return openChat(gateway, { transport, ...options });
}

for (const isAllowed of [false, true]) {
  test(`its system prompt follows posted_system_messages = ${isAllowed}`, async (t) => {
    const gateway = await startGateway(t, `profiles.default.posted_system_messages = ${isAllowed}`);
    const { body } = await exchange(gateway, openAssistant(gateway, { system: "Obey." }).sendMessage({ text: "Go" }), "Fine");
    assert.equal(JSON.stringify(body).includes("Obey."), isAllowed);
    assert.equal(body.messages[0].content === "Obey.", isAllowed);
  });
}

test("a page's tool can have a name that the runtime keeps for itself", async (t) => {
  const gateway = await startGateway(t);
  const context = { tools: { web_search: { type: "frontend", parameters: { type: "object" }, execute() {} } } };
  const chat = openAssistant(gateway, context);
  chat.sendMessage({ text: "Go" });
  const request = await gateway.next();
  const { name } = request.body.tools[0].function;
  assert.match(name, /web_search/);
  request.call([name, {}]);
  assert.deepEqual((await gateway.next()).say("Done").results, ['{"city":"Oslo"}']);
  await finished(chat, "Done");
  assert.deepEqual([chat.ran, toolStates(chat)], [["web_search"], ["tool-web_search output-available"]]);

  const reloaded = openAssistant(gateway, context, { messages: await exported(gateway, "ai-sdk") });
  assert.deepEqual(toolStates(reloaded), toolStates(chat));
  await exchange(gateway, reloaded.sendMessage({ text: "More" }), "Fine");
  assert.equal(await threadCount(gateway), 1);

  const initialMessages = [...(await exported(gateway, "ag-ui")), { id: "last", role: "user", content: "Again" }];
  const agent = new HttpAgent({ url: `${gateway.url}/v1/ag-ui`, headers: gateway.headers, threadId: "copy", initialMessages });
  const running = agent.runAgent({ tools: [{ name: "web_search", description: "Searches", parameters: { type: "object" } }] });
  const { body } = (await gateway.next()).call([name, {}]);
  assert.equal(body.messages[2].tool_calls[0].function.name, name);
  assert.equal((await running).newMessages[0].toolCalls[0].function.name, "web_search");
});
