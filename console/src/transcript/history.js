// Draws saved messages, by telling them as the events that they once were.

import { element } from "../dom.js";
import { Answer } from "./answer.js";
import { imagesOf, textOf, userMessage } from "./content.js";

/** @import { Message } from "../../../sdk/js/src/index.js" */
/** @import { Run } from "./run.js" */

/** @param {string} text */
function parseArguments(text) {
  try {
    return JSON.parse(text);
  } catch {
    return { arguments: text };
  }
}

/**
 * The runtime's own notes, such as a subagent's report, are saved as the user's messages.
 * @param {Message} message
 */
function noteIn(message) {
  const text = message.role === "user" ? textOf(message.content) : "";
  return text.startsWith("<SYSTEM>") && text.endsWith("</SYSTEM>") ? text.slice("<SYSTEM>".length, -"</SYSTEM>".length) : null;
}

/**
 * @param {Run} run
 * @param {Message} message
 */
function retell(run, message) {
  const text = textOf(message.content);
  if (message.role === "assistant") {
    run.show({ type: "step", index: 0, max: 0 });
    const reasoning = "reasoning_content" in message && message.reasoning_content;
    if (typeof reasoning === "string") run.show({ type: "reasoning", text: reasoning });
    if (text) run.show({ type: "token", text });
    for (const { id, function: call } of message.tool_calls ?? []) {
      run.show({ type: "tool_call", id, name: call.name, args: parseArguments(call.arguments) });
    }
  } else if (message.role === "tool") {
    run.show({ type: "tool_result", id: message.tool_call_id, content: text, is_error: text.startsWith("ERROR: ") });
    run.addImages(message.tool_call_id, imagesOf(message.content));
  } else if (message.role === "user") {
    const note = element("p", { class: "remark" }, noteIn(message) ?? "");
    run.element.append(element("details", { class: "reasoning" }, element("summary", {}, "Note to the agent"), note));
  }
}

/** @param {Message[]} messages */
export function historyView(messages) {
  const view = new DocumentFragment();
  /** @type {Answer | null} */
  let answer = null;
  for (const message of messages) {
    if (message.role === "user" && noteIn(message) === null) {
      answer?.end();
      answer = null;
      view.append(userMessage(message.content));
    } else {
      answer ??= new Answer();
      if (!answer.element.parentNode) view.append(answer.element);
      retell(answer.run, message);
    }
  }
  answer?.end();
  return view;
}
