// Which saved messages another attempt at a turn replaces.

import { JangateError } from "../../sdk/js/src/index.js";

/** @import { HistoryChange, ThreadMessage } from "../../sdk/js/src/index.js" */

/**
 * What the page knows. Each id is that of a turn's first message.
 * @typedef {object} PageView
 * @property {(string | undefined)[]} attempts at the turn that is asked again
 * @property {(string | undefined)[]} earlier the turns before it that the runtime took, in order
 * @property {boolean} hasBegun whether the runtime took one of the attempts
 */

/** The thread ends with a turn that this page has not shown. */
class StalePage extends Error {}

/** Whether the thread has changed since the page read it, as the page or the runtime found. @param {unknown} error */
export const isStale = (error) => error instanceof StalePage || (error instanceof JangateError && error.kind === "history_changed");

/** @param {ThreadMessage} message */
export const isQuestion = ({ role, origin }) => role === "user" && !origin;

/**
 * Whether a message is a steer that no model answered. An unsaved attempt leaves its steer after the old turn's end.
 * @param {ThreadMessage[]} messages
 * @param {number} index
 */
const isLeftOver = (messages, index) =>
  messages[index].origin === "steer" && !messages[index].stop_reason && messages[index + 1]?.role !== "assistant";

/**
 * An app can also start a turn with a note.
 * @param {ThreadMessage} message
 * @param {number} index
 * @param {ThreadMessage[]} messages
 */
export function startsTurn(message, index, messages) {
  if (index === 0 || isQuestion(message)) return true;
  if (message.role !== "user" || isLeftOver(messages, index)) return false;
  let before = index - 1;
  while (before > 0 && isLeftOver(messages, before)) before--;
  return Boolean(messages[before].stop_reason);
}

/**
 * Only the thread's last turn is ever replaced.
 * @param {ThreadMessage[]} saved the whole thread, as it is now
 * @param {PageView} page
 * @returns {HistoryChange | undefined}
 */
export function replacement(saved, { attempts, earlier, hasBegun }) {
  const [keep, expect] = [saved.findLastIndex(startsTurn), saved.length];
  const last = saved[keep]?.id ?? undefined;
  if (last && attempts.includes(last)) return { keep, expect };
  if (last && !earlier.includes(last)) throw new StalePage();
  // After a failed save, the session has messages that the thread lacks. They are dropped only if all are this turn's.
  return hasBegun && last === earlier.at(-1) ? { keep: expect, expect } : undefined;
}
