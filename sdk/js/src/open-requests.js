import { connectionLost, errorFromRpc, timedOut, Unsent } from "./errors.js";
import { encode } from "./frames.js";
import { after, deferred } from "./waiting.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Socket } from "./socket.js" */
/** @import { Deferred, Timer } from "./waiting.js" */

/**
 * @typedef {object} OpenRequest
 * @property {string} method
 * @property {string} text
 * @property {number} sends
 * @property {Deferred<any>} reply
 * @property {(result: any) => void} [onResult]
 * @property {Timer} [timer]
 */

/** A request may itself be what breaks the socket, so it is sent only this many times. */
const MAX_SENDS = 8;

/** A lease's unanswered requests, which outlive its sockets. */
export class OpenRequests {
  /** @type {Map<number, OpenRequest>} */
  #open = new Map();
  /** @type {Socket | undefined} */
  #socket;
  #lastId = 0;
  #timeout;

  /** @param {number} timeout */
  constructor(timeout) {
    this.#timeout = timeout;
  }

  get isEmpty() {
    return this.#open.size === 0;
  }

  /** @param {string} method @param {unknown} params @param {(result: any) => void} [onResult] */
  add(method, params, onResult) {
    const id = ++this.#lastId;
    const request = { method, text: encode({ id, method, params }), sends: 0, reply: deferred(), onResult };
    this.#open.set(id, request);
    if (this.#socket) this.#send(id, request);
    return request.reply.promise;
  }

  /** @param {any} response */
  answer({ id, result, error }) {
    if (error) return this.#fail(id, errorFromRpc(error));
    const request = this.#take(id);
    request?.onResult?.(result);
    request?.reply.resolve(result);
  }

  /** @param {Socket} socket @param {number} highestReceivedId */
  attach(socket, highestReceivedId) {
    this.#socket = socket;
    this.#lastId = Math.max(this.#lastId, highestReceivedId);
    for (const [id, request] of [...this.#open]) {
      if (id <= highestReceivedId) this.#startTimer(id, request);
      else if (request.sends < MAX_SENDS) this.#send(id, request);
      else this.#fail(id, connectionLost(`the connection was lost each time that ${request.method} was sent`));
    }
  }

  detach() {
    this.#socket = undefined;
    for (const { timer } of this.#open.values()) clearTimeout(timer);
  }

  /** Fails the largest request. The close code 1009 does not say which frame was too large. @param {JangateError} error */
  failLargest(error) {
    const [largest] = [...this.#open].sort(([, a], [, b]) => b.text.length - a.text.length);
    if (largest) this.#fail(largest[0], error);
  }

  /** @param {JangateError} error */
  failAll(error) {
    for (const [id, { sends }] of this.#open) this.#fail(id, sends === 0 && error.kind !== "closed" ? new Unsent(error) : error);
  }

  /** @param {number} id @param {OpenRequest} request */
  #send(id, request) {
    request.sends++;
    this.#startTimer(id, request);
    this.#socket?.send(request.text);
  }

  /** @param {number} id @param {OpenRequest} request */
  #startTimer(id, request) {
    request.timer = after(this.#timeout, () => this.#fail(id, timedOut(request.method)));
  }

  /** @param {number} id @param {JangateError} error */
  #fail(id, error) {
    this.#take(id)?.reply.reject(error);
  }

  /** @param {number} id */
  #take(id) {
    const request = this.#open.get(id);
    clearTimeout(request?.timer);
    this.#open.delete(id);
    return request;
  }
}
