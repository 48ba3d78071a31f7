/** @import { RunRecord } from "./wire.js" */

/** The text that a run's records add up to. */
export class RunText {
  value = "";
  /** Where in the text each step begins, by its index. @type {Map<number, number>} */
  #starts = new Map();

  /** @param {RunRecord} record */
  add(record) {
    if (record.type === "token") this.value += record.text;
    if (record.type === "step_restarted") this.value = this.value.slice(0, this.#starts.get(record.index));
    if (record.type === "step" || record.type === "step_restarted") this.#starts.set(record.index, this.value.length);
  }
}
