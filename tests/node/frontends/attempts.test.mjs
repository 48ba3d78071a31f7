// A page can hold what its thread does not: an attempt that was cut short, a late result, its own changes.
import assert from "node:assert/strict";
import test from "node:test";
import { DefaultChatTransport } from "ai";
import { exchange, finished, lastParts, openChat, textOf, toolStates, until } from "./ai-sdk-chat.mjs";
import { PAGES, contents, exported, threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

/** @typedef {Awaited<ReturnType<typeof startGateway>>} Gateway */

const REFUND = 'profiles.default.frontend_tools = [{ name = "refund", description = "Pays back" }]';
const POLICY = 'profiles.default.methods = ["session/start", "turn/*", "thread/list", "thread/read"]';
const CALL = ["host__refund", { order: 1 }];

/** @type {(gateway: Gateway) => Promise<unknown>} */
const stop = ({ url, headers }) => fetch(`${url}/v1/ai-sdk/chat/chat-1/stop`, { method: "POST", headers });
/** @type {(gateway: Gateway) => Promise<any[]>} */
const saved = async (gateway) => (await gateway.get("/v1/threads/chat-1")).messages;
/** @type {(gateway: Gateway) => Promise<string[]>} */
const earlierCalls = async (gateway) => (await saved(gateway)).flatMap((it) => it.earlier_calls ?? []).map((it) => (it.status === "ok" ? it.result : it.status));

/** @type {(gateway: Gateway, isDown?: () => boolean) => ReturnType<typeof openChat>} */
function postingLastMessage({ url, headers }, isDown = () => false) {
  const transport = new DefaultChatTransport({
    api: `${url}/v1/ai-sdk/chat`,
    headers,
    fetch: async (...request) => (isDown() ? new Response("bad gateway", { status: 502 }) : fetch(...request)),
    prepareSendMessagesRequest: ({ id, messages, trigger, messageId }) => ({ body: { id, trigger, messageId, message: messages.at(-1) } }),
  });
  return openChat({ url, headers }, { transport, onToolCall() {}, sendAutomaticallyWhen: undefined });
}

for (const [format, openPage] of PAGES) {
  for (const [how, end] of Object.entries({ stop, crash: (gateway) => gateway.crashAndRestart() })) {
    test(`${format}: after a ${how}, a regenerate goes on from its late result, which no failure loses`, async (t) => {
      const gateway = await startGateway(t, REFUND);
      const page = openPage(gateway);
      await exchange(gateway, page.send("Q"), "Old");
      const regenerating = page.regenerate();
      (await gateway.next()).call(CALL);
      await regenerating;
      await end(gateway);
      await page.addResult("refunded 40");
      const failing = page.goOn();
      (await gateway.next()).refuse(402, "out of credit");
      assert.match(await failing, /out of credit/);
      assert.deepEqual([await contents(gateway), (await earlierCalls(gateway)).at(-1)], [["Q", "Old"], "refunded 40"]);

      assert.deepEqual((await exchange(gateway, page.goOn(), "New")).results, ["refunded 40"]);
      const { conversation } = await exchange(gateway, page.send("More"), "Fine");
      assert.deepEqual([conversation.join().includes("Old"), conversation.at(-2), await threadCount(gateway)], [false, "assistant: New", 1]);
    });
  }

  test(`${format}: a late result in a regenerate is one call, beside that of the old answer`, async (t) => {
    const gateway = await startGateway(t, REFUND);
    const page = openPage(gateway);
    for (const [ask, result] of [[() => page.send("Q"), "first"], [page.regenerate, "second"]]) {
      const asking = ask();
      (await gateway.next()).call(CALL);
      await asking;
      await stop(gateway);
      await page.addResult(result);
      assert.deepEqual((await exchange(gateway, page.goOn(), "Done")).results, [result]);
    }
    const [{ metadata }] = await exported(gateway, format);
    assert.deepEqual([metadata.earlierCalls.map((it) => it.result), await threadCount(gateway)], [["first"], 1]);
  });

  test(`${format}: the old answer outlasts a regenerate that was stopped halfway`, async (t) => {
    const gateway = await startGateway(t);
    const page = openPage(gateway);
    await exchange(gateway, page.send("Q"), "Old");
    const regenerating = page.regenerate();
    (await gateway.next()).delta({ content: "Half" });
    await page.shows("Half");
    await stop(gateway);
    await regenerating;
    for (const question of ["Two", "Three"]) await exchange(gateway, page.send(question), "Fine");
    assert.deepEqual([await contents(gateway), await threadCount(gateway)], [["Q", "Old", "Two", "Fine", "Three", "Fine"], 1]);
  });

  test(`${format}: a chat that may not bring answers goes on after a crash, and tries a failed question again`, async (t) => {
    const gateway = await startGateway(t, POLICY);
    const page = openPage(gateway);
    const sending = page.send("One").catch(() => {});
    (await gateway.next()).delta({ content: "Half" });
    await page.shows("Half");
    await gateway.crashAndRestart();
    await sending;
    // Only the AI SDK's turn is recovered, and the next message interrupts it.
    if (format === "ai-sdk") await gateway.next();
    await exchange(gateway, page.send("Two"), "Fine");
    const before = page.messages();
    const failing = page.send("Three");
    (await gateway.next()).refuse(402, "out of credit");
    await failing;
    await exchange(gateway, openPage(gateway, before).send("Three"), "Good");
    assert.deepEqual([await contents(gateway), await threadCount(gateway)], [["One", "Two", "Fine", "Three", "Good"], 1]);
  });

  test(`${format}: a result fills its call after later turns, and the page's changes win with a backup`, async (t) => {
    const gateway = await startGateway(t, REFUND);
    let page = openPage(gateway);
    const sending = page.send("Q");
    (await gateway.next()).call(CALL);
    await sending;
    await exchange(gateway, page.send("Two"), "Second");
    const messages = page.messages();
    if (format === "ag-ui") messages.splice(2, 0, { id: "result", role: "tool", toolCallId: messages[1].toolCalls[0].id, content: "refunded 40" });
    else Object.assign(messages[1].parts.at(-1), { state: "output-available", output: "refunded 40" });
    page = openPage(gateway, messages);
    assert.deepEqual((await exchange(gateway, page.send("Three"), "Third")).results, ["refunded 40"]);
    const ends = (await saved(gateway)).flatMap((it) => it.stop_reason ?? []);
    assert.deepEqual([ends, await threadCount(gateway)], [["interrupted", "completed", "completed"], 1]);

    page = openPage(gateway, JSON.parse(JSON.stringify(page.messages()).replace("refunded 40", "REDACTED")));
    const { body, results } = await exchange(gateway, page.send("Four"), "Fourth");
    assert.deepEqual([results, JSON.stringify(body).includes("refunded 40")], [["REDACTED"], false]);
    assert.ok((await contents(gateway, page.backup())).includes("refunded 40"));

    page = openPage(gateway, page.messages().filter((it) => !JSON.stringify(it).includes("Third")));
    assert.doesNotMatch((await exchange(gateway, page.send("Five"), "Fifth")).conversation.join(), /Third/);
    assert.ok((await contents(gateway, page.backup())).includes("Third"));
    await exchange(gateway, page.send("Six"), "Sixth");
    assert.equal(await threadCount(gateway), 3);
  });

  test(`${format}: a page that keeps no metadata and trims answers changes nothing`, async (t) => {
    const gateway = await startGateway(t, REFUND);
    const page = openPage(gateway);
    await exchange(gateway, page.send("One"), "\n\nFirst");
    const failing = page.send("Two");
    (await gateway.next()).delta({ content: "Let me" }).delta({ tool_calls: [{ index: 0, id: "c", function: { name: CALL[0], arguments: '{"o' } }] }).response.end();
    await failing;
    const before = await saved(gateway);
    const bare = JSON.parse(JSON.stringify(page.messages()), (key, value) => (/metadata$/i.test(key) ? undefined : (value?.trim?.() ?? value)));
    await exchange(gateway, openPage(gateway, bare).send("Three"), "Fine");
    assert.deepEqual([(await saved(gateway)).slice(0, -2), await threadCount(gateway)], [before, 1]);
  });
}

test("a question that never arrived replaces no answer to the same words", async (t) => {
  const gateway = await startGateway(t);
  let isDown = false;
  const chat = postingLastMessage(gateway, () => isDown);
  await exchange(gateway, chat.sendMessage({ text: "continue" }), "A1");
  isDown = true;
  await chat.sendMessage({ text: "continue" });
  isDown = false;
  await exchange(gateway, chat.regenerate(), "A2");
  assert.deepEqual([await contents(gateway), await threadCount(gateway)], [["continue", "A1", "continue", "A2"], 1]);
});

test("a result that is posted alone is not saved under a later question", async (t) => {
  const gateway = await startGateway(t, REFUND);
  const chat = postingLastMessage(gateway);
  const sending = chat.sendMessage({ text: "Q" });
  (await gateway.next()).call(CALL);
  await sending;
  const failing = postingLastMessage(gateway).sendMessage({ text: "Weather?" });
  (await gateway.next()).refuse(402, "out of credit");
  await failing;
  const before = await saved(gateway);
  await chat.addToolOutput({ tool: "refund", toolCallId: lastParts(chat).at(-1).toolCallId, output: "refunded 40" });
  await chat.sendMessage();
  assert.match(chat.error.message, /gone on since/);
  assert.deepEqual(await saved(gateway), before);
});

test("an edit that failed is tried again by regenerate, and one with a late result survives a reload", async (t) => {
  const gateway = await startGateway(t, REFUND);
  let chat = openChat(gateway, { onToolCall() {} });
  await exchange(gateway, chat.sendMessage({ text: "Q" }), "Old");
  const failing = chat.sendMessage({ text: "Edited", messageId: chat.messages[0].id });
  (await gateway.next()).refuse(402, "out of credit");
  await failing;
  const regenerating = chat.regenerate();
  (await gateway.next()).delta({ content: "First " }).call(CALL);
  await regenerating;
  await stop(gateway);
  chat.addToolOutput({ tool: "refund", toolCallId: lastParts(chat).at(-1).toolCallId, output: "refunded 40" });
  const request = (await gateway.next()).delta({ content: "second " });
  await until(chat, () => textOf(chat) === "First second ");
  await chat.stop();
  chat = openChat(gateway, { messages: await exported(gateway, "ai-sdk") });
  chat.resumeStream();
  await until(chat, () => textOf(chat) === "First second ");
  request.say("end");
  await finished(chat, "end");
  assert.deepEqual([toolStates(chat), chat.messages.length], [["tool-refund output-available"], 2]);
  assert.deepEqual([(await contents(gateway)).slice(0, 3), await threadCount(gateway)], [["Edited", "First ", "refunded 40"], 1]);
});
