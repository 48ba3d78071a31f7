import { askForText, confirmLoss } from "./dialogs.js";
import { announce, button, byId, element } from "./dom.js";
import { iconButton } from "./icons.js";
import { reporting } from "./notices.js";
import { plural, when } from "./wording.js";

/** @import { ThreadSummary } from "../../sdk/js/src/index.js" */

const PAGE = 30;

/** The saved conversations in the sidebar. */
export class ThreadList {
  /** @type {Map<string, {thread: ThreadSummary, row: HTMLElement}>} */
  #shown = new Map();
  /** @type {string | undefined} */
  #cursor;
  #connection;
  #handlers;

  /**
   * @param {import("./connection.js").Connection} connection
   * @param {{onOpen: (id: string) => unknown, onDelete: (id: string) => unknown, onChange: () => void}} handlers
   */
  constructor(connection, handlers) {
    this.#connection = connection;
    this.#handlers = handlers;
    byId("more-threads").addEventListener("click", reporting(() => this.#showOlder()));
  }

  /** @param {string | null} threadId */
  titleOf(threadId) {
    return this.#shown.get(threadId ?? "")?.thread.title;
  }

  /**
   * @param {string | null} threadId
   * @param {string | null} runningTitle stands in for a thread, which is saved only when its first turn ends
   */
  select(threadId, runningTitle) {
    byId("unsaved").hidden = runningTitle === null || this.#shown.has(threadId ?? "");
    byId("unsaved-title").textContent = runningTitle;
    for (const [id, { row }] of this.#shown) row.children[0].ariaCurrent = id === threadId ? "true" : null;
  }

  /** Reads the newest page. Older ones that are shown stay. */
  async refresh() {
    const page = await (await this.#connection.client()).threads.list({ limit: PAGE });
    if (this.#shown.size <= PAGE || !page.nextCursor) this.#setCursor(page.nextCursor);
    const listed = new Set(page.threads.map((thread) => thread.threadId));
    const oldest = page.nextCursor ? (page.threads.at(-1)?.updatedAt ?? Infinity) : -1;
    for (const [id, { thread }] of this.#shown) if (!listed.has(id) && thread.updatedAt > oldest) this.#drop(id);
    const empty = page.threads.length ? "" : "Conversations are saved here.";
    byId("threads-note").textContent = page.damaged.length ? `${plural(page.damaged.length, "saved conversation")} cannot be read.` : empty;
    this.#show(page.threads);
  }

  async #showOlder() {
    const page = await (await this.#connection.client()).threads.list({ limit: PAGE, cursor: this.#cursor });
    this.#setCursor(page.nextCursor);
    this.#show(page.threads);
    this.#shown.get(page.threads[0]?.threadId)?.row.querySelector("button")?.focus();
  }

  /** @param {string | null | undefined} cursor */
  #setCursor(cursor) {
    this.#cursor = cursor ?? undefined;
    byId("more-threads").hidden = !cursor;
  }

  /** @param {string} threadId */
  #drop(threadId) {
    this.#shown.get(threadId)?.row.remove();
    this.#shown.delete(threadId);
  }

  /**
   * Rows that have not changed are left in place, so that they keep focus.
   * @param {ThreadSummary[]} threads
   */
  #show(threads) {
    for (const thread of threads) {
      if (JSON.stringify(this.#shown.get(thread.threadId)?.thread) === JSON.stringify(thread)) continue;
      this.#drop(thread.threadId);
      this.#shown.set(thread.threadId, { thread, row: this.#row(thread) });
    }
    const list = byId("threads");
    const ordered = [...this.#shown.values()].sort((a, b) => b.thread.updatedAt - a.thread.updatedAt);
    for (const [index, { row }] of ordered.entries()) {
      if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
    }
    this.#handlers.onChange();
  }

  /** @param {ThreadSummary} thread */
  #row(thread) {
    const title = thread.title || "Untitled";
    const open = button("", reporting(() => this.#handlers.onOpen(thread.threadId)), "thread");
    open.append(element("span", { class: "clipped", title }, title), element("small", {}, `${when(thread.updatedAt)} · ${plural(thread.turns, "turn")}`));
    const rename = iconButton("pencil", `Rename ${title}`, reporting(() => this.#rename(thread)));
    return element("li", {}, open, rename, iconButton("trash", `Delete ${title}`, reporting(() => this.#delete(thread))));
  }

  /** @param {ThreadSummary} thread */
  async #rename({ threadId, title: value }) {
    const title = await askForText({ title: "Rename conversation", label: "Title", action: "Rename", value });
    if (!title) return;
    this.#show([await (await this.#connection.client()).threads.rename(threadId, title)]);
    this.#shown.get(threadId)?.row.querySelector("button")?.focus();
  }

  /** @param {ThreadSummary} thread */
  async #delete({ threadId, title }) {
    const text = `“${title || "Untitled"}” will be deleted for good.`;
    if (!(await confirmLoss({ title: "Delete conversation?", text, action: "Delete" }))) return;
    await (await this.#connection.client()).threads.delete(threadId);
    this.#drop(threadId);
    byId("new-chat").focus();
    announce("Deleted");
    await this.#handlers.onDelete(threadId);
  }
}
