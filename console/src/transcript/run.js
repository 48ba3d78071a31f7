import { element } from "../dom.js";
import { downloadButton } from "../files.js";
import { MarkdownView } from "../markdown/view.js";
import { Card } from "./card.js";
import { PlanView } from "./plan.js";
import { ToolCard } from "./tool-card.js";

/** @import { Approvals } from "../approvals.js" */
/** @import { PermissionRequest, PlanEntry, TurnEvent } from "../../../sdk/js/src/index.js" */

const COMPACTION = {
  started: "Summarising older messages to make room.",
  finished: "Older messages were summarised.",
  failed: "Older messages could not be summarised.",
};

/** Draws the events of one agent: the turn's own, or a subagent's inside its card. */
export class Run {
  element = element("div", { class: "run" });
  /** Its answer as Markdown. */
  text = "";
  /** Once the user has asked for a stop, a subagent that ends early has not failed. */
  isStopping = false;
  /** @type {{kind: "token" | "reasoning", view: MarkdownView} | null} */
  #prose = null;
  /** @type {Map<string, ToolCard>} */
  #calls = new Map();
  /** @type {Map<string, {card: Card, run: Run}>} */
  #subagents = new Map();
  /** @type {Map<ToolCard | undefined, string | undefined>} */
  #requestIds = new Map();
  /** @type {PlanView | undefined} */
  #plan;
  #approvals;
  #name;

  /**
   * @param {Approvals} [approvals]
   * @param {string} [name] if it is a subagent
   */
  constructor(approvals, name) {
    this.#approvals = approvals;
    this.#name = name;
  }

  /** @param {TurnEvent} event */
  show(event) {
    switch (event.type) {
      case "token":
      case "reasoning":
        return this.#write(event.type, event.text);
      case "step":
        return this.#endProse();
      case "plan":
        return this.#showPlan(event.entries);
      case "tool_call_started":
        return this.#openCall(event);
      case "tool_call_args_delta":
        return this.#calls.get(event.id)?.stream(event.delta);
      case "tool_call":
        return this.#openCall(event).setArguments(event.args);
      case "permission_request":
        return this.#awaitApproval(event);
      case "tool_output_delta":
        this.#calls.get(event.id)?.reveal();
        this.#calls.get(event.id)?.setStatus("Running", "busy");
        return this.#calls.get(event.id)?.stream(event.delta);
      case "tool_result":
        return this.finishCall(event.id, { ...event, status: event.status ?? (event.is_error ? "error" : "ok") });
      case "tool_details":
        return this.#calls.get(event.id)?.showDetails(event.details);
      case "file":
        return this.element.append(downloadButton(event));
      case "subagent_plan":
        return event.pending.length && this.remark(`Waiting for an earlier phase: ${event.pending.map((it) => it.name).join(", ")}`);
      case "subagent_queued":
        return this.#subagent(event).card.setStatus("Queued", "waiting");
      case "subagent_start":
        this.#subagent(event).card.reveal();
        return this.#subagent(event).card.setStatus("Working", "busy");
      case "subagent":
        return void this.#subagent(event).run.show(event.event);
      case "subagent_end":
        return this.#endSubagent(event);
      case "agent_message":
        return this.remark(`${event.from} to ${event.to}: ${event.text}`);
      case "notice":
        return this.remark(event.text, "warning");
      case "retry":
        return this.remark(`Trying again${event.delay_ms ? ` in ${Math.ceil(event.delay_ms / 1000)} s` : ""} (${event.attempt} of ${event.max_attempts}): ${event.reason}`, "warning");
      case "compaction":
        return this.remark(COMPACTION[event.phase]);
    }
  }

  /**
   * @param {string} text
   * @param {"" | "warning" | "error"} [tone]
   */
  remark(text, tone = "") {
    this.element.append(element("p", { class: `remark ${tone}`, ...(tone === "error" && { role: "alert" }) }, text));
  }

  /**
   * @param {string} callId
   * @param {import("./tool-card.js").CallResult} result
   */
  finishCall(callId, result) {
    this.#withdrawApproval(this.#calls.get(callId));
    this.#calls.get(callId)?.finish(result);
  }

  /** Closes the open text, approvals and cards, since no more events will come. */
  end() {
    this.#endProse();
    for (const card of this.#requestIds.keys()) this.#withdrawApproval(card);
    for (const card of this.#calls.values()) if (!card.isFinished) card.setStatus("Stopped", "plain");
    for (const { card, run } of this.#subagents.values()) {
      run.end();
      if (!card.isFinished) card.setStatus("Stopped", "plain");
    }
  }

  /**
   * @param {"token" | "reasoning"} kind
   * @param {string} text
   */
  #write(kind, text) {
    if (this.#prose?.kind !== kind) {
      this.#endProse();
      const view = new MarkdownView();
      const folded = () => element("details", { class: "reasoning", open: "" }, element("summary", {}, "Reasoning"), view.element);
      this.element.append(kind === "token" ? view.element : folded());
      if (kind === "token" && this.text) this.text += "\n\n";
      this.#prose = { kind, view };
    }
    if (kind === "token") this.text += text;
    this.#prose.view.append(text);
  }

  #endProse() {
    this.#prose?.view.flush();
    if (this.#prose?.kind === "reasoning") this.#prose.view.element.parentElement?.removeAttribute("open");
    this.#prose = null;
  }

  /** It stays where it first came. @param {PlanEntry[]} entries */
  #showPlan(entries) {
    if (!this.#plan) {
      this.#endProse();
      this.#plan = new PlanView();
      this.element.append(this.#plan.element);
    }
    this.#plan.show(entries);
  }

  /** @param {{id: string, name: string}} call */
  #openCall({ id, name }) {
    let card = this.#calls.get(id);
    // Some providers use the same ids in every reply.
    if (!card || card.isFinished) {
      this.#endProse();
      card = new ToolCard(name);
      this.#calls.set(id, card);
      this.element.append(card.element);
    }
    return card;
  }

  /** @param {PermissionRequest} request */
  #awaitApproval(request) {
    // Jan does not say which call it asks about, but it asks in their order.
    const firstOpen = () => [...this.#calls.values()].find((card) => !card.isFinished && card.name === request.tool_name);
    const card = this.#calls.get(request.tool_call_id ?? "") ?? firstOpen();
    card?.setStatus("Needs approval", "waiting");
    this.#requestIds.set(card, request.request_id);
    const onAnswer = () => card?.setStatus("Running", "busy");
    this.#approvals?.describe({ request, args: card?.args, subagent: this.#name, onAnswer });
  }

  /** @param {ToolCard | undefined} card */
  #withdrawApproval(card) {
    if (this.#requestIds.has(card)) this.#approvals?.withdraw(this.#requestIds.get(card));
    this.#requestIds.delete(card);
  }

  /** @param {{run_id: string, name: string, task?: string | null}} event */
  #subagent({ run_id, name, task }) {
    let subagent = this.#subagents.get(run_id);
    if (!subagent) {
      subagent = { card: new Card("agent", name), run: new Run(this.#approvals, name) };
      subagent.card.body.append(subagent.run.element);
      this.#subagents.set(run_id, subagent);
      this.element.append(subagent.card.element);
    }
    if (task) subagent.card.gist.textContent = subagent.card.gist.title = task;
    return subagent;
  }

  /** @param {{run_id: string, name: string, error?: string | null}} event */
  #endSubagent(event) {
    const { card, run } = this.#subagent(event);
    run.end();
    if (event.error && this.isStopping) return card.setStatus("Stopped", "plain");
    if (event.error) run.remark(event.error, "warning");
    card.setStatus(event.error ? "Failed" : "Done", event.error ? "bad" : "good");
  }
}
