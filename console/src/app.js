import { setUpAccount } from "./account.js";
import { Composer } from "./composer.js";
import { Connection } from "./connection.js";
import { Conversation } from "./conversation.js";
import { confirmLoss } from "./dialogs.js";
import { byId } from "./dom.js";
import { saveAttachment, serveDownloads } from "./files.js";
import { Inspector } from "./inspector.js";
import { ModelPicker } from "./model-picker.js";
import { reporting } from "./notices.js";
import { setPanel } from "./panels.js";
import { tab } from "./tab-state.js";
import { ThreadList } from "./thread-list.js";
import { Transcript } from "./transcript/transcript.js";
import { showUsage } from "./usage.js";
import { showWelcome } from "./welcome.js";

/** @import { Me } from "../../sdk/js/src/index.js" */
/** @import { Profile } from "./account.js" */

/** Joins the parts of the page, and moves between conversations. */
export class App {
  #profile;
  #connection;
  #models;
  #threads;
  #composer;
  #conversation;
  #transcript = new Transcript();

  /**
   * @param {Me} me
   * @param {Profile} profile
   */
  constructor(me, profile) {
    byId("app").hidden = false;
    setUpAccount(me, profile.name, { onSignOut: () => this.#signOut(), onProfile: (name) => this.#switchProfile(name) });
    this.#profile = profile;
    const inspector = new Inspector();
    this.#connection = new Connection({
      profile: profile.name,
      onFrame: (direction, frame) => inspector.record(direction, frame),
      onRetry: () => this.start(),
    });
    this.#models = new ModelPicker(profile, () => this.#render());
    this.#threads = new ThreadList(this.#connection, {
      onOpen: (threadId) => this.#open(threadId),
      onChange: () => this.#render(),
      onDelete: (threadId) => threadId === this.#conversation.threadId && this.#open(null),
    });
    this.#composer = new Composer({
      onSend: (input) => this.#conversation.send(input),
      onSteer: profile.steer ? (text) => this.#conversation.steer(text) : undefined,
      onStop: () => this.#conversation.stop(),
      onUpload: profile.files ? (file, transfer) => this.#upload(file, transfer) : undefined,
    });
    serveDownloads(this.#connection);
    this.#conversation = this.#newConversation();
    byId("new-chat").addEventListener("click", reporting(() => this.#open(null)));
  }

  async start() {
    this.#composer.focus();
    const client = await this.#connection.client().catch(() => null);
    if (client) await reporting(() => this.#conversation.restore(client, tab.thread.get()))();
    this.#render();
    if (client) await this.#listThreads();
  }

  #newConversation() {
    return new Conversation({
      connection: this.#connection,
      profile: this.#profile,
      models: this.#models,
      transcript: this.#transcript,
      onChange: () => this.#render(),
      onTurnEnd: () => this.#afterTurn(),
      onUnsent: (input) => this.#composer.handBack(input),
    });
  }

  /** @param {File} file @param {import("./files.js").Transfer} transfer */
  async #upload(file, transfer) {
    return saveAttachment((await this.#connection.client()).files, file, { ...transfer, cwd: this.#conversation.cwd });
  }

  async #listThreads() {
    if (this.#profile.threads) await this.#threads.refresh();
    else byId("threads-note").textContent = "This profile does not reopen saved conversations.";
  }

  async #afterTurn() {
    if (this.#connection.isLost) return;
    // If these fail, the sidebar can wait for the next turn.
    const updates = [this.#listThreads(), this.#connection.client().then((client) => client.me()).then(showUsage)];
    await Promise.allSettled(updates);
  }

  #render() {
    const { threadId, title, state } = this.#conversation;
    const shownTitle = this.#threads.titleOf(threadId) || title || "New conversation";
    byId("title").textContent = shownTitle;
    document.title = `${shownTitle} · jangate`;
    tab.thread.set(threadId);
    this.#threads.select(threadId, state === "running" ? shownTitle : null);
    this.#composer.setState(state);
    this.#models.setEnabled(state === "idle");
    byId("welcome").hidden = state !== "idle" || !this.#transcript.isEmpty;
    if (!byId("welcome").hidden) showWelcome(this.#profile, this.#models.model, (text) => this.#composer.submitText(text));
  }

  /** A lease runs one turn at a time, so leaving a conversation ends its turn. */
  async #mayLeave() {
    if (this.#conversation.state !== "running") return true;
    const text = "The agent is still working. What it has done so far stays in the conversation.";
    if (!(await confirmLoss({ title: "Stop this turn?", text, action: "Stop and leave" }))) return false;
    await this.#conversation.stop();
    return true;
  }

  /** @param {string | null} threadId */
  async #open(threadId) {
    const isOpen = threadId !== null && threadId === this.#conversation.threadId;
    if (!isOpen && !(await this.#mayLeave())) return;
    setPanel("sidebar", false);
    this.#composer.focus();
    if (isOpen) return;
    this.#composer.stopUploading();
    this.#conversation.close();
    this.#conversation = this.#newConversation();
    await this.#conversation.load(threadId);
  }

  /** @param {string} name */
  async #switchProfile(name) {
    if (!(await this.#mayLeave())) return;
    await this.#connection.close();
    tab.profile.set(name);
    tab.thread.set(null);
    location.reload();
  }

  async #signOut() {
    if (!(await this.#mayLeave())) return;
    await this.#connection.close();
    sessionStorage.clear();
    location.reload();
  }
}
