// Each major version of the AI SDK that is tested.
import * as ai7 from "ai";
import * as ai5 from "ai-5";
import * as ai6 from "ai-6";

export const VERSIONS = Object.entries({ 5: ai5, 6: ai6, 7: ai7 });
export const VERSIONS_WITH_APPROVALS = VERSIONS.slice(1);

/**
 * A version's own chat, on a state with no framework. It has the callbacks that `until` needs.
 * @type {(ai: typeof ai7, gateway: import("./pages.mjs").Gateway, messages?: any[], options?: object) => any}
 */
export function openChat(ai, { url, headers }, messages = [], options = {}) {
  /** @type {Set<() => void>} */
  const listeners = new Set();
  const plain = {
    status: "ready",
    messages,
    snapshot: (value) => structuredClone(value),
    pushMessage: (message) => (state.messages = [...state.messages, message]),
    popMessage: () => (state.messages = state.messages.slice(0, -1)),
    replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
  };
  const notify = () => listeners.forEach((listener) => listener());
  const state = new Proxy(plain, { set: (target, key, value) => (queueMicrotask(notify), Reflect.set(target, key, value)) });
  const chat = new ai.AbstractChat({
    id: "chat-1",
    state,
    transport: new ai.DefaultChatTransport({ api: `${url}/v1/ai-sdk/chat`, headers, body: { tools: { locate: {} } } }),
    sendAutomaticallyWhen: (it) => ai.lastAssistantMessageIsCompleteWithToolCalls(it) || Boolean(ai.lastAssistantMessageIsCompleteWithApprovalResponses?.(it)),
    onToolCall: ({ toolCall: { toolName: tool, toolCallId } }) => void chat.addToolOutput({ tool, toolCallId, output: "Oslo" }),
    ...options,
  });
  for (const what of ["Messages", "Status", "Error"]) chat[`~register${what}Callback`] = (listener) => listeners.add(listener);
  return chat;
}
