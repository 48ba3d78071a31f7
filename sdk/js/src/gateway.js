import { connectionLost, hasKind, JangateError, messageOf, notify } from "./errors.js";
import { fetchJson } from "./http.js";
import { Socket } from "./socket.js";
import { retry, within } from "./waiting.js";

/** @import { GatewayOptions, Status } from "./options.js" */

const STEP_TIMEOUT_MS = 15_000;

/** A gateway as one client or tool host sees it: its address, the token, and the status. */
export class Gateway {
  #token;
  #onStatus;
  #life = new AbortController();
  /** @type {Status | undefined} */
  #status;

  /** @param {GatewayOptions} options */
  constructor(options) {
    const { origin, pathname, protocol } = new URL(options.url);
    if (!/^(http|ws)s?:$/.test(protocol)) throw new TypeError("url must start with http:// or https://");
    if (!options.token) throw new TypeError("token must be a string or a function");
    this.WebSocket = options.WebSocket ?? globalThis.WebSocket;
    this.base = origin.replace(/^ws/, "http") + pathname.replace(/\/+$/, "");
    this.connectTimeout = options.connectTimeout ?? 10_000;
    this.reconnectTimeout = options.reconnectTimeout ?? 120_000;
    this.requestTimeout = options.requestTimeout ?? 120_000;
    this.pingInterval = options.pingInterval ?? 20_000;
    this.onFrame = options.onFrame;
    this.onNotice = options.onNotice;
    this.#onStatus = options.onStatus;
    this.#token = options.token;
    /** Aborts, with the reason, once the connection is over for good. */
    this.signal = this.#life.signal;
  }

  /** @param {Status} status @param {JangateError} [error] */
  report(status, error) {
    const isNews = this.#status ? status !== this.#status && this.#status !== "closed" : status === "connected";
    if (!isNews) return;
    this.#status = status;
    notify(this.#onStatus, status, error);
  }

  /** @param {JangateError} reason */
  end(reason) {
    this.#life.abort(reason);
    this.report("closed", reason.kind === "closed" ? undefined : reason);
  }

  /** @param {AbortSignal} [signal] */
  async token(signal) {
    const source = this.#token;
    if (typeof source === "string") return source;
    const asking = (async () => source())().catch((cause) => {
      const message = `the token function failed: ${messageOf(cause)}`;
      throw new JangateError(message, { kind: "token_unavailable", retryable: true, cause });
    });
    return within(asking, { what: "the token function", timeout: STEP_TIMEOUT_MS, signal });
  }

  /**
   * Opens a socket, signs in and runs `setUp`, again and again until that works or the time is up.
   * @template T
   * @param {string} path
   * @param {number} timeout
   * @param {(socket: Socket) => Promise<T>} setUp
   */
  dial(path, timeout, setUp) {
    if (!this.WebSocket) throw new TypeError("there is no global WebSocket; use Node 22, or pass the option WebSocket");
    const deadline = Date.now() + timeout;
    const attempt = async () => {
      const token = await this.token(this.signal);
      const socket = new Socket(this, this.base.replace(/^http/, "ws") + path);
      try {
        const limit = Math.min(Math.max(deadline - Date.now(), 1000), 2 * STEP_TIMEOUT_MS);
        const entering = socket.signIn(token).then(() => setUp(socket));
        return await within(entering, { what: `connecting to ${this.base}`, timeout: limit, signal: this.signal });
      } catch (error) {
        // A normal close frees a new lease at once, but would also end one that is being resumed.
        if (path.includes("resume=1")) socket.drop(connectionLost("the resume failed"));
        else socket.close();
        throw error;
      }
    };
    return this.persist(attempt, { timeout, onRetry: (error) => this.report("reconnecting", error) });
  }

  /** @param {string} path */
  get(path) {
    return this.#request("GET", path);
  }

  /** Only for a request that is safe to repeat. @param {string} path @param {object} json */
  post(path, json) {
    return this.#request("POST", path, JSON.stringify(json));
  }

  /** Ends a lease that no socket holds, so that its turn does not run on. @param {string} leaseId */
  async release(leaseId) {
    const path = `/v1/leases/${encodeURIComponent(leaseId)}`;
    await fetchJson({ base: this.base, method: "DELETE", path, token: await this.token(), timeout: 2000 });
  }

  /**
   * @template T
   * @param {() => Promise<T>} attempt
   * @param {{ timeout: number, signal?: AbortSignal, when?: (error: JangateError) => boolean, onRetry?: (error: JangateError) => void }} policy
   */
  persist(attempt, { timeout, signal = this.signal, when = () => true, onRetry }) {
    // A token function may have returned a stale token, so it is asked once more.
    let spareTokens = typeof this.#token === "function" ? 1 : 0;
    const isWorthRetrying = (/** @type {JangateError} */ error) => {
      const isWorthIt = hasKind(error, "unauthenticated") ? spareTokens-- > 0 : error.retryable && when(error);
      if (isWorthIt) onRetry?.(error);
      return isWorthIt;
    };
    return retry(attempt, { timeout, signal, when: isWorthRetrying });
  }

  /** @param {string} method @param {string} path @param {string} [body] */
  #request(method, path, body) {
    const attempt = async () => fetchJson({ base: this.base, method, path, body, token: await this.token(this.signal), timeout: STEP_TIMEOUT_MS });
    return this.persist(attempt, { timeout: this.connectTimeout });
  }
}
