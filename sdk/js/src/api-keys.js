import { Gateway } from "./gateway.js";
import { isOutage, neverRan, Routes } from "./routes.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Abortable, RunsOptions } from "./options.js" */
/** @import { ApiKey, NewApiKey } from "./wire.js" */

const PATH = "/v1/me/keys";

/** A user's API keys, over plain HTTP. It holds no lease and no socket, so there is nothing to close. */
export class ApiKeys {
  #routes;

  /** @param {RunsOptions} options */
  constructor(options) {
    this.#routes = new Routes(new Gateway(options));
  }

  /**
   * The result's `key` is not shown again. It is not sent again after a lost reply, since that could make two.
   * @param {string} name
   * @param {Abortable & { scopes?: string[], expiresAt?: number }} [options] `expiresAt` is in seconds since the Unix epoch.
   * @returns {Promise<NewApiKey>}
   */
  create(name, { scopes, expiresAt, signal } = {}) {
    const when = (/** @type {JangateError} */ error) => neverRan(error) && isOutage(error);
    return this.#routes.call("POST", PATH, { json: { name, scopes, expiresAt }, signal, when });
  }

  /** Newest first. @param {Abortable} [options] @returns {Promise<ApiKey[]>} */
  async list({ signal } = {}) {
    return (await this.#routes.call("GET", PATH, { signal })).keys;
  }

  /** @param {string} keyId @param {Abortable} [options] */
  async revoke(keyId, { signal } = {}) {
    await this.#routes.call("DELETE", `${PATH}/${encodeURIComponent(keyId)}`, { signal });
  }
}
