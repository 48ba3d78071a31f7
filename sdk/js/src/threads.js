/** @import { Link } from "./link.js" */
/** @import { ThreadListParams, ThreadReadResult } from "./wire.js" */

/** The user's saved conversations. */
export class Threads {
  #link;

  /** @param {Link} link */
  constructor(link) {
    this.#link = link;
  }

  /** One page, last used first. @param {ThreadListParams} [page] */
  list({ limit, cursor } = {}) {
    return this.#link.run((lease) => lease.request("thread/list", { limit, cursor }));
  }

  /**
   * A thread with all its messages.
   * @param {string} threadId
   * @param {{ imageData?: boolean }} [options] With false, each image or PDF is only its hash.
   * @returns {Promise<ThreadReadResult>}
   */
  async read(threadId, { imageData } = {}) {
    const readFrom = (/** @type {number} */ offset) =>
      this.#link.run((lease) => lease.request("thread/read", { threadId, offset, imageData }));
    let thread = await readFrom(0);
    while (thread.nextOffset) {
      const page = await readFrom(thread.nextOffset);
      thread = { ...page, messages: thread.messages.concat(page.messages) };
    }
    return thread;
  }

  /** @param {string} threadId @param {string} title */
  rename(threadId, title) {
    return this.#link.run((lease) => lease.request("thread/update", { threadId, title }));
  }

  /** Closes its session too. @param {string} threadId */
  async delete(threadId) {
    await this.#link.run((lease) => lease.request("thread/delete", { threadId }));
    this.#link.sessions.get(threadId)?.forget();
  }
}
