import { closedError, connectionLost, errorFromClose, errorFromRpc, ignore, notify } from "./errors.js";
import { decode, encode, redacted } from "./frames.js";
import { deferred, within } from "./waiting.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Gateway } from "./gateway.js" */
/** @import { Deferred, Timer } from "./waiting.js" */
/** @import { Requests, Responses } from "./wire.js" */

/** @typedef {{ onFrame: (frame: any) => void, onClose: (error: JangateError) => void }} Listener */

const NORMAL_CLOSE = 1000;
/** Any other code leaves a resumable lease alive. */
const DROPPED_CLOSE = 4000;
const CLOSE_TIMEOUT_MS = 2000;
const MAX_EARLY_FRAMES = 100_000;

/**
 * One WebSocket, kept signed in and watched for silence. Its own calls have string ids, which is how
 * their replies are told from the frames that a lease counts.
 */
export class Socket {
  #gateway;
  /** @type {WebSocket} */
  #webSocket;
  /** @type {Deferred<void>} */
  #opened = deferred();
  /** @type {Deferred<void>} */
  #closed = deferred();
  /** @type {Map<string, Deferred<any>>} */
  #calls = new Map();
  #callCount = 0;
  /** @type {Listener | undefined} */
  #listener;
  /** Frames can arrive in the same tick as the reply that lets a listener attach. @type {unknown[]} */
  #early = [];
  /** @type {JangateError | undefined} */
  #failure;
  /** @type {Timer} */
  #watchdog;
  #silentRounds = 0;
  #unsentBytes = 0;
  #token = "";
  #createdAt = Date.now();
  #hasIdleNotice = false;

  /** @param {Gateway} gateway @param {string} url */
  constructor(gateway, url) {
    this.#gateway = gateway;
    this.#webSocket = new gateway.WebSocket(url);
    this.#webSocket.onopen = () => this.#opened.resolve();
    this.#webSocket.onmessage = ({ data }) => this.#receive(data);
    // Node reports a failed upgrade with no close event. No platform shows its HTTP status.
    this.#webSocket.onerror = () => this.#fail(connectionLost(`the connection to ${gateway.base} failed`));
    this.#webSocket.onclose = (close) => {
      this.#closed.resolve();
      this.#fail(errorFromClose(close));
    };
  }

  /** Whether the gateway closed it because the lease was idle. */
  get endedIdle() {
    return this.#hasIdleNotice && this.#failure?.code === 4408;
  }

  /** Whether it has lasted long enough that replacing it at once cannot become a busy loop. */
  get wasSteady() {
    return Date.now() - this.#createdAt > 1000;
  }

  /** @param {string} token */
  async signIn(token) {
    await this.#opened.promise;
    await this.call("gateway/auth", { token });
    this.#token = token;
    if (!this.#failure) this.#watchdog = setInterval(() => this.#checkSilence(), this.#gateway.pingInterval);
  }

  /** @param {Listener} listener */
  listen(listener) {
    const failure = this.#failure;
    this.#listener = listener;
    for (const frame of this.#early.splice(0)) listener.onFrame(frame);
    if (failure) listener.onClose(failure);
  }

  /** @param {string} text */
  send(text) {
    if (this.#failure) return;
    this.#webSocket.send(text);
    if (this.#gateway.onFrame) notify(this.#gateway.onFrame, "out", redacted(text));
  }

  /**
   * @template {keyof Requests} Method
   * @param {Method} method
   * @param {Requests[Method]} params
   * @returns {Promise<Responses[Method]>}
   */
  async call(method, params, timeout = this.#gateway.requestTimeout) {
    if (this.#failure) throw this.#failure;
    const id = `c${++this.#callCount}`;
    const text = encode({ id, method, params });
    const reply = deferred();
    this.#calls.set(id, reply);
    this.send(text);
    return within(reply.promise, { what: method, timeout }).finally(() => this.#calls.delete(id));
  }

  /** Ends the socket, and its lease. */
  async close() {
    const wasOpen = !this.#failure;
    this.#fail(closedError("connection"), NORMAL_CLOSE);
    if (wasOpen) await within(this.#closed.promise, { what: "closing", timeout: CLOSE_TIMEOUT_MS }).catch(ignore);
  }

  /** Ends the socket, but not its lease. @param {JangateError} error */
  drop(error) {
    this.#fail(error, DROPPED_CLOSE);
  }

  /** @param {JangateError} error @param {number} [closeCode] */
  #fail(error, closeCode) {
    if (this.#failure) return;
    this.#failure = error;
    clearInterval(this.#watchdog);
    if (closeCode) this.#webSocket.close(closeCode);
    this.#opened.reject(error);
    for (const call of this.#calls.values()) call.reject(error);
    this.#listener?.onClose(error);
  }

  /** @param {unknown} data */
  #receive(data) {
    if (this.#failure) return;
    const frame = decode(data);
    if (!frame) return this.drop(connectionLost("the gateway sent a frame that is not JSON"));
    this.#silentRounds = 0;
    notify(this.#gateway.onFrame, "in", frame);
    if (typeof frame.id === "string") {
      const call = this.#calls.get(frame.id);
      if (frame.error) call?.reject(errorFromRpc(frame.error));
      else call?.resolve(frame.result);
    } else if (frame.method === "gateway/notice") {
      // If this fails, the gateway closes with 4401, and reconnecting asks for a token again.
      if (frame.params.kind === "token_expiring") this.#refreshToken().catch(ignore);
      if (frame.params.kind === "idle_timeout") this.#hasIdleNotice = true;
      notify(this.#gateway.onNotice, frame.params);
    } else if (this.#listener) {
      this.#listener.onFrame(frame);
    } else if (this.#early.push(frame) > MAX_EARLY_FRAMES) {
      this.drop(connectionLost("the gateway sent too much while the connection was being set up"));
    }
  }

  async #refreshToken() {
    const token = await this.#gateway.token(this.#gateway.signal);
    if (token === this.#token) return;
    await this.call("gateway/auth", { token });
    this.#token = token;
  }

  #checkSilence() {
    // A ping cannot be answered while it is queued behind an upload that is still moving.
    const { bufferedAmount } = this.#webSocket;
    if (bufferedAmount > 0 && bufferedAmount < this.#unsentBytes) this.#silentRounds = 0;
    this.#unsentBytes = bufferedAmount;
    this.#silentRounds++;
    if (this.#silentRounds === 2) this.call("gateway/ping", {}).catch(ignore);
    if (this.#silentRounds > 2) this.drop(connectionLost("the gateway did not answer a ping"));
  }
}
