import { asJangateError, JangateError } from "./errors.js";
import { Files } from "./files.js";
import { Link } from "./link.js";
import { restore } from "./restore.js";
import { Routes } from "./routes.js";
import { SessionState } from "./session-state.js";
import { Session } from "./session.js";
import { Threads } from "./threads.js";
import { Turn } from "./turn.js";

/** @import { ConnectOptions, Handlers, SessionOptions } from "./options.js" */
/** @import { RestoredTurn } from "./restore.js" */
/** @import { Lease } from "./lease.js" */
/** @import { Content, Me, Requests, Responses } from "./wire.js" */

/** Signs in and leases a runtime, or takes back the one that `storage` names. @param {ConnectOptions} options */
export async function connect(options) {
  const link = new Link(options);
  try {
    const restored = await restore(link);
    await link.lease(link.gateway.connectTimeout);
    return new Client(link, restored);
  } catch (error) {
    link.gateway.end(asJangateError(error));
    throw error;
  }
}

export class Client {
  #link;
  #unclaimed;

  /** Use `connect`. @param {Link} link @param {RestoredTurn | null} restored */
  constructor(link, restored) {
    this.#link = link;
    this.#unclaimed = restored?.run;
    this.threads = new Threads(link);
    this.files = new Files(new Routes(link.gateway), link.profile);
    /**
     * The running or last turn from before a reload, for `reattach`.
     * @type {{ sessionId: string, input: Content, active: boolean, messageId?: string, keep?: number } | null}
     */
    this.restored = restored && { ...restored.place, sessionId: restored.run.session.id, input: restored.run.input, active: restored.active };
  }

  /** The user's identity, profiles, models, limits, usage and cost. @returns {Promise<Me>} */
  me() {
    return this.#link.gateway.get("/v1/me");
  }

  /** On a saved thread, an option that is left out keeps its saved value. @param {SessionOptions} [options] */
  async session({ tools, onPermission, ...params } = {}) {
    return this.#open({ params, isResumed: false }, { tools, onPermission });
  }

  /** Goes on with a saved thread, with the options of its last turn. @param {string} threadId @param {Handlers} [handlers] */
  async resumeSession(threadId, handlers = {}) {
    return this.#open({ params: { threadId }, isResumed: true }, handlers);
  }

  /** Takes up the `restored` turn, which replays from its start. @param {Handlers} [handlers] */
  async reattach(handlers = {}) {
    const run = this.#unclaimed;
    if (!run) throw new JangateError("there is no turn to reattach to", { kind: "nothing_restored" });
    run.session.setHandlers(handlers);
    this.#unclaimed = undefined;
    run.questions.attend(handlers);
    return { session: new Session(this.#link, run.session), turn: new Turn(run) };
  }

  /**
   * Any request of the protocol.
   * @template {keyof Requests | (string & {})} Method
   * @param {Method} method
   * @param {Method extends keyof Requests ? Requests[Method] : object} [params]
   * @returns {Promise<Method extends keyof Responses ? Responses[Method] : unknown>}
   */
  request(method, params) {
    /** @type {any} */
    const body = params ?? {};
    /** @type {(lease: Lease) => Promise<any>} */
    const send = (lease) => lease.request(/** @type {keyof Requests} */ (method), body);
    const session = this.#link.sessions.get(body.sessionId);
    return session ? session.run(send) : this.#link.run(send);
  }

  /** Ends the lease. Whatever is pending fails with the kind `closed`. */
  close() {
    return this.#link.close();
  }

  /** @param {SessionState["recipe"]} recipe @param {Handlers} handlers */
  async #open(recipe, handlers) {
    // A thread cannot be opened while a turn that nobody attends is running in it.
    if (this.#unclaimed && this.#unclaimed.session.id === recipe.params.threadId) await this.#unclaimed.abort();
    return new Session(this.#link, await SessionState.open(this.#link, recipe, handlers));
  }
}
