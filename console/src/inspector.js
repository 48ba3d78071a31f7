import { byId, element, oncePerFrame, typedById } from "./dom.js";
import { count, plural } from "./wording.js";

const MAX_FRAMES = 300;
const MAX_CHARACTERS = 8000;

/** @typedef {{isSent: boolean, label: string, isError: boolean, text: string, length: number, time: number, row?: HTMLElement}} Entry */

/** @param {Entry} entry */
function drawRow({ isSent, label, isError, text, length, time }) {
  const summary = element(
    "summary",
    {},
    element("span", { class: isSent ? "sent" : "", role: "img", "aria-label": isSent ? "Sent" : "Received" }, isSent ? "↑" : "↓"),
    element("span", { class: `clipped ${isError ? "failed" : ""}` }, label),
    element("time", {}, new Date(time).toTimeString().slice(0, 8)),
  );
  const details = element("details", {}, summary);
  const body = () => (length > text.length ? `${text}\n… and ${count(length - text.length)} more characters` : JSON.stringify(JSON.parse(text), null, 2));
  details.addEventListener("toggle", () => {
    if (details.childElementCount === 1) details.append(element("pre", {}, body()));
    details.scrollIntoView({ block: "nearest" });
  });
  return element("li", {}, details);
}

/** The latest frames on the socket. The SDK hides the token in them. While it is closed, it draws nothing. */
export class Inspector {
  /** @type {Entry[]} */
  #entries = [];
  #total = 0;
  #isPaused = false;
  #filter = typedById("frame-filter", HTMLInputElement);
  #drawSoon = oncePerFrame(() => this.#draw());

  constructor() {
    byId("open-inspector").addEventListener("click", this.#drawSoon);
    this.#filter.addEventListener("input", this.#drawSoon);
    byId("pause-frames").addEventListener("click", () => {
      this.#isPaused = !this.#isPaused;
      byId("pause-frames").ariaPressed = String(this.#isPaused);
    });
    byId("clear-frames").addEventListener("click", () => {
      [this.#entries, this.#total] = [[], 0];
      this.#drawSoon();
    });
  }

  /**
   * @param {string} direction
   * @param {any} frame
   */
  record(direction, frame) {
    if (this.#isPaused) return;
    const text = JSON.stringify(frame);
    const label = `${frame.method ?? (frame.error ? "error" : "result")}${frame.id === undefined ? "" : ` #${frame.id}`}`;
    // A plain slice would keep the whole of a large frame in memory.
    const kept = text.length > MAX_CHARACTERS ? [...text.slice(0, MAX_CHARACTERS)].join("") : text;
    this.#entries.push({ isSent: direction === "out", label, isError: "error" in frame, text: kept, length: text.length, time: Date.now() });
    if (this.#entries.length > MAX_FRAMES) this.#entries.shift();
    this.#total++;
    this.#drawSoon();
  }

  #draw() {
    if (byId("inspector").hidden) return;
    const list = byId("frames");
    const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 30;
    const wanted = this.#filter.value.toLowerCase();
    const matching = this.#entries.filter((entry) => !wanted || entry.text.toLowerCase().includes(wanted));
    /** @type {Set<Element>} */
    const rows = new Set(matching.map((entry) => (entry.row ??= drawRow(entry))));
    for (const row of [...list.children]) if (!rows.has(row)) row.remove();
    let next = list.firstElementChild;
    for (const row of rows) {
      if (row === next) next = next.nextElementSibling;
      else list.insertBefore(row, next);
    }
    byId("frames-note").textContent = `${rows.size} of ${plural(this.#total, "frame")}. The last ${MAX_FRAMES} are kept.`;
    if (isAtEnd) list.scrollTop = list.scrollHeight;
  }
}
