import { button, byId, element } from "./dom.js";
import { iconButton } from "./icons.js";

const MAX_SHOWN = 3;

/**
 * A sentence from an error, whose message is in the gateway's lower-case style.
 * @param {unknown} error
 */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

/** @param {string} topic */
export function dismissNotice(topic) {
  for (const notice of [...byId("notices").children]) {
    if (notice.getAttribute("data-topic") === topic) notice.remove();
  }
}

/**
 * Stays until it is dismissed, or replaced by another on the same topic.
 * @param {string} text
 * @param {{topic?: string, tone?: "error" | "warning", action?: {label: string, run: () => unknown}}} [options]
 */
export function showNotice(text, { topic = text, tone = "warning", action } = {}) {
  dismissNotice(topic);
  const notice = element("div", { class: `notice ${tone}`, role: "alert", "data-topic": topic }, element("p", {}, text));
  const dismiss = () => {
    notice.remove();
    byId("message").focus();
  };
  if (action) notice.append(button(action.label, reporting(action.run)));
  notice.append(iconButton("close", "Dismiss", dismiss));
  const notices = byId("notices");
  notices.append(notice);
  if (notices.childElementCount > MAX_SHOWN) notices.firstElementChild?.remove();
}

/**
 * Wraps an event handler, so that its failure is shown.
 * @template {unknown[]} Args
 * @param {(...args: Args) => unknown} work
 * @returns {(...args: Args) => Promise<void>}
 */
export function reporting(work) {
  return async (...args) => {
    try {
      await work(...args);
    } catch (error) {
      showNotice(sentence(error), { tone: "error" });
    }
  };
}
