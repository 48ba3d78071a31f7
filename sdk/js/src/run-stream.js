import { JangateError } from "./errors.js";
import { decode } from "./frames.js";
import { RunText } from "./run-text.js";
import { sharedFileOf } from "./shared-files.js";
import { backoff, pause } from "./waiting.js";

/** @import { Routes } from "./routes.js" */
/** @import { RunQuestions } from "./run-questions.js" */
/** @import { PlanEntry, RunRecord, SharedFile } from "./wire.js" */

/** A connection that lasts this long was sound, even if the run was quiet. */
const STEADY_AFTER_MS = 5000;

/** A place in a run's journal. Each record is read once, and a later loop goes on where the last one stopped. */
export class RunStream {
  /** The files shared in the records read so far, also by subagents. @type {SharedFile[]} */
  files = [];
  /** The entries of the last `plan` among the records read so far. @type {PlanEntry[]} */
  plan = [];
  #routes;
  #path;
  #questions;
  #signal;
  #text = new RunText();
  #lastId = "";
  #hasEnded = false;
  /** Aborts the loop that is reading. @type {AbortController | undefined} */
  #loop;

  /** Use `run.follow`. @param {Routes} routes @param {string} path @param {RunQuestions} [questions] @param {AbortSignal} [signal] */
  constructor(routes, path, questions, signal) {
    this.#routes = routes;
    this.#path = path;
    this.#questions = questions;
    this.#signal = signal;
  }

  /** The tokens read so far, without those of subagents and those that a `step_restarted` has voided. */
  get text() {
    return this.#text.value;
  }

  /** @returns {AsyncGenerator<RunRecord, void>} */
  async *[Symbol.asyncIterator]() {
    this.#loop?.abort(new JangateError("another loop has begun to read this stream", { kind: "superseded" }));
    const loop = (this.#loop = new AbortController());
    const signal = this.#signal ? AbortSignal.any([loop.signal, this.#signal]) : loop.signal;
    signal.throwIfAborted();
    const leave = this.#questions?.attend((error) => loop.abort(error));
    if (leave) signal.addEventListener("abort", leave);
    try {
      for (let failures = 0; !this.#hasEnded; ) {
        const [startId, startedAt] = [this.#lastId, Date.now()];
        yield* this.#readConnection(signal);
        if (this.#lastId !== startId || Date.now() - startedAt >= STEADY_AFTER_MS) failures = 0;
        if (!this.#hasEnded) await pause(backoff(failures++), signal);
      }
    } finally {
      loop.abort();
    }
  }

  /** Returns when the run ends or the connection does. @param {AbortSignal} signal @returns {AsyncGenerator<RunRecord, void>} */
  async *#readConnection(signal) {
    const events = await this.#routes.events(this.#path, { headers: this.#lastId ? { "last-event-id": this.#lastId } : {}, signal });
    if (!events) this.#hasEnded = true;
    try {
      for await (const { name, id, data } of events ?? []) {
        signal.throwIfAborted();
        // The token has ended, or the gateway is stopping. The next request learns whether that is final.
        if (name === "error") return;
        yield this.#take(id, data);
        if (this.#hasEnded) return;
      }
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof JangateError && error.retryable)) throw error;
    }
  }

  /** @param {string} id @param {string} data @returns {RunRecord} */
  #take(id, data) {
    const record = decode(data);
    if (typeof record?.type !== "string") throw new JangateError("an event is not a run's record", { kind: "protocol_error" });
    this.#lastId = id;
    this.#hasEnded = record.type === "result";
    this.#text.add(record);
    if (record.type === "plan") this.plan = record.entries;
    const file = sharedFileOf(record);
    if (file) this.files.push(file);
    this.#questions?.observe(record);
    return record;
  }
}
