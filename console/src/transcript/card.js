import { element } from "../dom.js";
import { icon } from "../icons.js";

/** A line that opens to show more: a tool call or a subagent. */
export class Card {
  gist = element("span", { class: "gist clipped" });
  body = element("div", { class: "card-body" });
  isFinished = false;
  #status = element("span", { class: "status" });
  #isReadersChoice = false;

  /**
   * @param {"tool" | "agent"} kind
   * @param {string} name
   */
  constructor(kind, name) {
    const summary = element("summary", {}, icon(kind), element("strong", { class: "clipped" }, name), this.gist, this.#status);
    summary.addEventListener("click", () => (this.#isReadersChoice = true));
    this.element = element("details", { class: `card ${kind}` }, summary, this.body);
  }

  /**
   * @param {string} label
   * @param {"busy" | "waiting" | "good" | "bad" | "plain"} tone
   */
  setStatus(label, tone) {
    if (this.#status.textContent === label) return;
    this.#status.textContent = label;
    this.#status.dataset.tone = tone;
    this.isFinished = tone !== "busy" && tone !== "waiting";
  }

  /** Opens the card, unless the reader has opened or closed it by hand. */
  reveal() {
    if (!this.#isReadersChoice && !this.element.open) this.element.open = true;
  }
}
