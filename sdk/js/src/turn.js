import { ignore } from "./errors.js";
import { outputOf } from "./output.js";

/** @import { TurnRun } from "./turn-run.js" */
/** @import { Event, FailureKind, SharedFile, StopReason, Usage } from "./wire.js" */

/**
 * @template [Output=unknown]
 * @typedef {object} TurnResult
 * @property {StopReason} stopReason
 * @property {string | null} error Why, if `stopReason` is "error".
 * @property {FailureKind} [kind] The cause of that error, for programs.
 * @property {Output} [output] The answer of a completed turn that had an `outputSchema`.
 * @property {string} text All the tokens, without those of subagents.
 * @property {Usage | null} usage Summed over the turn's requests, with those of subagents.
 * @property {SharedFile[]} files Those that the agent and its subagents shared.
 * @property {string} [backupThreadId] The thread that holds the replaced history, if `history.backup` made one.
 */

/**
 * One turn of a session. It runs, tools and all, whether or not its events are read.
 * @template [Output=unknown]
 */
export class Turn {
  #run;

  /** Use `session.send`. @param {TurnRun} run */
  constructor(run) {
    this.#run = run;
    this.input = run.input;
    /** Rejects only if the turn was refused, or its end could not be learned. */
    this.result = /** @type {Promise<TurnResult<Output>>} */ (run.outcome.promise);
    /** The answer that satisfies `outputSchema`. Rejects if the turn ended without one. */
    this.output = this.result.then(outputOf);
    this.output.catch(ignore);
  }

  /** The entries of the latest `plan` event, whether or not that has been read. Only an ACP agent has a plan. */
  get plan() {
    return this.#run.plan;
  }

  /** Each event is read once. Leaving the loop does not stop the turn. @returns {AsyncIterator<Event, undefined>} */
  [Symbol.asyncIterator]() {
    return { next: () => this.#run.events.next() };
  }

  /** Stops the turn. Resolves once it has ended, and never rejects. */
  abort() {
    return this.#run.abort();
  }

  /** Adds text to the turn's next request to the model. @param {string} text */
  steer(text) {
    return this.#run.steer(text);
  }
}
