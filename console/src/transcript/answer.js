import { copy } from "../clipboard.js";
import { announce, button, byId, element } from "../dom.js";
import { sentence } from "../notices.js";
import { count } from "../wording.js";
import { userMessage } from "./content.js";
import { recordedCalls } from "./recorded-calls.js";
import { Run } from "./run.js";

/** @import { Content, EarlierCall, Turn, TurnEnd, TurnEvent, Usage } from "../../../sdk/js/src/index.js" */

/** @type {Record<Exclude<TurnEnd, "completed">, [words: string, tone: "" | "warning" | "error"]>} */
const ENDS = {
  interrupted: ["Stopped.", ""],
  length: ["The answer was cut off at the model's limit.", "warning"],
  max_steps: ["The turn reached its limit of steps.", "error"],
  error: ["The turn failed.", "error"],
};

/** The agent's side of one turn, with its progress and usage beneath. */
export class Answer {
  /** Whether the runtime took the turn, which puts it in the thread. */
  hasBegun = false;
  /** Unset for a turn that was saved without a stop reason. @type {boolean | undefined} */
  #isWhole;
  #isCut = false;
  /** @type {HTMLElement | undefined} */
  #earlier;
  #tokens = { prompt: 0, completion: 0, cached: 0 };
  #progress = element("span", { class: "status", "data-tone": "busy" });
  #usage = element("span", { class: "usage" });
  #footer = element("footer", {}, this.#progress, this.#usage);
  #approvals;

  /** @param {import("../approvals.js").Approvals} [approvals] */
  constructor(approvals) {
    this.#approvals = approvals;
    this.run = new Run(approvals);
    this.element = element("article", { class: "answer", "aria-label": "Agent" }, this.run.element, this.#footer);
  }

  get isRunning() {
    return this.element.ariaBusy === "true";
  }

  /**
   * Shows a turn to its end. A failure is shown too, and not thrown.
   * @param {Promise<Turn>} starting
   * @returns {Promise<unknown>} Why the turn was refused, or its end is not known, if so.
   */
  async follow(starting) {
    this.element.ariaBusy = "true";
    this.#progress.textContent = "Working";
    try {
      const turn = await starting;
      for await (const event of turn) this.#show(event);
      const { stopReason, error } = await turn.result;
      this.showEnd(stopReason === "completed" && this.#isCut ? "length" : stopReason, error);
      if (stopReason !== "error") announce(stopReason === "interrupted" ? "Stopped" : `The agent answered: ${this.run.text.slice(0, 300)}`);
    } catch (error) {
      this.showEnd("error", error);
      return error;
    } finally {
      this.#approvals?.clear();
      this.end();
    }
  }

  /**
   * @param {TurnEnd} reason
   * @param {unknown} [error]
   */
  showEnd(reason, error) {
    this.#isWhole = reason === "completed";
    if (reason === "completed") return;
    const [words, tone] = ENDS[reason];
    const detail = error ? sentence(error) : "";
    this.run.remark(tone === "error" ? detail || words : `${words} ${detail}`.trim(), tone);
  }

  end() {
    this.run.end();
    this.#progress.remove();
    this.element.ariaBusy = null;
    const copyButton = button("Copy", () => copy(this.run.text, copyButton), "quiet");
    copyButton.ariaLabel = "Copy the answer";
    if (this.run.text) this.#footer.append(copyButton);
  }

  /** Without `onEdit`, the answer cannot be replaced, so a whole one gets no offer. @param {{onAgain: () => unknown, onEdit?: () => unknown}} handlers */
  offerAgain({ onAgain, onEdit }) {
    /** @type {(label: string, action: () => unknown) => HTMLElement} */
    const offer = (label, action) => {
      const choose = () => {
        byId("message").focus();
        action();
      };
      return button(label, choose, "quiet again");
    };
    const isWhole = this.#isWhole ?? this.run.text !== "";
    if (onEdit || !isWhole) this.#footer.append(offer(isWhole ? "Regenerate" : "Try again", onAgain));
    if (onEdit) this.#footer.append(offer("Edit the question", onEdit));
  }

  /** @param {Content} content */
  addSteering(content) {
    const message = userMessage(content);
    message.append(element("small", {}, "Steering, for the agent's next step"));
    this.run.element.append(message);
  }

  /** @param {EarlierCall[]} calls those that ran in other attempts at this turn */
  showEarlierCalls(calls) {
    this.#earlier?.remove();
    if (calls.length === 0) return;
    this.#earlier = recordedCalls(calls, "from other attempts at this question");
    this.element.prepend(this.#earlier);
  }

  /** @param {TurnEvent} event */
  #show(event) {
    this.hasBegun = true;
    this.run.show(event);
    if (event.type === "parked") this.#progress.textContent = "Waiting for subagents";
    if (event.type === "step") this.#progress.textContent = "Working";
    if (event.type === "done") this.#isCut = event.stop_reason === "length";
    const inner = event.type === "subagent" ? event.event : event;
    if (inner.type === "turn_usage") this.#count(inner.usage);
  }

  /** @param {Usage} usage */
  #count(usage) {
    const prompt = (this.#tokens.prompt += usage.prompt_tokens ?? 0);
    const completion = (this.#tokens.completion += usage.completion_tokens ?? 0);
    const cached = (this.#tokens.cached += usage.cached_tokens ?? 0);
    const cachedNote = cached ? ` (${count(cached)} cached)` : "";
    if (prompt || completion) this.#usage.textContent = `${count(prompt)} tokens in${cachedNote}, ${count(completion)} out`;
  }
}
