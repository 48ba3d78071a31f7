// An ordinary useChat app. Only the URLs and the token know of jangate.
import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
} from "ai";
import { createRoot } from "react-dom/client";

/** @typedef {import("ai").UIMessage} UIMessage */

const gateway = sessionStorage.gateway ?? "http://127.0.0.1:8787";
const headers = { Authorization: `Bearer ${(sessionStorage.token ??= prompt("Your token") ?? "")}` };
const id = (sessionStorage.chat ??= crypto.randomUUID());
const api = `${gateway}/v1/ai-sdk/chat`;
const tools = { getTimeZone: { description: "The user's time zone", inputSchema: { type: "object" } } };
const transport = new DefaultChatTransport({ api, headers, body: { tools } });

/** @param {{part: UIMessage["parts"][number], decide: (answer: {id: string, approved: boolean}) => unknown}} props */
function Part({ part, decide }) {
  if (part.type === "text") return <span>{part.text}</span>;
  if (part.type === "reasoning") return <i>{part.text}</i>;
  if (!isToolUIPart(part)) return null;
  return (
    <code>
      {` ${getToolName(part)}(${JSON.stringify(part.input ?? {})}): ${part.state} `}
      {part.state === "approval-requested" &&
        [true, false].map((approved) => (
          <button key={String(approved)} onClick={() => decide({ id: part.approval.id, approved })}>
            {approved ? "Allow" : "Deny"}
          </button>
        ))}
    </code>
  );
}

/** @param {{saved: UIMessage[]}} props */
function App({ saved }) {
  const chat = useChat({
    id,
    transport,
    messages: saved,
    resume: true,
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithToolCalls(state) || lastAssistantMessageIsCompleteWithApprovalResponses(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      chat.addToolOutput({ tool: toolName, toolCallId, output: Intl.DateTimeFormat().resolvedOptions().timeZone });
    },
  });
  /** @param {FormData} form */
  const send = (form) => void chat.sendMessage({ text: String(form.get("text")) });
  return (
    <main data-status={chat.status}>
      {chat.messages.map((message) => (
        <p key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} decide={chat.addToolApprovalResponse} />
          ))}
        </p>
      ))}
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <form action={send}>
        <input name="text" aria-label="Message" required /> <button>Send</button>
      </form>
      <button onClick={() => fetch(`${api}/${id}/stop`, { method: "POST", headers })}>Stop</button>
    </main>
  );
}

const thread = await fetch(`${gateway}/v1/threads/${id}?format=ai-sdk`, { headers });
const root = createRoot(/** @type {HTMLElement} */ (document.getElementById("app")));
const { messages = [], detail } = await thread.json();
// A post replaces the saved history, so a thread that could not be read must not be shown as empty.
root.render(thread.ok || thread.status === 404 ? <App saved={messages} /> : <p role="alert">{detail}</p>);
