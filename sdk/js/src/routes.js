import { toJson } from "./frames.js";
import { fetchEvents, fetchJson } from "./http.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Gateway } from "./gateway.js" */
/** @import { HttpRequest } from "./http.js" */

/**
 * @typedef {object} CallOptions
 * @property {object} [json]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {number} [hold] For how many milliseconds the gateway may keep its reply back on purpose.
 * @property {(error: JangateError) => boolean} [when] Narrows the failures after which the request is sent again.
 */

/** The gateway's HTTP routes, each tried again and again through an outage. */
export class Routes {
  #gateway;
  #wasReached = false;

  /** @param {Gateway} gateway */
  constructor(gateway) {
    this.#gateway = gateway;
    this.base = gateway.base;
  }

  /** A signal that also aborts when the client closes. @param {AbortSignal} [signal] */
  untilClosed(signal) {
    return AbortSignal.any(signal ? [this.#gateway.signal, signal] : [this.#gateway.signal]);
  }

  /** @param {string} method @param {string} path @param {CallOptions} [options] @returns {Promise<any>} */
  call(method, path, options = {}) {
    return this.persist(fetchJson, method, path, options);
  }

  /** @param {string} path @param {CallOptions} options */
  events(path, options) {
    return this.persist(fetchEvents, "GET", path, options);
  }

  /**
   * @template T
   * @param {(request: HttpRequest) => Promise<T>} send Makes one try.
   * @param {string} method
   * @param {string} path
   * @param {CallOptions} options
   */
  async persist(send, method, path, { json, headers, signal, hold = 0, when }) {
    const gateway = this.#gateway;
    const request = { base: gateway.base, method, path, headers, body: json && toJson(json), timeout: gateway.requestTimeout + hold, signal };
    const timeout = (this.#wasReached ? gateway.reconnectTimeout : gateway.connectTimeout) + hold;
    const reply = await gateway.persist(async () => send({ ...request, token: await gateway.token(signal) }), { timeout, signal, when });
    this.#wasReached = true;
    return reply;
  }
}

/** The gateway itself refused the request, or it was never sent. A proxy's error page has no kind. @param {JangateError} error */
export const neverRan = ({ code, kind }) => kind === "token_unavailable" || (code !== null && kind !== null);

/** A limit or a busy thread can last for long, so the app decides about those. @param {JangateError} error */
export const isOutage = ({ code }) => code !== 409 && code !== 429;

/** @param {string} path @param {Record<string, string | number | null | undefined>} query */
export function withQuery(path, query) {
  const given = Object.entries(query).flatMap(([key, value]) => (value === undefined || value === null ? [] : [[key, String(value)]]));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}
