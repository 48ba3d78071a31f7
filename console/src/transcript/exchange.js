import { Answer } from "./answer.js";
import { userMessage } from "./content.js";

/** @import { Content, ThreadMessage } from "../../../sdk/js/src/index.js" */

/** One attempt at a turn, on the page: a question and its answer. */
export class Exchange {
  /** The earlier attempts that this one is to replace. They are hidden while it runs. @type {Exchange[]} */
  rivals = [];
  /** False once the thread is known not to hold it. */
  mayBeSaved = true;
  #question;

  /**
   * @param {string | undefined} id of its first message, in the thread
   * @param {Content | null} input null if it has no question to show
   * @param {import("../approvals.js").Approvals} [approvals]
   */
  constructor(id, input, approvals) {
    this.id = id;
    this.input = input;
    this.answer = new Answer(approvals);
    this.#question = input === null ? null : userMessage(input);
    this.elements = this.#question ? [this.#question, this.answer.element] : [this.answer.element];
  }

  /** @param {Exchange[]} rivals */
  challenge(rivals) {
    this.rivals = rivals;
    for (const rival of rivals) rival.#setHidden(true);
  }

  /**
   * Removes the earlier attempts that this one replaced, and shows again any that the thread kept.
   * @param {ThreadMessage[] | null} saved the thread after this attempt, if that is known
   */
  settle(saved) {
    for (const attempt of saved ? [...this.rivals, this] : []) {
      const question = saved?.find(({ id }) => id === attempt.id);
      attempt.mayBeSaved = Boolean(question);
      attempt.answer.showEarlierCalls(question?.earlier_calls ?? []);
    }
    for (const rival of this.rivals) {
      if (rival.mayBeSaved) rival.#setHidden(false);
      else for (const element of rival.elements) element.remove();
    }
    this.rivals = this.rivals.filter((rival) => rival.mayBeSaved);
    const kept = this.rivals.at(-1);
    if (!kept || this.mayBeSaved) return;
    if (kept.input === this.input) this.#question?.remove();
    this.answer.run.remark("This attempt is not saved. The conversation keeps the one above.");
  }

  /** @param {boolean} isHidden */
  #setHidden(isHidden) {
    for (const element of this.elements) element.hidden = isHidden;
  }
}
