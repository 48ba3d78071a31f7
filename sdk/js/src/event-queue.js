import { JangateError } from "./errors.js";
import { deferred } from "./waiting.js";

/** @import { Deferred } from "./waiting.js" */
/** @import { Event } from "./wire.js" */

const MAX_UNREAD = 200_000;

/** A turn's events, between the socket and the app's loop. A WebSocket cannot be told to wait. */
export class EventQueue {
  /** @type {Event[]} */
  #incoming = [];
  /** In reverse, since `shift` is slow on a long array. @type {Event[]} */
  #outgoing = [];
  /** @type {{ error?: JangateError } | undefined} */
  #ending;
  /** @type {Deferred<void> | undefined} */
  #change;

  /** @param {Event} event */
  push(event) {
    if (this.#ending) return;
    if (this.#incoming.length + this.#outgoing.length >= MAX_UNREAD) {
      return this.end(new JangateError(`more than ${MAX_UNREAD} events were left unread`, { kind: "overflow" }));
    }
    this.#incoming.push(event);
    this.#wake();
  }

  /** @param {JangateError} [error] Thrown once the events before it have been read. */
  end(error) {
    this.#ending ??= { error };
    this.#wake();
  }

  /** @returns {Promise<IteratorResult<Event, undefined>>} */
  async next() {
    for (;;) {
      if (this.#outgoing.length === 0) this.#outgoing = this.#incoming.splice(0).reverse();
      const value = this.#outgoing.pop();
      if (value) return { done: false, value };
      if (this.#ending?.error) throw this.#ending.error;
      if (this.#ending) return { done: true, value: undefined };
      await (this.#change ??= deferred()).promise;
    }
  }

  #wake() {
    this.#change?.resolve();
    this.#change = undefined;
  }
}
