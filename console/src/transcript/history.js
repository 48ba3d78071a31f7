// Draws saved messages by turning them back into a turn's events.

import { element } from "../dom.js";
import { isQuestion, startsTurn } from "../retry.js";
import { imagesOf, textOf } from "./content.js";
import { Exchange } from "./exchange.js";
import { recordedCalls } from "./recorded-calls.js";
import { parseArguments } from "./tool-parts.js";

/** @import { ThreadMessage } from "../../../sdk/js/src/index.js" */
/** @import { Answer } from "./answer.js" */

/**
 * @param {Answer} answer
 * @param {ThreadMessage} message
 */
function retell(answer, message) {
  const { run } = answer;
  const text = textOf(message.content);
  if (message.role === "assistant") {
    run.show({ type: "step", index: 0, max: 0 });
    if (message.reasoning_content) run.show({ type: "reasoning", text: message.reasoning_content });
    if (text) run.show({ type: "token", text });
    for (const { id, function: call } of message.tool_calls ?? []) {
      run.show({ type: "tool_call", id, name: call.name, args: parseArguments(call.arguments) });
    }
  } else if (message.role === "tool") {
    run.finishCall(message.tool_call_id ?? "", { content: text, status: message.status ?? "ok", images: imagesOf(message.content ?? "") });
  } else if (message.origin === "steer") {
    answer.addSteering(message.content ?? "");
  } else if (message.origin === "note") {
    const note = element("p", { class: "remark" }, text);
    run.element.append(element("details", { class: "reasoning" }, element("summary", {}, "Note to the agent"), note));
    if (message.earlier_calls?.length) run.element.append(recordedCalls(message.earlier_calls, "behind this note"));
  }
  for (const file of message.files ?? []) run.show({ type: "file", ...file });
}

/** @param {ThreadMessage[]} messages */
export function exchangesOf(messages) {
  /** @type {Exchange[]} */
  const exchanges = [];
  for (const [index, message] of messages.entries()) {
    const input = isQuestion(message) ? (message.content ?? "") : null;
    if (startsTurn(message, index, messages)) exchanges.push(new Exchange(message.id ?? undefined, input));
    const { answer } = exchanges[exchanges.length - 1];
    if (input !== null) answer.showEarlierCalls(message.earlier_calls ?? []);
    retell(answer, message);
    if (message.stop_reason) answer.showEnd(message.stop_reason, message.error);
  }
  for (const { answer } of exchanges) answer.end();
  return exchanges;
}
