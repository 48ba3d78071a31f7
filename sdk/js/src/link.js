import { asJangateError, closedError, hasKind, JangateError, Unsent } from "./errors.js";
import { Gateway } from "./gateway.js";
import { Lease } from "./lease.js";
import { SavedState } from "./saved-state.js";
import { retry } from "./waiting.js";

/** @import { ConnectOptions } from "./options.js" */
/** @import { Saved, TurnPlace } from "./saved-state.js" */
/** @import { SessionState } from "./session-state.js" */
/** @import { TurnRun } from "./turn-run.js" */

const MAX_OPERATIONS = 1024;

/** What a client's sessions and turns share: a lease that is replaced when it is gone and needed. */
export class Link {
  /** @type {Map<string, SessionState>} */
  sessions = new Map();
  /** The turns that have not ended. @type {Set<TurnRun>} */
  turns = new Set();
  /** The last is the current one. The others are finishing their turns. @type {Lease[]} */
  #leases = [];
  /** @type {Promise<Lease> | undefined} */
  #opening;
  /** @type {Saved["lastTurn"]} */
  #lastTurn;
  #operations = 0;

  /** @param {ConnectOptions} options */
  constructor(options) {
    this.profile = options.profile;
    this.gateway = new Gateway(options);
    this.saved = new SavedState(options.storage, `jangate:${this.gateway.base}:${options.profile ?? "default"}`);
    const { signal } = this.gateway;
    signal.addEventListener("abort", () => {
      for (const turn of this.turns) turn.fail(signal.reason);
      for (const lease of this.#leases) lease.close(signal.reason);
      // Only `close` ends the lease for certain. After any other error, a reload may still resume it.
      if (hasKind(signal.reason, "closed")) this.saved.clear();
    });
  }

  /** @param {Lease} lease */
  adopt(lease) {
    const { signal } = this.gateway;
    if (signal.aborted) lease.close(signal.reason);
    signal.throwIfAborted();
    this.#leases = [...this.#leases.filter((older) => !older.isOver), lease];
    this.save();
    this.gateway.report("connected");
    return lease;
  }

  /** @param {number} timeout */
  async lease(timeout) {
    const current = this.#leases.at(-1);
    if (current?.takesNewWork) return current;
    this.#opening ??= this.#open(timeout).finally(() => (this.#opening = undefined));
    return this.#opening;
  }

  /**
   * Runs an operation on the current lease, and again on a new one if the gateway never ran it.
   * @template T
   * @param {(lease: Lease) => Promise<T>} operation
   */
  async run(operation) {
    if (this.#operations >= MAX_OPERATIONS) {
      throw new JangateError(`${MAX_OPERATIONS} requests are already waiting`, { kind: "overflow", retryable: true });
    }
    const { reconnectTimeout: timeout, signal } = this.gateway;
    const deadline = Date.now() + timeout;
    const isTurnedAway = (/** @type {unknown} */ error) => hasKind(error, "draining", "no_capacity");
    const attempt = async () => {
      const lease = await this.lease(deadline - Date.now());
      return operation(lease).catch((error) => {
        if (isTurnedAway(error)) lease.retire();
        throw signal.aborted ? signal.reason : error;
      });
    };
    this.#operations++;
    try {
      return await retry(attempt, { timeout, signal, when: (error) => error instanceof Unsent || isTurnedAway(error) });
    } finally {
      this.#operations--;
    }
  }

  /** @param {string} id @param {TurnPlace} place */
  noteTurn(id, place) {
    this.#lastTurn = { id, place };
    this.save();
  }

  /** Notes what a reloaded page would need. */
  save() {
    const lease = this.#leases.at(-1);
    if (!lease || this.gateway.signal.aborted) return;
    const recipes = [...this.sessions].map(([id, session]) => [id, session.recipe]);
    this.saved.write({ leaseId: lease.id, recipes: Object.fromEntries(recipes), lastTurn: this.#lastTurn });
  }

  async close() {
    const reason = closedError("client");
    this.gateway.end(reason);
    await Promise.all(this.#leases.map((lease) => lease.close(reason)));
  }

  /** @param {number} timeout */
  async #open(timeout) {
    try {
      return this.adopt(await Lease.open(this.gateway, this.profile, timeout));
    } catch (error) {
      this.gateway.end(asJangateError(error));
      throw error;
    }
  }
}
