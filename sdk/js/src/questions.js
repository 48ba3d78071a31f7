import { answerPrompt } from "./permissions.js";
import { answerCall, idempotencyKeyOf, runCall, runInherited } from "./tools.js";

/** @import { Lease } from "./lease.js" */
/** @import { Handlers } from "./options.js" */
/** @import { Event, ToolRequest } from "./wire.js" */

/** @typedef {Extract<Event, { type: "tool_request" | "permission_request" }>} Question */
/** @typedef {{ question: Question, lease: Lease, runId?: string | null, withdrawal: AbortController }} OpenQuestion */

/** A turn's open tool calls and permission prompts. They are held until there are handlers to answer them. */
export class Questions {
  /** Set once the runtime has accepted the turn. */
  turnId = "";
  /** @type {Map<string, OpenQuestion>} */
  #open = new Map();
  /** @type {Handlers | undefined} */
  #handlers;
  /** @type {Set<string>} */
  #inherited = new Set();
  #isClosed = false;
  #onStuck;

  /** @param {(error: unknown) => void} onStuck Called when an answer cannot be delivered. */
  constructor(onStuck) {
    this.#onStuck = onStuck;
  }

  get isAttended() {
    return this.#handlers !== undefined;
  }

  /** Takes what was pending at a reload. The old page may have begun those calls, so not all are run. @param {string[]} ids */
  inherit(ids) {
    this.#inherited = new Set(ids);
  }

  /** @param {Handlers} handlers */
  attend(handlers) {
    this.#handlers = handlers;
    for (const [id, open] of [...this.#open]) this.#answer(id, open, handlers);
  }

  /** @param {Event} event @param {Lease} lease @param {string} [runId] The subagent that it came from. */
  observe(event, lease, runId) {
    if (this.#isClosed) return;
    if (event.type === "subagent") {
      this.observe(event.event, lease, event.run_id);
    } else if (event.type === "tool_request" || event.type === "permission_request") {
      const id = event.request_id ?? "";
      // A replayed call or prompt that is not pending was answered before the reload.
      if (lease.isReplaying && !this.#inherited.has(id)) return;
      const open = { question: event, lease, runId, withdrawal: new AbortController() };
      this.#open.set(id, open);
      if (this.#handlers) this.#answer(id, open, this.#handlers);
    } else if (event.type === "tool_request_cancelled") {
      this.#withdraw(event.request_id);
    } else if (event.type === "subagent_end") {
      // No event withdraws a prompt, so a subagent's end withdraws those that it asked.
      for (const [id, open] of this.#open) if (open.runId === event.run_id) this.#withdraw(id);
    }
  }

  /** @param {string} id */
  #withdraw(id) {
    this.#open.get(id)?.withdrawal.abort();
    this.#open.delete(id);
  }

  close() {
    this.#isClosed = true;
    for (const id of [...this.#open.keys()]) this.#withdraw(id);
  }

  /** @param {string} id @param {OpenQuestion} open @param {Handlers} handlers */
  async #answer(id, { question, lease, withdrawal: { signal } }, handlers) {
    if (signal.aborted) return;
    const refusal =
      question.type === "tool_request"
        ? await answerCall(id, await this.#run(question, handlers, signal), signal, (it) => lease.request("tool/respond", it))
        : await answerPrompt(handlers, question, signal, (it) => lease.request("permission/respond", it));
    this.#open.delete(id);
    if (refusal && !signal.aborted) this.#onStuck(refusal);
  }

  /** @param {ToolRequest} call @param {Handlers} handlers @param {AbortSignal} signal */
  #run(call, { tools = {} }, signal) {
    const context = { signal, idempotencyKey: idempotencyKeyOf(call, this.turnId) };
    return (this.#inherited.has(call.request_id) ? runInherited : runCall)(tools, call, context);
  }
}
