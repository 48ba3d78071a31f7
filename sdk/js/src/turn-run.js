import { asJangateError, ignore, JangateError } from "./errors.js";
import { EventQueue } from "./event-queue.js";
import { jsonSchemaOf, withParsedOutput } from "./output.js";
import { Questions } from "./questions.js";
import { sharedFileOf } from "./shared-files.js";
import { deferred } from "./waiting.js";

/** @import { Lease } from "./lease.js" */
/** @import { Link } from "./link.js" */
/** @import { TurnOptions } from "./options.js" */
/** @import { SessionState } from "./session-state.js" */
/** @import { TurnResult } from "./turn.js" */
/** @import { Deferred } from "./waiting.js" */
/** @import { Content, Event, PlanEntry, SharedFile, StopReason, TurnCompleted, Usage } from "./wire.js" */

/** A turn's state, from `turn/start` to `turn/completed`. `Turn` is the public API over it. */
export class TurnRun {
  events = new EventQueue();
  questions = new Questions((error) => this.#giveUp(error));
  /** @type {Deferred<TurnResult>} */
  outcome = deferred();
  /** Settles when the turn ends, however it does. */
  ended = this.outcome.promise.then(ignore, ignore);
  isAborted = false;
  /** @type {PlanEntry[]} */
  plan = [];
  #link;
  #options;
  /** @type {Lease | undefined} */
  #lease;
  /** @type {Deferred<void>} */
  #started = deferred();
  #isStartSent = false;
  #isOver = false;
  #text = "";
  /** @type {SharedFile[]} */
  #files = [];
  /** @type {Usage | null} */
  #usage = null;

  /** @param {Link} link @param {SessionState} session @param {Content} input @param {TurnOptions} [options] */
  constructor(link, session, input, options = {}) {
    this.#link = link;
    this.#options = options;
    this.session = session;
    this.input = input;
    link.turns.add(this);
  }

  async start() {
    try {
      this.questions.attend(this.session.handlers);
      // A lease runs one turn at a time, so those that are stopping or were never reattached go first.
      const inTheWay = [...this.#link.turns].filter((turn) => turn.isAborted || !turn.questions.isAttended);
      await Promise.all(inTheWay.map((turn) => turn.abort()));
      await this.session.run((lease) => this.#startOn(lease));
    } catch (error) {
      this.fail(asJangateError(error));
    }
  }

  /** @param {Lease} lease @param {string} turnId */
  follow(lease, turnId) {
    this.#lease = lease;
    this.questions.turnId = turnId;
    lease.follow(turnId, this);
    this.#started.resolve();
    if (this.isAborted) this.#interrupt();
  }

  /** @param {string} method @param {any} params */
  receive(method, params) {
    if (method === "turn/completed") return this.#complete(params.stopReason, params);
    if (!params.event || !this.#lease) return;
    this.#tally(params.event);
    this.events.push(params.event);
    this.questions.observe(params.event, this.#lease);
  }

  abort() {
    if (this.#isOver || this.isAborted) return this.ended;
    this.isAborted = true;
    this.questions.close();
    if (this.#lease) this.#interrupt();
    else if (!this.#isStartSent) this.#complete("interrupted");
    return this.ended;
  }

  /** @param {string} input */
  async steer(input) {
    await Promise.race([this.#started.promise, this.ended]);
    if (this.#isOver || !this.#lease) throw new JangateError("the turn has ended", { kind: "closed" });
    await this.#lease.request("turn/steer", { sessionId: this.session.id, input });
  }

  /** @param {JangateError} error */
  fail(error) {
    this.outcome.reject(error);
    this.#finish(error);
  }

  /** @param {Lease} lease */
  async #startOn(lease) {
    if (this.#isOver || this.isAborted) return this.#complete("interrupted");
    const outputSchema = /** @type {Record<string, unknown> | undefined} */ (jsonSchemaOf(this.#options));
    const params = { ...this.#options, outputSchema, outputJsonSchema: undefined, sessionId: this.session.id, input: this.input };
    this.#isStartSent = true;
    try {
      await lease.request("turn/start", params, ({ turnId }) => {
        this.#link.noteTurn(turnId, { messageId: params.messageId ?? undefined, keep: params.history?.keep });
        this.follow(lease, turnId);
      });
    } catch (error) {
      if (!this.isAborted) throw error;
      this.#complete("interrupted");
    } finally {
      this.#isStartSent = false;
    }
  }

  #interrupt() {
    this.#lease?.request("turn/interrupt", { sessionId: this.session.id }).catch((error) => this.fail(error));
  }

  /** Stops the turn, since the runtime would wait for ever for an answer that cannot be sent. @param {unknown} error */
  #giveUp(error) {
    if (this.#isOver) return;
    this.#interrupt();
    this.fail(asJangateError(error));
  }

  /** @param {Event} event */
  #tally(event) {
    if (event.type === "token") this.#text += event.text;
    if (event.type === "plan") this.plan = event.entries;
    const file = sharedFileOf(event);
    if (file) this.#files.push(file);
    const own = event.type === "subagent" ? event.event : event;
    if (own.type !== "turn_usage") return;
    const total = /** @type {Record<string, number>} */ (this.#usage ??= {});
    for (const [name, count] of Object.entries(own.usage)) {
      if (typeof count === "number") total[name] = (total[name] ?? 0) + count;
    }
  }

  /** @param {StopReason} stopReason @param {Partial<TurnCompleted>} [details] */
  #complete(stopReason, { error = null, kind, output, backupThreadId } = {}) {
    const details = { ...(kind && { kind }), ...(output !== undefined && { output }), ...(backupThreadId && { backupThreadId }) };
    const result = { stopReason, error, text: this.#text, usage: this.#usage, files: this.#files, ...details };
    if (!this.#isOver) this.outcome.resolve(withParsedOutput(result, this.#options));
    this.#finish();
  }

  /** @param {JangateError} [error] */
  #finish(error) {
    this.#isOver = true;
    this.#link.turns.delete(this);
    this.questions.close();
    this.events.end(error);
  }
}
