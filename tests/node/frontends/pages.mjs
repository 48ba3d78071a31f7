// A page on each protocol's own client, behind one interface, for tests that hold of both.
import { randomUUID } from "node:crypto";
import { HttpAgent } from "@ag-ui/client";
import { validateUIMessages } from "ai";
import { lastParts, openChat, textOf, until } from "./ai-sdk-chat.mjs";

/**
 * Each action resolves once the page is at rest, to the error that it shows, if any.
 * @typedef {object} Page
 * @property {(text: string, image?: string) => Promise<string | undefined>} send
 * @property {() => Promise<string | undefined>} regenerate
 * @property {(text: string) => unknown} addResult For the last call, without posting it.
 * @property {() => Promise<string | undefined>} goOn Posts what the page holds.
 * @property {(text: string) => Promise<void>} shows Resolves once that is the text of the answer.
 * @property {() => any[]} messages
 * @property {string[]} notices
 * @property {() => string | undefined} backup The thread that its last answer named as a backup.
 *
 * @typedef {{url: string, headers: Record<string, string>, get: (route: string) => Promise<any>}} Gateway
 */

/** @type {(gateway: Gateway, messages?: any[]) => Page} */
function aiSdkPage(gateway, messages = []) {
  /** @type {string[]} */
  const notices = [];
  const chat = openChat(gateway, { messages, onToolCall() {}, sendAutomaticallyWhen: undefined, onData: ({ type, data }) => type === "data-notice" && notices.push(data.text) });
  /** @param {Promise<void>} acting */
  const error = (acting) => acting.then(() => chat.error?.message);
  /** @param {string} url */
  const file = (url) => ({ type: "file", mediaType: url.slice(5, url.indexOf(";")), url });
  return {
    send: (text, image) => error(chat.sendMessage({ text, files: image ? [file(image)] : [] })),
    regenerate: () => error(chat.regenerate()),
    addResult: (output) => chat.addToolOutput({ toolCallId: lastParts(chat).findLast((part) => part.toolCallId).toolCallId, output }),
    goOn: () => error(chat.sendMessage()),
    shows: (text) => until(chat, () => textOf(chat) === text),
    messages: () => structuredClone(chat.messages),
    notices,
    backup: () => chat.lastMessage.metadata?.backupThreadId,
  };
}

/** @type {(gateway: Gateway, messages?: any[]) => Page} */
function agUiPage({ url, headers }, initialMessages = []) {
  const agent = new HttpAgent({ url: `${url}/v1/ag-ui`, headers, threadId: "chat-1", initialMessages });
  /** @type {string[]} */
  const notices = [];
  /** @type {any} */
  let last;
  let onChange = () => {};
  agent.subscribe({ onMessagesChanged: () => onChange() });
  const run = async () => {
    const running = agent.runAgent({}, { onEvent: ({ event }) => void (last = event), onCustomEvent: ({ event }) => void notices.push(event.value.text) });
    return running.then(() => last.message, (error) => error.message);
  };
  return {
    send(text, image) {
      const [, mimeType, value] = image?.split(/data:|;base64,/) ?? [];
      const content = image ? [{ type: "image", source: { type: "data", mimeType, value } }, { type: "text", text }] : text;
      agent.addMessage({ id: randomUUID(), role: "user", content });
      return run();
    },
    regenerate() {
      agent.setMessages(agent.messages.slice(0, agent.messages.findLastIndex(({ role }) => role === "user") + 1));
      return run();
    },
    addResult: (content) => agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: agent.messages.at(-1).toolCalls.at(-1).id, content }),
    goOn: run,
    shows: (text) => new Promise((resolve) => {
      const check = () => void (agent.messages.at(-1).content === text && resolve());
      onChange = check;
      check();
    }),
    messages: () => structuredClone(agent.messages),
    notices,
    backup: () => last.metadata?.backupThreadId,
  };
}

export const PAGES = Object.entries({ "ai-sdk": aiSdkPage, "ag-ui": agUiPage });

/**
 * The chat's messages as a page would load them.
 * @param {Gateway} gateway
 * @param {string} format
 * @returns {Promise<any[]>}
 */
export async function exported(gateway, format) {
  const { messages } = await gateway.get(`/v1/threads/chat-1?format=${format}`);
  if (format === "ai-sdk") await validateUIMessages({ messages });
  return messages;
}

/** @type {(gateway: Gateway, id?: string) => Promise<unknown[]>} */
export const contents = async (gateway, id = "chat-1") => (await gateway.get(`/v1/threads/${id}`)).messages.map((it) => it.content);

/** @type {(gateway: Gateway) => Promise<number>} */
export const threadCount = async (gateway) => (await gateway.get("/v1/threads")).threads.length;
