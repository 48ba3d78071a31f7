// An answer that cannot be used is an error, and no decision reaches the model as a tool's result.
import assert from "node:assert/strict";
import test from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { ɵInterruptState as InterruptState } from "@copilotkit/core";
import { BUILTINS, decide, exchange, finished, lastParts, openChat } from "./ai-sdk-chat.mjs";
import { PAGES, threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

/**
 * @typedef {Awaited<ReturnType<typeof startGateway>>} Gateway
 * @typedef {{approved: boolean, reason?: string}} Decision
 * @typedef {{send: (text: string) => Promise<unknown>, decide: (decision: Decision) => Promise<unknown>}} AskingPage
 */

const CONFIG = `${BUILTINS}
server.drain_timeout = "500ms"
profiles.default.frontend_tools = [{ name = "pay", needs_approval = true }]`;
const CALLS = [["shell", { command: "echo ran" }], ["host__pay", {}]];

/** @type {(gateway: Gateway) => AskingPage} */
function aiSdkPage(gateway) {
  const chat = openChat(gateway, { sendAutomaticallyWhen: undefined });
  /** @param {Promise<void>} acting */
  const settled = (acting) => acting.then(() => chat.error && Promise.reject(chat.error));
  return {
    send: (text) => settled(chat.sendMessage({ text })),
    async decide(decision) {
      await chat.addToolApprovalResponse({ id: lastParts(chat).at(-1).approval.id, ...decision });
      return settled(chat.sendMessage());
    },
  };
}

/** @type {(gateway: Gateway, isCopilotKit: boolean) => AskingPage & {agent: HttpAgent}} */
function agUiPage({ url, headers }, isCopilotKit) {
  const agent = new HttpAgent({ url: `${url}/v1/ag-ui`, headers, threadId: "chat-1" });
  return {
    agent,
    send(content) {
      agent.addMessage({ id: content, role: "user", content });
      return agent.runAgent({ resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" })) });
    },
    decide(payload) {
      // CopilotKit's `useInterrupt` gets its answer from this class, and adds its tool messages.
      const interrupts = new InterruptState();
      interrupts.setStandard(agent.pendingInterrupts);
      const { resume, toolResults } = interrupts.resolve(payload);
      assert.equal(toolResults.length, 1);
      if (isCopilotKit) agent.addMessage({ id: `decided-${agent.messages.length}`, role: "tool", ...toolResults[0] });
      return agent.runAgent({ resume });
    },
  };
}

/** @type {Record<string, (gateway: Gateway) => AskingPage>} */
const ASKING_PAGES = {
  "ai-sdk": aiSdkPage,
  "ag-ui": (gateway) => agUiPage(gateway, false),
  CopilotKit: (gateway) => agUiPage(gateway, true),
};

/** @type {(gateway: Gateway, page: AskingPage, call: unknown[], question?: string) => Promise<void>} */
async function askedAbout(gateway, page, call, question = "Go") {
  const sending = page.send(question);
  (await gateway.next()).call(call);
  await sending;
}

for (const [name, openPage] of Object.entries(ASKING_PAGES)) {
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    test(`${name}: after ${signal}, an approval is an error, a denial is used, and the chat goes on`, async (t) => {
      const gateway = await startGateway(t, CONFIG);
      const page = openPage(gateway);
      for (const call of CALLS) {
        await askedAbout(gateway, page, call, `Allow ${call[0]}`);
        await gateway.restart(signal);
        await assert.rejects(page.decide({ approved: true }), /has ended, so it cannot be used.*not_pending/);
      }
      await askedAbout(gateway, page, CALLS[0]);
      await gateway.restart(signal);
      const { results } = await exchange(gateway, page.decide({ approved: false, reason: "Too risky" }), "Fine");
      assert.match(results.at(-1), /denied.*Too risky/);
      assert.deepEqual(results.map((text) => text.startsWith("ERROR: ") && !text.includes("approved")), [true, true, true]);
      assert.deepEqual((await exchange(gateway, page.send("More"), "Bye")).results, results);
    });
  }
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

test("a token that expires mid-answer is an error on each page, and one that expires at an approval runs nothing", async (t) => {
  const gateway = await startGateway(t, `${CONFIG}\nauth.expiry_grace = "100ms"`);
  for (const [, openPage] of PAGES) {
    const sending = openPage({ ...gateway, headers: gateway.briefHeaders("3s") }).send("Go");
    await (await gateway.next()).delta({ content: "Half" }).abandoned;
    assert.equal(await sending, "the token has expired");
    while ((await fetch(`${gateway.url}/v1/threads/chat-1`, { method: "DELETE", headers: gateway.headers })).status !== 204);
  }
  const brief = openChat({ ...gateway, headers: gateway.briefHeaders("3s") });
  const sending = brief.sendMessage({ text: "Go" });
  (await gateway.next()).call(CALLS[0]);
  await sending;
  while ((await gateway.get("/v1/threads/chat-1")).turns !== 1) await new Promise((resolve) => setTimeout(resolve, 100));
  const renewed = openChat(gateway, { messages: brief.messages });
  await decide(renewed, true);
  await assert.rejects(finished(renewed, "never"), /cannot be used/);
});
