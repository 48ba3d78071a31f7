import { JangateError } from "../../sdk/js/src/index.js";
import { Approvals } from "./approvals.js";
import { reporting } from "./notices.js";
import { pageTools } from "./page-tools.js";
import { Answer } from "./transcript/answer.js";
import { textOf, userMessage } from "./transcript/content.js";
import { historyView } from "./transcript/history.js";

/** @import { Client, Content, PermissionHandler, Session, Turn } from "../../sdk/js/src/index.js" */
/** @typedef {"loading" | "idle" | "running"} State */

/**
 * @typedef {object} Surroundings
 * @property {import("./connection.js").Connection} connection
 * @property {import("./account.js").Profile} profile
 * @property {import("./model-picker.js").ModelPicker} models
 * @property {import("./transcript/transcript.js").Transcript} transcript
 * @property {() => void} onChange
 * @property {() => unknown} onTurnEnd
 */

/**
 * Null until its first turn has ended, and once it is deleted.
 * @param {Client} client
 * @param {string} threadId
 */
async function readIfSaved(client, threadId) {
  try {
    return await client.threads.read(threadId);
  } catch (error) {
    if (error instanceof JangateError && error.kind === "unknown_thread") return null;
    throw error;
  }
}

/** One thread on the page: its session, which starts with the first message, and its turns. */
export class Conversation {
  /** @type {string | null} */
  threadId = null;
  title = "";
  /** @type {State} */
  state = "loading";
  /** @type {{client: Client, session: Session} | null} */
  #live = null;
  /** @type {{turn: Promise<Turn>, answer: Answer, ended: Promise<void>} | null} */
  #running = null;
  #isClosed = false;
  #approvals = new Approvals();
  #page;

  /** @param {Surroundings} page */
  constructor(page) {
    this.#page = page;
  }

  /** @param {string | null} threadId null for a new conversation */
  async load(threadId) {
    const { connection, transcript, models } = this.#page;
    this.threadId = threadId;
    transcript.clear();
    this.#setState("loading");
    try {
      const thread = threadId === null ? null : await readIfSaved(await connection.client(), threadId);
      if (this.#isClosed) return;
      if (threadId !== null && !thread) throw new Error("that conversation is no longer saved");
      if (!thread) return;
      this.title = thread.title;
      models.prefer(thread.model);
      transcript.prepend(historyView(thread.messages));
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
    const { profile, transcript, models } = this.#page;
    const { restored } = client;
    const isOnlyRecord = !profile.threads && restored?.sessionId === threadId;
    if (!restored || !(restored.active || isOnlyRecord)) return this.load(profile.threads ? threadId : null);
    const { session, turn } = await client.reattach(this.#handlers());
    this.#live = { client, session };
    this.threadId = session.id;
    models.prefer(session.model);
    transcript.clear();
    this.#begin(restored.input, Promise.resolve(turn));
    if (!profile.threads) return;
    const thread = await readIfSaved(client, session.id);
    if (this.#isClosed) return;
    // A turn that has ended in the meantime is in the thread too, and would show twice.
    if (this.state === "running") transcript.prepend(historyView(thread?.messages ?? []));
    else await this.load(session.id);
  }

  /** @param {Content} input */
  send(input) {
    this.#begin(input, this.#session().then((session) => session.send(input)));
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
    const { turn, ended } = this.#running;
    // A turn that did not start shows its own error.
    await turn.then((started) => started.abort(), () => {});
    await ended;
  }

  close() {
    this.#isClosed = true;
    // It may be gone already, with its thread or its lease.
    this.#live?.session.close().catch(() => {});
  }

  /** @param {State} state */
  #setState(state) {
    this.state = state;
    if (!this.#isClosed) this.#page.onChange();
  }

  #handlers() {
    return {
      tools: this.#page.profile.clientTools ? pageTools : undefined,
      /** @type {PermissionHandler} */
      onPermission: (request, { signal }) => this.#approvals.ask(request, signal),
    };
  }

  async #session() {
    const { connection, profile, models } = this.#page;
    const [client, model] = [await connection.client(), models.model || undefined];
    if (this.#live?.client !== client) {
      const threadId = (profile.threads && this.threadId) || undefined;
      const session = await client.session({ model, threadId, subagents: profile.subagents, ...this.#handlers() });
      this.#live = { client, session };
      this.threadId = session.id;
      this.#page.onChange();
    }
    const { session } = this.#live;
    if (model && session.model !== model) await session.setModel(model);
    return session;
  }

  /**
   * @param {Content} input
   * @param {Promise<Turn>} turn
   */
  #begin(input, turn) {
    const [question, answer] = [userMessage(input), new Answer(this.#approvals)];
    this.title ||= textOf(input).split("\n", 1)[0].slice(0, 80);
    this.#page.transcript.append(question, answer.element);
    const again = reporting(async () => {
      if (this.state !== "idle") return;
      if (answer.hasBegun) await this.#forgetLast(input);
      if (this.#isClosed) return;
      question.remove();
      answer.element.remove();
      this.send(input);
    });
    const ended = answer.follow(turn).then(() => {
      if (this.#page.profile.threads || !answer.hasBegun) answer.offerAgain(again);
      this.#running = null;
      this.#setState("idle");
      this.#page.onTurnEnd();
    });
    this.#running = { turn, answer, ended };
    this.#setState("running");
  }

  /**
   * Drops the last asking of `input` from the thread, with all that followed it.
   * @param {Content} input
   */
  async #forgetLast(input) {
    this.#setState("loading");
    try {
      const session = await this.#session();
      const thread = await readIfSaved(await this.#page.connection.client(), session.id);
      const questions = (thread?.messages ?? []).map((message) => message.role === "user" && textOf(message.content));
      const keep = questions.lastIndexOf(textOf(input));
      if (keep >= 0) await session.setHistory({ keep });
    } finally {
      this.#setState("idle");
    }
  }
}
