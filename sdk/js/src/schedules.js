import { isOutage, neverRan, withQuery } from "./routes.js";
import { runBody } from "./run-body.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Abortable, Page, RunOptions } from "./options.js" */
/** @import { Routes } from "./routes.js" */
/** @import { Content, Schedule, ScheduleList } from "./wire.js" */

/** @param {string} scheduleId */
const pathOf = (scheduleId) => `/v1/schedules/${encodeURIComponent(scheduleId)}`;

/** The user's schedules, each of which starts a run at the times of a cron line. */
export class Schedules {
  #routes;

  /** Use `runs.schedules`. @param {Routes} routes */
  constructor(routes) {
    this.#routes = routes;
  }

  /**
   * It is not sent again after a lost reply, since that could make two.
   * @param {string} cron
   * @param {Content} input
   * @param {Omit<RunOptions, "onPermission" | "ephemeral"> & Abortable & { timeZone?: string }} [options]
   * @returns {Promise<Schedule>}
   */
  async create(cron, input, { timeZone, signal, ...options } = {}) {
    const when = (/** @type {JangateError} */ error) => neverRan(error) && isOutage(error);
    return this.#routes.call("POST", "/v1/schedules", { json: { cron, timeZone, run: runBody(input, options) }, signal, when });
  }

  /** @param {string} scheduleId @param {Abortable} [options] @returns {Promise<Schedule>} */
  get(scheduleId, { signal } = {}) {
    return this.#routes.call("GET", pathOf(scheduleId), { signal });
  }

  /** One page, newest first. @param {Page} [options] @returns {Promise<ScheduleList>} */
  list({ limit, cursor, signal } = {}) {
    return this.#routes.call("GET", withQuery("/v1/schedules", { limit, cursor }), { signal });
  }

  /** @param {string} scheduleId @param {Abortable} [options] @returns {Promise<Schedule>} */
  pause(scheduleId, { signal } = {}) {
    return this.#routes.call("PATCH", pathOf(scheduleId), { json: { paused: true }, signal });
  }

  /** @param {string} scheduleId @param {Abortable} [options] @returns {Promise<Schedule>} */
  resume(scheduleId, { signal } = {}) {
    return this.#routes.call("PATCH", pathOf(scheduleId), { json: { paused: false }, signal });
  }

  /** @param {string} scheduleId @param {Abortable} [options] */
  async delete(scheduleId, { signal } = {}) {
    await this.#routes.call("DELETE", pathOf(scheduleId), { signal });
  }
}
