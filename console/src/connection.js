import { connect, JangateError } from "../../sdk/js/src/index.js";
import { askForText } from "./dialogs.js";
import { byId } from "./dom.js";
import { dismissNotice, sentence, showNotice } from "./notices.js";
import { signInAgain } from "./sign-in.js";
import { tab } from "./tab-state.js";

/** @import { Client } from "../../sdk/js/src/index.js" */

/** @type {Record<string, [label: string, tone: string]>} */
const STATUSES = {
  connecting: ["Connecting", "busy"],
  connected: ["Connected", "good"],
  reconnecting: ["Reconnecting", "waiting"],
  closed: ["Disconnected", "bad"],
};

/** The SDK's client. Once it has given up, the next use connects anew. */
export class Connection {
  /** @type {Promise<Client> | null} */
  #client = null;
  #isLeaving = false;
  #options;

  /** @param {{profile: string, onFrame: (direction: string, frame: unknown) => void, onRetry: () => unknown}} options */
  constructor(options) {
    this.#options = options;
  }

  get isLost() {
    return this.#client === null;
  }

  client() {
    this.#client ??= this.#connect();
    return this.#client;
  }

  /** Ends the lease now, instead of leaving it to wait for a resume. */
  async close() {
    this.#isLeaving = true;
    await this.#client?.then((client) => client.close(), () => {});
  }

  async #connect() {
    this.#showStatus("connecting");
    try {
      return await connect({
        url: new URL(".", location.href).href,
        token: () => tab.token.get() ?? "",
        profile: this.#options.profile,
        storage: sessionStorage,
        onFrame: this.#options.onFrame,
        onStatus: (status, error) => this.#showStatus(status, error),
        onNotice: (notice) => this.#showGatewayNotice(notice),
      });
    } catch (error) {
      this.#showStatus("closed", error);
      throw error;
    }
  }

  /**
   * @param {string} status
   * @param {unknown} [error]
   */
  #showStatus(status, error) {
    [byId("connection").textContent, byId("connection").dataset.tone] = STATUSES[status];
    if (status === "connected") dismissNotice("connection");
    if (status !== "closed" || this.#isLeaving) return;
    this.#client = null;
    if (error instanceof JangateError && error.kind === "unauthenticated") return signInAgain(sentence(error));
    const action = { label: "Reconnect", run: this.#options.onRetry };
    showNotice(`Not connected. ${sentence(error ?? "the connection was closed")}`, { topic: "connection", tone: "error", action });
  }

  /** @param {{kind: string, message: string}} notice */
  #showGatewayNotice({ kind, message }) {
    // The next message takes a new lease, so the user has nothing to do.
    if (kind === "idle_timeout") return;
    if (kind !== "token_expiring") return showNotice(sentence(message), { topic: kind });
    const action = { label: "Paste a new token", run: () => this.#renewToken() };
    showNotice("Your token is about to expire.", { topic: kind, action });
  }

  async #renewToken() {
    const token = await askForText({ title: "Stay signed in", label: "New token", action: "Continue", type: "password" });
    if (!token) return;
    await (await this.client()).request("gateway/auth", { token });
    tab.token.set(token);
    dismissNotice("token_expiring");
    byId("message").focus();
  }
}
