import { hasKind, InvalidOutputError, JangateError, RunCancelledError, RunFailedError } from "./errors.js";
import { parseOutput } from "./output.js";
import { neverRan, withQuery } from "./routes.js";
import { RunQuestions } from "./run-questions.js";
import { RunStream } from "./run-stream.js";
import { backoff, pause } from "./waiting.js";

/** @import { Abortable, RunAnswer, RunHandlers } from "./options.js" */
/** @import { Question } from "./questions.js" */
/** @import { CallOptions, Routes } from "./routes.js" */
/** @import { Run as RunState, Usage } from "./wire.js" */

/**
 * @typedef {object} RunResult
 * @property {string} text The answer: what the model wrote in its last step.
 * @property {Usage} usage With that of subagents.
 * @property {number | null} cost The dollars charged for it. Null if its model has no price.
 */

/** Proxies cut a request that is silent for much longer. */
const LONGEST_POLL_MS = 25_000;
/** How long the gateway waits for a cancelled run to end. */
const CANCEL_WAIT_MS = 15_000;

/** @param {RunState} state */
const isWorking = ({ status }) => status === "queued" || status === "running";
/** @param {RunState} state */
const hasEnded = (state) => !isWorking(state) && state.status !== "waiting";

/**
 * A run in the gateway. It goes on whatever becomes of this object, and only `cancel` stops it.
 * @template [Output=unknown]
 */
export class Run {
  #routes;
  #path;
  #handlers;
  #questions;

  /** Use `runs.start` or `runs.get`. @param {Routes} routes @param {RunState} state @param {RunHandlers} [handlers] */
  constructor(routes, state, handlers = {}) {
    this.id = state.runId;
    /** The run as the gateway last gave it. */
    this.state = state;
    this.#routes = routes;
    this.#path = `/v1/runs/${encodeURIComponent(this.id)}`;
    this.#handlers = handlers;
    this.#questions = handlers.tools || handlers.onPermission ? new RunQuestions(this, handlers) : undefined;
  }

  /** The prompts and calls that were open in `state`. */
  get pending() {
    return /** @type {Question[]} */ (this.state.pending);
  }

  /** @param {Abortable} [options] */
  refresh({ signal } = {}) {
    return this.#call("GET", this.#path, { signal });
  }

  /**
   * Waits until the run has ended or needs an answer.
   * @param {Abortable & { timeout?: number }} [options] After `timeout` milliseconds it gives the run as it is.
   */
  async wait({ timeout = Infinity, signal } = {}) {
    const deadline = Date.now() + timeout;
    for (let earlyReplies = 0; ; ) {
      const askedAt = Date.now();
      const hold = Math.ceil(Math.max(Math.min(deadline - askedAt, LONGEST_POLL_MS), 1));
      const state = await this.#call("GET", withQuery(this.#path, { wait: `${hold}ms` }), { hold, signal });
      if (!isWorking(state) || Date.now() >= deadline) return state;
      // A gateway that is stopping replies at once.
      if (Date.now() - askedAt < hold / 2) await pause(Math.min(backoff(earlyReplies++), deadline - Date.now()), signal);
    }
  }

  /** The run's records from its start. Its handlers serve it while a loop reads them. @param {Abortable} [options] */
  follow({ signal } = {}) {
    return new RunStream(this.#routes, `${this.#path}/events`, this.#questions, signal);
  }

  /**
   * Serves the run until it ends. Rejects with a `RunFailedError` or a `RunCancelledError` unless it completed.
   * @param {Abortable} [options]
   * @returns {Promise<RunResult>}
   */
  async result({ signal } = {}) {
    if (!hasEnded(this.state)) await this.wait({ signal });
    if (!hasEnded(this.state)) {
      // `wait` returns at once while a run waits, so from here on the journal says when it ends.
      await this.#readToEnd(signal);
      await this.refresh({ signal });
    }
    const { status, result, usage, cost = null } = this.state;
    if (status === "completed") return { text: result ?? "", usage, cost };
    throw status === "cancelled" ? new RunCancelledError(this.state) : new RunFailedError(this.state);
  }

  /** Like `result`, but gives the answer that satisfies `outputSchema`. @param {Abortable} [options] @returns {Promise<Output>} */
  async output(options) {
    const { text } = await this.result(options).catch((error) => {
      throw hasKind(error, "invalid_output") ? new InvalidOutputError(error.message, this.state.result ?? "") : error;
    });
    const output = this.state.output ?? null;
    if (output === null && !this.#handlers.outputSchema) throw new JangateError("the run had no outputSchema", { kind: "no_output" });
    const { value, error } = await parseOutput(output, this.#handlers);
    if (error) throw new InvalidOutputError(error, text);
    return /** @type {Output} */ (value);
  }

  /** Serves the run until it ends, however it does, and gives the files that it shared. @param {Abortable} [options] */
  async files({ signal } = {}) {
    return (await this.#readToEnd(signal)).files;
  }

  /** Answers one of `pending`. @param {string} requestId @param {RunAnswer} answer @param {Abortable} [options] */
  answer(requestId, answer, { signal } = {}) {
    const given = typeof answer === "boolean" ? (answer ? "allow_once" : "deny") : answer;
    const json = { ...(typeof given === "string" ? { decision: given } : given), requestId };
    return this.#call("POST", `${this.#path}/answers`, { json, signal });
  }

  /**
   * Adds text to the run's next request to the model. It is not sent again after a lost reply, since it would count twice.
   * @param {string} input
   * @param {Abortable} [options]
   */
  steer(input, { signal } = {}) {
    return this.#call("POST", `${this.#path}/steer`, { json: { input }, signal, when: neverRan });
  }

  /** Stops the run, unless it has ended. @param {Abortable} [options] */
  cancel({ signal } = {}) {
    return this.#call("POST", `${this.#path}/cancel`, { hold: CANCEL_WAIT_MS, signal });
  }

  /** @param {AbortSignal} [signal] */
  async #readToEnd(signal) {
    const stream = this.follow({ signal });
    const records = stream[Symbol.asyncIterator]();
    while (!(await records.next()).done);
    return stream;
  }

  /** @param {string} method @param {string} path @param {CallOptions} options @returns {Promise<RunState>} */
  async #call(method, path, options) {
    const state = await this.#routes.call(method, path, options);
    // Replies can overtake each other.
    if (!hasEnded(this.state) && (hasEnded(state) || state.updatedAt >= this.state.updatedAt)) this.state = state;
    if (hasEnded(state)) this.#questions?.end();
    return state;
  }
}
