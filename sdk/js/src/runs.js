import { Files } from "./files.js";
import { Gateway } from "./gateway.js";
import { isOutage, Routes, withQuery } from "./routes.js";
import { runBody } from "./run-body.js";
import { Run } from "./run.js";
import { Schedules } from "./schedules.js";

/** @import { Abortable, Page, RunFilter, RunHandlers, RunOptions, RunsOptions } from "./options.js" */
/** @import { Content, RunList } from "./wire.js" */

/** Longer than the gateway's default `server.ping_interval`, so that a quiet stream is not taken for a dead one. */
const REQUEST_TIMEOUT_MS = 30_000;

/** A user's runs, over plain HTTP. It holds no lease and no socket, so there is nothing to close. */
export class Runs {
  #routes;

  /** @param {RunsOptions} options */
  constructor(options) {
    this.#routes = new Routes(new Gateway({ ...options, requestTimeout: options.requestTimeout ?? REQUEST_TIMEOUT_MS }));
    this.files = new Files(this.#routes);
    this.schedules = new Schedules(this.#routes);
  }

  /**
   * Starts a run in the background, and resolves once the gateway has stored it.
   * @template [Output=unknown]
   * @param {Content} input
   * @param {RunOptions<Output> & Abortable & { idempotencyKey?: string, takeOver?: boolean }} [options]
   * @returns {Promise<Run<Output>>}
   */
  async start(input, { idempotencyKey = randomKey(), signal, takeOver, ...options } = {}) {
    const json = { ...runBody(input, options), background: true };
    const state = await this.#routes.call("POST", "/v1/runs", { json, headers: { "idempotency-key": idempotencyKey }, signal, when: isOutage });
    return new Run(this.#routes, state, { ...options, takeOver });
  }

  /**
   * @template [Output=unknown]
   * @param {string} runId
   * @param {RunHandlers<Output> & Abortable} [options]
   * @returns {Promise<Run<Output>>}
   */
  async get(runId, { signal, ...handlers } = {}) {
    return new Run(this.#routes, await this.#routes.call("GET", `/v1/runs/${encodeURIComponent(runId)}`, { signal }), handlers);
  }

  /** One page, newest first. @param {RunFilter & Page} [options] */
  async list({ threadId, status, profile, limit, cursor, signal } = {}) {
    /** @type {RunList} */
    const page = await this.#routes.call("GET", withQuery("/v1/runs", { threadId, status, profile, limit, cursor }), { signal });
    return { runs: page.runs.map((state) => new Run(this.#routes, state)), nextCursor: page.nextCursor ?? null };
  }

  /** Every run that matches, newest first. Pages of `limit` are read as they are needed. @param {RunFilter & Page} [options] */
  async *all({ cursor, ...options } = {}) {
    do {
      const page = await this.list({ ...options, cursor });
      yield* page.runs;
      cursor = page.nextCursor;
    } while (cursor);
  }

  /** The runs that wait for an answer. @param {Omit<RunFilter, "status"> & Page} [options] */
  inbox(options = {}) {
    return this.all({ ...options, status: "waiting" });
  }
}

/** A page on plain HTTP has no `crypto.randomUUID`. */
const randomKey = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
