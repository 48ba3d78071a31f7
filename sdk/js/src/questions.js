import { hasKind } from "./errors.js";
import { answerCall, isOwnTool } from "./tools.js";

/** @import { Lease } from "./lease.js" */
/** @import { Handlers } from "./options.js" */
/** @import { Decision, Event, PermissionRequest } from "./wire.js" */

/** @typedef {Extract<Event, { type: "tool_request" | "permission_request" }>} Question */
/** @typedef {{ question: Question, lease: Lease, runId?: string | null, withdrawal: AbortController }} OpenQuestion */

/** A turn's open tool calls and permission prompts. They are held until there are handlers to answer them. */
export class Questions {
  /** @type {Map<string, OpenQuestion>} */
  #open = new Map();
  /** @type {Handlers | undefined} */
  #handlers;
  #isClosed = false;
  #onStuck;

  /** @param {(error: unknown) => void} onStuck Called when an answer cannot be delivered. */
  constructor(onStuck) {
    this.#onStuck = onStuck;
  }

  get ids() {
    return [...this.#open.keys()];
  }

  get isAttended() {
    return this.#handlers !== undefined;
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
      const open = { question: event, lease, runId, withdrawal: new AbortController() };
      this.#open.set(id, open);
      if (this.#handlers) this.#answer(id, open, this.#handlers);
    } else if (event.type === "tool_request_cancelled") {
      this.withdraw(event.request_id);
    } else if (event.type === "subagent_end") {
      // Prompts have no cancellation of their own.
      for (const [id, open] of this.#open) if (open.runId === event.run_id) this.withdraw(id);
    }
  }

  /** @param {string} id */
  withdraw(id) {
    this.#open.get(id)?.withdrawal.abort();
    this.#open.delete(id);
  }

  close() {
    this.#isClosed = true;
    for (const id of this.ids) this.withdraw(id);
  }

  /** @param {string} id @param {OpenQuestion} open @param {Handlers} handlers */
  async #answer(id, { question, lease, withdrawal: { signal } }, handlers) {
    if (signal.aborted) return;
    let failure;
    if (question.type === "tool_request") {
      failure = await answerCall(handlers.tools ?? {}, question, { signal }, (it) => lease.request("tool/respond", it));
    } else {
      const decision = await decide(handlers, question, signal);
      if (signal.aborted) return;
      await lease.request("permission/respond", { requestId: id, decision }).catch((error) => (failure = error));
    }
    this.#open.delete(id);
    if (failure && !signal.aborted && !hasKind(failure, "not_pending")) this.#onStuck(failure);
  }
}

/**
 * Anything but a clear yes is a no.
 * @param {Handlers} handlers
 * @param {PermissionRequest} request
 * @param {AbortSignal} signal
 * @returns {Promise<Decision>}
 */
async function decide({ tools = {}, onPermission }, request, signal) {
  try {
    const choice = onPermission ? await onPermission(request, { signal }) : isOwnTool(tools, request.tool_name);
    if (choice === true) return "allow_once";
    return choice === "allow_once" || choice === "allow_always" ? choice : "deny";
  } catch (error) {
    if (!signal.aborted) console.error("jangate: onPermission failed, so the call is denied:", error);
    return "deny";
  }
}
