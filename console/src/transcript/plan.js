import { element } from "../dom.js";
import { revealed } from "../wording.js";

/** @import { PlanEntry } from "../../../sdk/js/src/index.js" */

/** @type {Record<PlanEntry["status"], string>} */
const STATUSES = { pending: "To do", in_progress: "In progress", completed: "Done" };

/** An agent's plan, as a checklist. */
export class PlanView {
  element = element("section", { class: "plan", "aria-label": "Plan" });

  /** @param {PlanEntry[]} entries in place of any earlier ones */
  show(entries) {
    const items = entries.map(({ content, status }) => {
      const mark = element("span", { class: "mark", role: "img", "aria-label": STATUSES[status] });
      return element("li", { "data-status": status }, mark, revealed(content));
    });
    const done = entries.filter(({ status }) => status === "completed").length;
    const header = element("header", {}, element("strong", {}, "Plan"), element("small", {}, `${done} of ${entries.length} done`));
    this.element.replaceChildren(header, element("ol", {}, ...items));
    this.element.hidden = entries.length === 0;
  }
}
