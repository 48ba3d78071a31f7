// A page that can be asked for an approval, on each client that has approvals.
import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";
import { ɵInterruptState as InterruptState } from "@copilotkit/core";
import { lastParts } from "./ai-sdk-chat.mjs";
import { VERSIONS_WITH_APPROVALS, openChat } from "./ai-sdk-versions.mjs";

/**
 * @typedef {Awaited<ReturnType<typeof import("./support.mjs").startGateway>>} Gateway
 * @typedef {{approved: boolean, reason?: string}} Decision
 * @typedef {{messages?: any[], id?: string}} Loaded
 *
 * Each action resolves once the page is at rest, and rejects with the error that it shows.
 * @typedef {object} AskingPage
 * @property {(text: string) => Promise<unknown>} send
 * @property {(decision: Decision) => Promise<unknown>} decide
 * @property {(text: string) => Promise<unknown>} giveResult For the last call.
 * @property {() => string} text All that the assistant has said.
 */

/** @type {(ai: typeof import("ai"), gateway: Gateway, loaded?: Loaded) => AskingPage} */
export function aiSdkPage(ai, gateway, { messages = [], id = "chat-1" } = {}) {
  const chat = openChat(ai, gateway, messages, { id, sendAutomaticallyWhen: undefined, onToolCall() {} });
  /** @param {Promise<void>} acting */
  const settled = (acting) => acting.then(() => chat.error && Promise.reject(chat.error));
  const lastCall = () => lastParts(chat).findLast((part) => part.toolCallId);
  return {
    send: (text) => settled(chat.sendMessage({ text })),
    async decide(decision) {
      await chat.addToolApprovalResponse({ id: lastCall().approval.id, ...decision });
      return settled(chat.sendMessage());
    },
    async giveResult(output) {
      await chat.addToolOutput({ toolCallId: lastCall().toolCallId, output });
      return settled(chat.sendMessage());
    },
    text: () => chat.messages.flatMap(({ role, parts }) => (role === "assistant" ? parts : [])).map((part) => part.text ?? "").join(""),
  };
}

/** @type {(gateway: Gateway, isCopilotKit: boolean, loaded?: Loaded) => AskingPage & {agent: HttpAgent}} */
export function agUiPage({ url, headers }, isCopilotKit, { messages = [], id = "chat-1" } = {}) {
  const agent = new HttpAgent({ url: `${url}/v1/ag-ui`, headers, threadId: id, initialMessages: messages });
  agent.pendingInterrupts = messages.at(-1)?.metadata?.interrupts ?? [];
  const tools = [{ name: "locate", description: "", parameters: { type: "object" } }];
  /** @param {any[]} [resume] */
  const run = async (resume) => {
    let failure;
    await agent.runAgent({ tools, resume }, { onRunErrorEvent: ({ event }) => void (failure = new Error(event.message)) });
    if (failure) throw failure;
  };
  return {
    agent,
    send(content) {
      agent.addMessage({ id: content, role: "user", content });
      return run(agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" })));
    },
    decide(payload) {
      // CopilotKit's `useInterrupt` gets its answer from this class, and adds its tool messages.
      const interrupts = new InterruptState();
      interrupts.setStandard(agent.pendingInterrupts);
      const { resume, toolResults } = interrupts.resolve(payload);
      assert.equal(toolResults.length, 1);
      if (isCopilotKit) agent.addMessage({ id: `decided-${agent.messages.length}`, role: "tool", ...toolResults[0] });
      return run(resume);
    },
    giveResult(content) {
      const toolCallId = agent.messages.flatMap((it) => it.toolCalls ?? []).at(-1).id;
      agent.addMessage({ id: `result-${agent.messages.length}`, role: "tool", toolCallId, content });
      return run();
    },
    text: () => agent.messages.map(({ role, content }) => (role === "assistant" && content) || "").join(""),
  };
}

/** @type {{name: string, format: string, openPage: (gateway: Gateway, loaded?: Loaded) => AskingPage}[]} */
export const ASKING_PAGES = [
  ...VERSIONS_WITH_APPROVALS.map(([version, ai]) => ({ name: `ai ${version}`, format: "ai-sdk", openPage: aiSdkPage.bind(null, ai) })),
  { name: "ag-ui", format: "ag-ui", openPage: (gateway, loaded) => agUiPage(gateway, false, loaded) },
  { name: "CopilotKit", format: "ag-ui", openPage: (gateway, loaded) => agUiPage(gateway, true, loaded) },
];

/** @type {(gateway: Gateway, page: AskingPage, call: unknown[], question?: string) => Promise<void>} */
export async function askedAbout(gateway, page, call, question = "Go") {
  const sending = page.send(question);
  (await gateway.next()).delta({ content: "On it. " }).call(call);
  await sending;
}
