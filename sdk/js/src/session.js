import { TurnRun } from "./turn-run.js";
import { Turn } from "./turn.js";

/** @import { Link } from "./link.js" */
/** @import { TurnOptions } from "./options.js" */
/** @import { SessionState } from "./session-state.js" */
/** @import { Content, HistoryChange } from "./wire.js" */

/** A conversation. Unless it is ephemeral, it is saved as the thread with its id. */
export class Session {
  #link;
  #state;

  /** Use `client.session`. @param {Link} link @param {SessionState} state */
  constructor(link, state) {
    this.#link = link;
    this.#state = state;
  }

  get id() {
    return this.#state.id;
  }

  get model() {
    return this.#state.recipe.params.model ?? "";
  }

  /**
   * @template [Output=unknown]
   * @param {Content} input
   * @param {TurnOptions<Output> & { signal?: AbortSignal }} [options] The signal aborts the turn.
   * @returns {Turn<Output>}
   */
  send(input, { signal, ...options } = {}) {
    const run = new TurnRun(this.#link, this.#state, input, options);
    const abort = () => run.abort();
    signal?.addEventListener("abort", abort);
    run.ended.then(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) run.abort();
    else run.start();
    return new Turn(run);
  }

  /** @param {string} model */
  async setModel(model) {
    const set = await this.#state.run((lease) => lease.request("session/model/set", { sessionId: this.id, model }));
    this.#state.recipe.params.model = set.model;
    this.#link.save();
  }

  /** Keeps the first `keep` messages and adds `messages`. @param {HistoryChange} change */
  setHistory(change) {
    return this.#state.run((lease) => lease.request("session/history/set", { ...change, sessionId: this.id }));
  }

  /** Stops its turn and frees the session. Its thread stays. */
  close() {
    return this.#state.close();
  }
}
