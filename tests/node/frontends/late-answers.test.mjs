// An answer that cannot be used is an error, and no decision reaches the model as a tool's result.
import assert from "node:assert/strict";
import test from "node:test";
import { BUILTINS, exchange, finished, lastParts, openChat } from "./ai-sdk-chat.mjs";
import { ASKING_PAGES, agUiPage, askedAbout } from "./asking-pages.mjs";
import { threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

const CONFIG = `${BUILTINS}
profiles.default.frontend_tools = [{ name = "pay", needs_approval = true }]`;
const CALLS = [["shell", { command: "echo ran" }], ["host__pay", {}]];

for (const { name, openPage } of ASKING_PAGES) {
  test(`${name}: after a stop, an approval is an error, a denial is used, and the chat goes on`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    for (const call of CALLS) {
      await askedAbout(gateway, page, call, `Allow ${call[0]}`);
      await gateway.stopChat();
      await assert.rejects(page.decide({ approved: true }), /has ended, so it cannot be used.*not_pending/);
    }
    await askedAbout(gateway, page, CALLS[0]);
    await gateway.stopChat();
    const { results } = await exchange(gateway, page.decide({ approved: false, reason: "Too risky" }), "Fine");
    assert.match(results.at(-1), /denied.*Too risky/);
    assert.deepEqual(results.map((text) => text.startsWith("ERROR: ") && !text.includes("approved")), [true, true, true]);
    assert.deepEqual((await exchange(gateway, page.send("More"), "Bye")).results, results);
  });
}

test("CopilotKit: an approval that is used never takes the place of the call's result", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const page = agUiPage(gateway, true);
  await askedAbout(gateway, page, CALLS[0]);
  const deciding = page.decide({ approved: true });
  (await gateway.next()).call(CALLS[1]);
  await deciding;
  const [{ toolCallId }] = page.agent.pendingInterrupts;
  await page.decide({ approved: true });
  await assert.rejects(page.agent.runAgent(), /still waits/);
  page.agent.addMessage({ id: "paid", role: "tool", toolCallId, content: "paid" });
  for (const act of [() => page.agent.runAgent(), () => page.send("More")]) {
    assert.deepEqual((await exchange(gateway, act(), "Fine")).results, ["ran\n", "paid"]);
  }
  assert.equal(await threadCount(gateway), 1);
});

test("ag-ui: an approved tool's own result may read like a decision", async (t) => {
  for (const [isCopilotKit, content] of [[false, '{"status":"cancelled"}'], [false, '{"approved":true}'], [true, '{"approved":true}']]) {
    const gateway = await startGateway(t, CONFIG);
    const page = agUiPage(gateway, isCopilotKit);
    await askedAbout(gateway, page, CALLS[1]);
    const [{ toolCallId }] = page.agent.pendingInterrupts;
    await page.decide({ approved: true });
    page.agent.addMessage({ id: "paid", role: "tool", toolCallId, content });
    for (const act of [() => page.agent.runAgent(), () => page.send("More")]) {
      assert.deepEqual((await exchange(gateway, act(), "Fine")).results, [content]);
    }
    assert.equal(await threadCount(gateway), 1);
  }
});

test("ag-ui: an approval that comes with a new message is refused, and can still be given alone", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const page = agUiPage(gateway, false);
  await askedAbout(gateway, page, CALLS[0]);
  const { agent } = page;
  agent.addMessage({ id: "more", role: "user", content: "More" });
  await assert.rejects(page.decide({ approved: true }), /cannot come with a new message/);
  agent.setMessages(agent.messages.slice(0, -1));
  assert.deepEqual((await exchange(gateway, page.decide({ approved: true }), "Fine")).results, ["ran\n"]);
});

test("ai-sdk: a result for a call that has timed out is an error", async (t) => {
  const gateway = await startGateway(t, 'limits.tool_timeout = "50ms"');
  const chat = openChat(gateway, { body: { tools: { locate: {} } }, onToolCall() {} });
  const sending = chat.sendMessage({ text: "Go" });
  (await gateway.next()).call(["host__locate", {}]);
  await Promise.all([sending, gateway.next()]);
  chat.addToolOutput({ tool: "locate", toolCallId: lastParts(chat).at(-1).toolCallId, output: "Rome" });
  await assert.rejects(finished(chat, "never"), /already gone on/);
});
