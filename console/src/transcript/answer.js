import { copy } from "../clipboard.js";
import { announce, button, byId, element } from "../dom.js";
import { sentence } from "../notices.js";
import { count } from "../wording.js";
import { userMessage } from "./content.js";
import { Run } from "./run.js";

/** @import { Turn, TurnEvent, Usage } from "../../../sdk/js/src/index.js" */

/** The agent's side of one turn, with its progress and usage beneath. */
export class Answer {
  /** Whether the runtime took the turn, which puts it in the thread. */
  hasBegun = false;
  #hasFailed = false;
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

  /**
   * Shows a turn to its end. A failure is shown too, and not thrown.
   * @param {Promise<Turn>} starting
   */
  async follow(starting) {
    this.element.ariaBusy = "true";
    this.#progress.textContent = "Working";
    try {
      const turn = await starting;
      for await (const event of turn) this.#show(event);
      const { stopReason, error } = await turn.result;
      if (error) throw error;
      if (stopReason === "interrupted") this.run.remark("Stopped.");
      announce(stopReason === "interrupted" ? "Stopped" : `The agent answered: ${this.run.text.slice(0, 300)}`);
    } catch (error) {
      this.#hasFailed = true;
      this.run.remark(sentence(error), "error");
    }
    this.#approvals?.clear();
    this.end();
  }

  end() {
    this.run.end();
    this.#progress.remove();
    this.element.ariaBusy = null;
    const copyButton = button("Copy", () => copy(this.run.text, copyButton), "quiet");
    copyButton.ariaLabel = "Copy the answer";
    if (this.run.text) this.#footer.append(copyButton);
  }

  /** @param {() => unknown} onAgain */
  offerAgain(onAgain) {
    const again = () => {
      byId("message").focus();
      onAgain();
    };
    this.#footer.append(button(this.#hasFailed ? "Try again" : "Regenerate", again, "quiet again"));
  }

  /** @param {string} text */
  addSteering(text) {
    const message = userMessage(text);
    message.append(element("small", {}, "Steering, for the agent's next step"));
    this.run.element.append(message);
  }

  /** @param {TurnEvent} event */
  #show(event) {
    this.hasBegun = true;
    this.run.show(event);
    if (event.type === "parked") this.#progress.textContent = "Waiting for subagents";
    if (event.type === "step") this.#progress.textContent = "Working";
    if (event.type === "done" && event.stop_reason === "length") this.run.remark("The answer was cut off at the model's limit.", "warning");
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
