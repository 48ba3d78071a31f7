// The AI SDK's own Chat, which is what useChat wraps.
import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as approvalsAreIn,
  lastAssistantMessageIsCompleteWithToolCalls as resultsAreIn,
} from "ai";

export const BUILTINS = "profiles.default.builtins = true";

/** A page's chat. Its tools answer with where it is, and `ran` lists their calls. */
export function openChat(gateway, { body, ...options } = {}) {
  const transport = new DefaultChatTransport({ api: `${gateway.url}/v1/ai-sdk/chat`, headers: gateway.headers, body });
  const chat = new Chat({
    id: "chat-1",
    transport,
    sendAutomaticallyWhen: (state) => resultsAreIn(state) || approvalsAreIn(state),
    onToolCall({ toolCall: { toolName: tool, toolCallId } }) {
      chat.ran.push(tool);
      chat.addToolOutput({ tool, toolCallId, output: { city: "Oslo" } });
    },
    ...options,
  });
  return Object.assign(chat, { ran: [] });
}

export const lastParts = (chat) => chat.lastMessage?.parts ?? [];
export const textOf = (chat) => lastParts(chat).flatMap((part) => (part.type === "text" ? [part.text] : [])).join("");
export const toolStates = (chat) => lastParts(chat).flatMap((part) => (part.toolCallId ? [`${part.type} ${part.state}`] : []));

export function until(chat, holds) {
  return new Promise((resolve, reject) => {
    const check = () => {
      if (holds()) resolve();
      else if (chat.error) reject(chat.error);
    };
    chat["~registerMessagesCallback"](check);
    chat["~registerStatusCallback"](check);
    chat["~registerErrorCallback"](check);
    check();
  });
}

export const finished = (chat, text) => until(chat, () => chat.status === "ready" && textOf(chat).endsWith(text));

export async function decide(chat, approved) {
  const asked = () => lastParts(chat).find((part) => part.state === "approval-requested");
  await until(chat, () => chat.status === "ready" && asked());
  const { approval } = asked();
  await chat.addToolApprovalResponse({ id: approval.id, approved });
  return approval;
}

export async function exchange(gateway, sending, answer) {
  const request = (await gateway.next()).say(answer);
  await sending;
  return request;
}
