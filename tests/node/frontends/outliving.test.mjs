// A chat's turn outlives its token, and an AI SDK turn outlives the gateway's process.
import assert from "node:assert/strict";
import test from "node:test";
import { BUILTINS, exchange, finished, lastParts, textOf, toolStates, until } from "./ai-sdk-chat.mjs";
import { VERSIONS, openChat } from "./ai-sdk-versions.mjs";
import { ASKING_PAGES, askedAbout } from "./asking-pages.mjs";
import { PAGES, contents, exported, threadCount } from "./pages.mjs";
import { eventually, startGateway } from "./support.mjs";

/** @typedef {import("./asking-pages.mjs").Gateway} Gateway */

const CONFIG = `${BUILTINS}\nauth.expiry_grace = "100ms"`;

/** @type {(gateway: Gateway, status: string) => Promise<void>} */
const runIs = (gateway, status) => eventually(async () => (await gateway.run()).status === status);

/**
 * Kills the gateway while the model is halfway through the turn's second step.
 * @type {(gateway: Gateway, chat: any) => ReturnType<Gateway["next"]>} Gives that step's new request.
 */
async function crashMidReply(gateway, chat) {
  const sending = chat.sendMessage({ text: "Go" });
  (await gateway.next()).delta({ content: "First. " }).call(["ls", {}]);
  (await gateway.next()).delta({ content: "Void" });
  await until(chat, () => textOf(chat) === "First. Void");
  await gateway.crashAndRestart();
  await sending;
  return gateway.next();
}

for (const [version, ai] of VERSIONS) {
  test(`ai ${version}: a turn survives kill -9, and a page that resumes ends with the thread's text`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const request = (await crashMidReply(gateway, openChat(ai, gateway))).delta({ content: "Second" });
    const chat = openChat(ai, gateway, await exported(gateway, "ai-sdk"));
    chat.resumeStream();
    await until(chat, () => textOf(chat).endsWith("Second"));
    request.say(".");
    await finished(chat, "Second.");
    const { messages } = await gateway.get("/v1/threads/chat-1");
    const said = messages.flatMap(({ role, content }) => (role === "assistant" ? [content] : []));
    assert.deepEqual([textOf(chat), said, toolStates(chat)], ["First. Second.", ["First. ", "Second."], ["tool-ls output-available"]]);
    await exchange(gateway, chat.sendMessage({ text: "More" }), "Bye");
    assert.equal(await threadCount(gateway), 1);
  });

  test(`ai ${version}: an open stream marks the step that its runtime's death made void`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const chat = openChat(ai, gateway);
    const sending = chat.sendMessage({ text: "Go" });
    (await gateway.next()).delta({ content: "Void" }).delta({ tool_calls: [{ index: 0, id: "c", function: { name: "ls", arguments: '{"a' } }] });
    await until(chat, () => toolStates(chat).length === 1);
    gateway.killRuntime();
    await exchange(gateway, sending, "Whole");
    const parts = lastParts(chat).map((part) => part.text ?? part.state ?? part.type);
    assert.deepEqual(parts, ["step-start", "Void", "output-error", "data-step-restarted", "step-start", "Whole"]);
    await exchange(gateway, chat.sendMessage({ text: "More" }), "Bye");
    assert.deepEqual([await contents(gateway), await threadCount(gateway)], [["Go", "Whole", "More", "Bye"], 1]);
  });

  test(`ai ${version}: a page that never resumed does not replace the answer with its void step`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const chat = openChat(ai, gateway);
    (await crashMidReply(gateway, chat)).say("Second.");
    await runIs(gateway, "completed");
    const { conversation } = await exchange(gateway, chat.sendMessage({ text: "More" }), "Bye");
    assert.deepEqual([conversation.at(-2), await threadCount(gateway)], ["assistant: Second.", 1]);
  });
}

test("ag-ui: a turn whose response was open is not recovered, and the chat goes on", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const page = Object.fromEntries(PAGES)["ag-ui"](gateway);
  const sending = page.send("One");
  (await gateway.next()).delta({ content: "Half" });
  await page.shows("Half");
  await gateway.crashAndRestart();
  await sending;
  await runIs(gateway, "cancelled");
  assert.equal((await gateway.run()).error.kind, "hung_up");
  await exchange(gateway, page.send("Two"), "Fine");
  assert.deepEqual([await contents(gateway), await threadCount(gateway)], [["One", "Two", "Fine"], 1]);
});

test("a token that expires mid-answer ends each page's stream with an error, and the turn goes on", async (t) => {
  for (const [, openPage] of PAGES) {
    const gateway = await startGateway(t, CONFIG);
    const sending = openPage({ ...gateway, headers: gateway.briefHeaders("3s") }).send("Go");
    const request = (await gateway.next()).delta({ content: "Half " });
    assert.equal(await sending, "the token has expired");
    request.say("and the rest");
    await runIs(gateway, "completed");
    assert.deepEqual(await contents(gateway), ["Go", "Half and the rest"]);
  }
});

test("an approval outlasts the token that it was asked under", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const waiting = [];
  for (const [index, { openPage }] of ASKING_PAGES.entries()) {
    const brief = { ...gateway, headers: gateway.briefHeaders("4s") };
    await askedAbout(gateway, openPage(brief, { id: `chat-${index}` }), ["shell", { command: "echo ran" }]);
    waiting.push(brief);
  }
  await eventually(async () => (await fetch(`${gateway.url}/v1/me`, waiting.at(-1))).status === 401);
  for (const [index, { format, openPage }] of ASKING_PAGES.entries()) {
    const { messages } = await gateway.get(`/v1/threads/chat-${index}?format=${format}`);
    const deciding = openPage(gateway, { id: `chat-${index}`, messages }).decide({ approved: true });
    assert.deepEqual((await exchange(gateway, deciding, "Done")).results, ["ran\n"]);
  }
});

test("each response names its run", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const realFetch = globalThis.fetch;
  let named = [];
  t.mock.method(globalThis, "fetch", async (url, init) => {
    const response = await realFetch(url, init);
    if (/ag-ui$|ai-sdk\/chat/.test(url)) named.push(response.headers.get("Jangate-Run-Id"));
    return response;
  });
  for (const [index, { openPage }] of ASKING_PAGES.entries()) {
    named = [];
    const page = openPage(gateway, { id: `chat-${index}` });
    await askedAbout(gateway, page, ["shell", { command: "true" }]);
    await (await fetch(`${gateway.url}/v1/ai-sdk/chat/chat-${index}/stream`, gateway)).text();
    await exchange(gateway, page.decide({ approved: true }), "Done");
    assert.deepEqual(named, Array(3).fill((await gateway.run()).runId));
  }
});
