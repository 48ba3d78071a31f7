import { closedError, ignore, JangateError } from "./errors.js";
import { declare } from "./tools.js";

/** @import { Lease } from "./lease.js" */
/** @import { Link } from "./link.js" */
/** @import { Handlers } from "./options.js" */
/** @import { SessionStartParams } from "./wire.js" */

/**
 * How to open a session again. One that was resumed gets its other options from its thread.
 * @typedef {{ params: SessionStartParams, isResumed: boolean }} Recipe
 */

/** A session's state, which is opened again on each new lease. `Session` is the public API over it. */
export class SessionState {
  id = "";
  /** @type {Handlers} */
  handlers = {};
  #link;
  /** @type {{ lease: Lease, ready: Promise<void> } | undefined} */
  #opened;
  #isClosed = false;

  /** @param {Link} link @param {Recipe} recipe */
  constructor(link, recipe) {
    this.#link = link;
    this.recipe = recipe;
  }

  /** @param {Link} link @param {Recipe} recipe @param {Handlers} handlers */
  static async open(link, recipe, handlers) {
    const session = new SessionState(link, recipe);
    session.setHandlers(handlers);
    await session.run(async () => {});
    link.sessions.set(session.id, session);
    link.save();
    return session;
  }

  /** @param {Link} link @param {string} id @param {Recipe} recipe @param {Lease} lease */
  static restored(link, id, recipe, lease) {
    const session = new SessionState(link, recipe);
    session.id = id;
    session.#opened = { lease, ready: Promise.resolve() };
    link.sessions.set(id, session);
    return session;
  }

  /** @param {Handlers} handlers */
  setHandlers(handlers) {
    if (handlers.tools) this.recipe.params.tools = declare(handlers.tools);
    this.handlers = handlers;
  }

  /**
   * Runs an operation on a lease where the session is open.
   * @template T
   * @param {(lease: Lease) => Promise<T>} operation
   */
  async run(operation) {
    if (this.#isClosed) throw closedError("session");
    return this.#link.run(async (lease) => {
      if (this.#opened?.lease !== lease) this.#opened = { lease, ready: this.#openOn(lease) };
      const opened = this.#opened;
      await opened.ready.catch((error) => {
        if (this.#opened === opened) this.#opened = undefined;
        throw error;
      });
      return operation(lease);
    });
  }

  async close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    const turns = [...this.#link.turns].filter((turn) => turn.session === this);
    if (turns.length > 0) await Promise.all(turns.map((turn) => turn.abort()));
    // A newer session may have taken over the thread.
    if (this.#link.sessions.get(this.id) !== this) return;
    this.forget();
    // If the lease has gone, so has the session.
    await this.#opened?.lease.request("session/archive", { sessionId: this.id }).catch(ignore);
  }

  /** For a session that the runtime no longer has, and that must not be opened again. */
  forget() {
    this.#isClosed = true;
    this.#link.sessions.delete(this.id);
    this.#link.save();
  }

  /** @param {Lease} lease */
  async #openOn(lease) {
    const { params, isResumed } = this.recipe;
    if (this.#isClosed) throw closedError("session");
    if (this.id && params.ephemeral) {
      throw new JangateError("this ephemeral session ended with its lease", { kind: "session_lost" });
    }
    const threadId = this.id || params.threadId;
    const { sessionId, model } =
      isResumed && threadId ? await this.#resumeOn(lease, threadId) : await lease.request("session/start", { ...params, threadId });
    this.id = sessionId;
    params.model = model;
  }

  /** @param {Lease} lease @param {string} sessionId */
  async #resumeOn(lease, sessionId) {
    const { model, tools } = this.recipe.params;
    const resumed = await lease.request("session/resume", { sessionId });
    if (tools) await lease.request("session/tools/set", { sessionId, tools });
    // The thread has the model of its last turn, which `setModel` may have changed since.
    if (!model || model === resumed.model) return resumed;
    return { sessionId, ...(await lease.request("session/model/set", { sessionId, model })) };
  }
}
