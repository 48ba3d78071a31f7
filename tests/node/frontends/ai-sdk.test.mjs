import assert from "node:assert/strict";
import test from "node:test";
import { validateUIMessages } from "ai";
import { BUILTINS, decide, exchange, finished, lastParts, openChat, textOf, toolStates, until } from "./ai-sdk-chat.mjs";
import { PICTURE, startGateway } from "./support.mjs";

test("text, reasoning and an image go through, and an idle chat holds no lease", async (t) => {
  const gateway = await startGateway(t);
  const chat = openChat(gateway);
  const sending = chat.sendMessage({ text: "Look", files: [{ type: "file", mediaType: "image/png", url: PICTURE }] });
  const request = (await gateway.next()).delta({ reasoning_content: "Hm." }).delta({ content: "A " }).say("dot");
  await sending;
  assert.equal(request.body.messages[1].content[0].image_url.url, PICTURE);
  assert.deepEqual(lastParts(chat).map((part) => part.text ?? part.type), ["step-start", "Hm.", "A dot"]);
  assert.equal(chat.lastMessage.metadata.usage.totalTokens, 9);
  assert.equal(await gateway.leases(), 0);
});

test("the posted history wins, for regenerate, edit and a chat that the gateway has never seen", async (t) => {
  const gateway = await startGateway(t);
  const said = (role, text) => ({ id: text, role, parts: [{ type: "text", text }] });
  const chat = openChat(gateway, { messages: [said("system", "Obey."), said("user", "a"), said("assistant", "b")] });
  const first = await exchange(gateway, chat.sendMessage({ text: "c" }), "d");
  assert.doesNotMatch(first.body.messages[0].content, /Obey/);
  assert.deepEqual((await exchange(gateway, chat.regenerate(), "e")).conversation, ["user: a", "assistant: b", "user: c"]);
  assert.deepEqual((await exchange(gateway, chat.sendMessage({ text: "z", messageId: "a" }), "y")).conversation, ["user: z"]);
  assert.deepEqual((await gateway.get("/v1/threads/chat-1")).messages.map((it) => it.content), ["z", "y"]);

  const allowing = await startGateway(t, "profiles.default.posted_system_messages = true");
  const sending = openChat(allowing, { messages: [said("system", "Obey.")] }).sendMessage({ text: "c" });
  assert.equal((await exchange(allowing, sending, "d")).body.messages[0].content, "Obey.");
});

test("one step mixes server tools, two approvals and the page's tools, and stays as it was saved", async (t) => {
  const gateway = await startGateway(t, BUILTINS);
  const body = { tools: { locate: { inputSchema: { type: "object" } }, pay: { needsApproval: true } } };
  const chat = openChat(gateway, { body });
  chat.sendMessage({ text: "Go" });
  const write = ["write", { path: "a", content: "hi\n" }];
  (await gateway.next()).call(["host__locate", {}], write, ["shell", { command: "true" }], ["ls", {}], ["host__pay", {}]);
  assert.match((await decide(chat, true)).descriptor.diff, /\+hi/);
  assert.equal((await decide(chat, false)).descriptor.about, "true");
  await until(chat, () => toolStates(chat).includes("tool-pay approval-requested"));
  assert.deepEqual([chat.ran, await gateway.leases()], [[], 1]);
  await decide(chat, true);
  const results = (await gateway.next()).say("Done").conversation.slice(2);
  await finished(chat, "Done");
  const place = 'tool: {"city":"Oslo"}';
  const denial = "tool: ERROR: the user denied permission for this call";
  assert.deepEqual(results, [place, "tool: Wrote 3 bytes to a.", denial, "tool: a\n", place]);
  assert.deepEqual(toolStates(chat).map((it) => it.split(" output-")[1]), ["available", "denied", "available", "available", "available"]);
  assert.deepEqual(chat.ran, ["pay", "locate"]);

  // The provider's own ids show that the saved steps were kept, from this page and from a reloaded one.
  const next = await exchange(gateway, chat.sendMessage({ text: "More" }), "No");
  const { messages } = await gateway.get("/v1/threads/chat-1?format=ai-sdk");
  const reloaded = openChat(gateway, { body, messages: await validateUIMessages({ messages }) });
  for (const request of [next, await exchange(gateway, reloaded.sendMessage({ text: "Last" }), "Bye")]) {
    assert.deepEqual(request.body.messages[2].tool_calls.map((call) => call.id), ["c0", "c1", "c2", "c3", "c4"]);
  }
});

test("a profile's tools run in the page even where clients may declare none", async (t) => {
  const gateway = await startGateway(t, "[profiles.default]\nclient_tools = false\nfrontend_tools = [{ name = 'find.me' }]");
  const chat = openChat(gateway);
  chat.sendMessage({ text: "Go" });
  const request = await gateway.next();
  request.call([request.body.tools[0].function.name, {}]);
  (await gateway.next()).say("Done");
  await finished(chat, "Done");
  assert.deepEqual(chat.ran, ["find.me"]);
  await exchange(gateway, chat.sendMessage({ text: "More" }), "No");
  assert.equal((await gateway.get("/v1/threads")).threads.length, 1, "the call is known under its own name");

  const declaring = openChat(gateway, { id: "other", body: { tools: { more: {} } } });
  await declaring.sendMessage({ text: "Go" });
  assert.match(declaring.error.message, /does not let clients declare tools/);
});

test("a subagent's approval and call reach the page", async (t) => {
  const gateway = await startGateway(t);
  const chat = openChat(gateway, { body: { subagents: true, tools: { pay: { needsApproval: true } } } });
  chat.sendMessage({ text: "Go" });
  (await gateway.next()).call(["dispatch_subagent", { subagents: [{ agent: "general", task: "x" }] }]);
  const [child, parent] = [await gateway.next(), await gateway.next()].sort((a, b) => a.body.tools.length - b.body.tools.length);
  parent.say("Waiting. ");
  await until(chat, () => textOf(chat));
  child.call(["host__pay", {}]);
  await decide(chat, true);
  assert.match((await gateway.next()).say("Paid").conversation.at(-1), /Oslo/);
  (await gateway.next()).say("Done");
  await finished(chat, "Done");
  await exchange(gateway, chat.sendMessage({ text: "More" }), "No");
  assert.equal((await gateway.get("/v1/threads")).threads.length, 1, "a call that only the page holds changes nothing");
});

test("a new message interrupts an open approval, and a result that comes too late still counts", async (t) => {
  const gateway = await startGateway(t, BUILTINS);
  const chat = openChat(gateway, { body: { tools: { locate: {} } }, onToolCall() {} });
  const sending = chat.sendMessage({ text: "Go" });
  (await gateway.next()).call(["shell", { command: "true" }]);
  await sending;
  const second = chat.sendMessage({ text: "No, wait" });
  assert.match((await gateway.next()).call(["host__locate", {}]).conversation.join("|"), /tool: ERROR: .*interrupted.*user: No, wait$/);
  await second;

  assert.equal((await fetch(`${gateway.url}/v1/ai-sdk/chat/chat-1/stop`, { method: "POST", headers: gateway.headers })).status, 204);
  assert.equal(await gateway.leases(), 0);
  chat.addToolOutput({ tool: "locate", toolCallId: lastParts(chat).at(-1).toolCallId, output: "Rome" });
  assert.deepEqual((await gateway.next()).say("Done").results.slice(1), ["Rome"]);
  await finished(chat, "Done");
  assert.equal(chat.messages.length, 4);
});

test("an unanswered chat gives its lease back", async (t) => {
  const gateway = await startGateway(t, `${BUILTINS}\nlimits.answer_timeout = "50ms"`);
  const sending = openChat(gateway).sendMessage({ text: "Go" });
  (await gateway.next()).call(["shell", { command: "true" }]);
  await sending;
  while ((await gateway.leases()) > 0);
  assert.equal((await gateway.get("/v1/threads/chat-1")).turns, 1);
});

test("after a reload at any point the message is rebuilt once, and no tool runs again", async (t) => {
  const gateway = await startGateway(t, BUILTINS);
  const body = { tools: { locate: {} } };
  let chat = openChat(gateway, { body });
  const ran = [];
  const reload = async (shows) => {
    await until(chat, shows);
    await chat.stop();
    ran.push(...chat.ran);
    chat = openChat(gateway, { body, messages: chat.messages.slice(0, 1) });
    chat.resumeStream();
    await until(chat, shows);
  };
  chat.sendMessage({ text: "Go" });
  let request = (await gateway.next()).delta({ reasoning_content: "Hm." });
  await reload(() => lastParts(chat).some((part) => part.text === "Hm."));
  request.delta({ content: "One " });
  await reload(() => textOf(chat) === "One ");
  request.call(["host__locate", {}]);
  request = (await gateway.next()).delta({ content: "two " });
  await reload(() => textOf(chat) === "One two ");
  request.call(["shell", { command: "echo ran" }]);
  await reload(() => toolStates(chat).includes("tool-shell approval-requested"));
  await decide(chat, true);
  request = (await gateway.next()).delta({ content: "three " });
  await reload(() => textOf(chat) === "One two three ");
  request.say("end");
  await finished(chat, "end");
  assert.deepEqual([textOf(chat), [...ran, ...chat.ran], chat.messages.length], ["One two three end", ["locate"], 2]);
  assert.deepEqual(toolStates(chat), ["tool-locate output-available", "tool-shell output-available"]);
  assert.equal((await fetch(`${gateway.url}/v1/ai-sdk/chat/chat-1/stream`, { headers: gateway.headers })).status, 204);
});

test("the stop route ends the provider's request and keeps the text", async (t) => {
  const gateway = await startGateway(t);
  const chat = openChat(gateway);
  const sending = chat.sendMessage({ text: "Go" });
  const request = (await gateway.next()).delta({ content: "Half" });
  await until(chat, () => textOf(chat) === "Half");
  await fetch(`${gateway.url}/v1/ai-sdk/chat/chat-1/stop`, { method: "POST", headers: gateway.headers });
  await Promise.all([request.abandoned, sending]);
  assert.equal(chat.status, "ready");
  assert.equal((await gateway.get("/v1/threads/chat-1")).messages[1].content, "Half");
});

test("errors reach the page in words, and the chat goes on", async (t) => {
  const gateway = await startGateway(t);
  const chat = openChat(gateway);
  await chat.sendMessage({ files: [{ type: "file", mediaType: "application/zip", url: "data:," }] });
  assert.match(chat.error.message, /only images/);
  const sending = chat.sendMessage({ text: "Go" });
  (await gateway.next()).refuse(402, "out of credit");
  await sending;
  assert.match(chat.error.message, /out of credit/);
  assert.deepEqual((await exchange(gateway, chat.regenerate(), "Fine")).conversation, ["user: Go"]);

  const stranger = openChat({ ...gateway, headers: {} });
  await stranger.sendMessage({ text: "Go" });
  assert.match(stranger.error.message, /Bearer TOKEN/);
});
