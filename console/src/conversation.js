import { JangateError } from "../../sdk/js/src/index.js";
import { Approvals } from "./approvals.js";
import { askForLines } from "./dialogs.js";
import { reporting, showNotice } from "./notices.js";
import { pageTools } from "./page-tools.js";
import { isStale, replacement } from "./retry.js";
import { textOf, withText } from "./transcript/content.js";
import { Exchange } from "./transcript/exchange.js";
import { exchangesOf } from "./transcript/history.js";

/** @import { Client, Content, PermissionHandler, Session, Turn } from "../../sdk/js/src/index.js" */
/** @import { Answer } from "./transcript/answer.js" */
/** @typedef {"loading" | "idle" | "running"} State */

/**
 * @typedef {object} Surroundings
 * @property {import("./connection.js").Connection} connection
 * @property {import("./account.js").Profile} profile
 * @property {import("./model-picker.js").ModelPicker} models
 * @property {import("./transcript/transcript.js").Transcript} transcript
 * @property {() => void} onChange
 * @property {() => unknown} onTurnEnd
 * @property {(input: Content) => void} onUnsent
 */

/** `crypto.randomUUID` is missing from a page that is served over plain HTTP. */
const newMessageId = () => `msg-${[...crypto.getRandomValues(new Uint32Array(4))].map((it) => it.toString(36)).join("")}`;

/**
 * Null until its first turn has ended, and once it is deleted.
 * @param {Client} client
 * @param {string} threadId
 * @param {{imageData?: boolean}} [options]
 */
async function readIfSaved(client, threadId, options) {
  try {
    return await client.threads.read(threadId, options);
  } catch (error) {
    if (error instanceof JangateError && error.kind === "unknown_thread") return null;
    throw error;
  }
}

/** @param {{options: Record<string, unknown>} | null} thread */
const cwdOf = (thread) => (typeof thread?.options.cwd === "string" ? thread.options.cwd : undefined);

/** One thread on the page: its session, which starts with the first message, and its turns. */
export class Conversation {
  /** @type {string | null} */
  threadId = null;
  title = "";
  /** The project folder of a thread that another app began. @type {string | undefined} */
  cwd;
  /** @type {State} */
  state = "loading";
  /** @type {{client: Client, session: Session} | null} */
  #live = null;
  /** @type {{turn: Promise<Turn>, answer: Answer, ended: Promise<void>} | null} */
  #running = null;
  /** All that the page has shown, in order. @type {Exchange[]} */
  #exchanges = [];
  #isReopened = false;
  #isClosed = false;
  #approvals = new Approvals();
  #page;

  /** @param {Surroundings} page */
  constructor(page) {
    this.#page = page;
  }

  /** @param {string | null} threadId null for a new conversation */
  async load(threadId) {
    const { connection, models } = this.#page;
    this.threadId = threadId;
    this.#clear();
    this.#setState("loading");
    try {
      const thread = threadId === null ? null : await readIfSaved(await connection.client(), threadId);
      if (this.#isClosed) return;
      if (threadId !== null && !thread) throw new Error("that conversation is no longer saved");
      if (!thread) return;
      this.#isReopened = true;
      this.title = thread.title;
      this.cwd = cwdOf(thread);
      models.prefer(thread.model);
      this.#showSaved(exchangesOf(thread.messages));
      for (const last of this.#exchanges.slice(-1)) this.#offerAgain(last);
    } catch (error) {
      this.threadId = null;
      throw error;
    } finally {
      this.#setState("idle");
    }
  }

  /**
   * Picks up after a reload: with the turn that is running, or else the thread that was open.
   * @param {Client} client
   * @param {string | null} threadId
   */
  async restore(client, threadId) {
    const { profile, models } = this.#page;
    const { restored } = client;
    const isOnlyRecord = !profile.threads && restored?.sessionId === threadId;
    if (!restored || !(restored.active || isOnlyRecord)) return this.load(profile.threads ? threadId : null);
    const { session, turn } = await client.reattach(this.#handlers());
    this.#live = { client, session };
    this.threadId = session.id;
    this.#isReopened = profile.threads;
    models.prefer(session.model);
    this.#clear();
    // The gateway drops a turn's input when its buffer is full, and then the turn cannot be retried.
    const exchange = new Exchange(restored.messageId, restored.input || null, this.#approvals);
    const ended = this.#begin(exchange, Promise.resolve(turn));
    if (!profile.threads) return;
    const thread = await readIfSaved(client, session.id);
    const saved = thread?.messages ?? [];
    this.cwd = cwdOf(thread);
    if (!exchange.answer.isRunning) {
      await ended;
      return this.#isClosed ? undefined : this.load(session.id);
    }
    if (this.#isClosed) return;
    // What the thread already holds of this turn would show twice.
    const own = saved.findIndex(({ id }) => id === exchange.id);
    const earlier = own < 0 ? saved : saved.slice(0, own);
    const keep = restored.keep ?? earlier.length;
    exchange.challenge(exchangesOf(earlier.slice(keep)));
    this.#showSaved([...exchangesOf(earlier.slice(0, keep)), ...exchange.rivals]);
  }

  /**
   * @param {Content} input
   * @param {Exchange[]} [rivals] the earlier attempts at this turn
   */
  send(input, rivals = []) {
    const exchange = new Exchange(newMessageId(), input, this.#approvals);
    exchange.challenge(rivals);
    this.#begin(exchange, this.#start(input, exchange));
  }

  /** @param {string} text */
  async steer(text) {
    if (!this.#running) throw new Error("the turn has ended");
    const { turn, answer } = this.#running;
    await (await turn).steer(text);
    answer.addSteering(text);
  }

  async stop() {
    if (!this.#running) return;
    const { turn, answer, ended } = this.#running;
    answer.run.isStopping = true;
    // A turn that did not start shows its own error.
    await turn.then((started) => started.abort(), () => {});
    await ended;
  }

  close() {
    this.#isClosed = true;
    // The session may already have ended with its thread or its lease.
    this.#live?.session.close().catch(() => {});
  }

  /** @param {State} state */
  #setState(state) {
    this.state = state;
    if (!this.#isClosed) this.#page.onChange();
  }

  #handlers() {
    return {
      tools: this.#page.profile.clientTools ? pageTools : {},
      /** @type {PermissionHandler} */
      onPermission: (request, { signal }) => this.#approvals.ask(request, signal),
    };
  }

  async #session() {
    const { connection, profile, models } = this.#page;
    const [client, model] = [await connection.client(), models.model || undefined];
    if (this.#live?.client !== client) {
      const threadId = (profile.threads && this.threadId) || undefined;
      // A saved thread keeps its project, its prompt and the rest. Its tools become this page's, which must prompt.
      const options = this.#isReopened ? { permissions: /** @type {const} */ ("jan") } : { subagents: profile.subagents };
      const session = await client.session({ model, threadId, ...options, ...this.#handlers() });
      this.#live = { client, session };
      this.threadId = session.id;
      this.#page.onChange();
    }
    const { session } = this.#live;
    if (model && session.model !== model) await session.setModel(model);
    return session;
  }

  /** @param {Exchange[]} exchanges */
  #showSaved(exchanges) {
    this.#exchanges = [...exchanges, ...this.#exchanges];
    this.#page.transcript.prepend(exchanges.flatMap((exchange) => exchange.elements));
  }

  #clear() {
    this.#exchanges = [];
    this.#page.transcript.clear();
  }

  async #savedMessages() {
    const thread = await readIfSaved(await this.#page.connection.client(), this.threadId ?? "", { imageData: false });
    return thread?.messages ?? [];
  }

  /**
   * The change of history goes with the turn, so the runtime keeps the old exchange until there is a new answer.
   * @param {Content} input
   * @param {Exchange} exchange
   */
  async #start(input, { id: messageId, rivals }) {
    const session = await this.#session();
    if (!this.#page.profile.threads) return session.send(input);
    if (rivals.length === 0) return session.send(input, { messageId });
    const attempts = rivals.map(({ id }) => id);
    const earlier = this.#exchanges.filter(({ id, mayBeSaved }) => mayBeSaved && id !== messageId && !attempts.includes(id));
    const page = { attempts, earlier: earlier.map(({ id }) => id), hasBegun: rivals.some(({ answer }) => answer.hasBegun) };
    return session.send(input, { messageId, history: replacement(await this.#savedMessages(), page) });
  }

  /**
   * @param {Exchange} exchange
   * @param {Promise<Turn>} turn
   */
  #begin(exchange, turn) {
    this.title ||= textOf(exchange.input).split("\n", 1)[0].slice(0, 80);
    this.#exchanges.push(exchange);
    this.#page.transcript.append(...exchange.elements);
    const ended = exchange.answer.follow(turn).then(async (failure) => {
      await this.#settle(exchange, failure);
      this.#running = null;
      if (isStale(failure) && !this.#isClosed) await reporting(() => this.#catchUp(exchange))();
      else this.#setState("idle");
      this.#page.onTurnEnd();
    });
    this.#running = { turn, answer: exchange.answer, ended };
    this.#setState("running");
    return ended;
  }

  /**
   * @param {Exchange} exchange
   * @param {unknown} failure
   */
  async #settle(exchange, failure) {
    const { threads } = this.#page.profile;
    exchange.mayBeSaved = exchange.answer.hasBegun;
    // The thread alone knows which attempt it kept. If it cannot be read, both stay on the page.
    const asksThread = threads && exchange.rivals.length > 0 && !failure;
    exchange.settle(asksThread ? await this.#savedMessages().catch(() => null) : null);
    if (threads || !exchange.mayBeSaved) this.#offerAgain(exchange);
  }

  /** Shows the thread as it is. A question that it never held goes back to the message box. @param {Exchange} refused */
  async #catchUp({ input, rivals }) {
    if (input && rivals.every((rival) => rival.input !== input)) this.#page.onUnsent(input);
    showNotice("This conversation has changed in another tab or device, so nothing was replaced.");
    await this.load(this.threadId);
  }

  /** @param {Exchange} exchange */
  #offerAgain(exchange) {
    const { input } = exchange;
    if (input === null) return;
    const mayRetry = () => this.state === "idle" && !this.#isClosed && this.#exchanges.at(-1) === exchange;
    // The agent keeps what it was asked, so another try is a new message.
    if (exchange.mayBeSaved && !this.#page.profile.editHistory) return exchange.answer.offerAgain({ onAgain: () => mayRetry() && this.send(input) });
    const rivals = () => [...exchange.rivals, exchange];
    const edit = async () => {
      const text = await askForLines({ title: "Edit the question", label: "Question", action: "Ask again", value: textOf(input) });
      if (text && mayRetry()) this.send(withText(input, text), rivals());
      else if (text) this.#page.onUnsent(text);
    };
    exchange.answer.offerAgain({ onAgain: () => mayRetry() && this.send(input, rivals()), onEdit: () => mayRetry() && edit() });
  }
}
