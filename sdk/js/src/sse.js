import { JangateError } from "./errors.js";

/** @typedef {{ name: string, id: string, data: string }} SseEvent */

/** Twice the gateway's default for `limits.max_runtime_frame`. */
const MAX_EVENT_LENGTH = 128 * 1024 * 1024;

/** Parses server-sent events, and bounds their size. `EventSource` can do neither that nor send a token. */
export class SseParser {
  #decoder = new TextDecoder();
  #unfinishedLine = "";
  #endedWithReturn = false;
  /** @type {string[]} */
  #data = [];
  #dataLength = 0;
  #name = "";
  #id = "";

  /** Gives the events that these bytes complete. @param {Uint8Array} bytes @returns {Generator<SseEvent>} */
  *push(bytes) {
    const text = this.#decoder.decode(bytes, { stream: true });
    if (!text) return;
    const lines = text.slice(this.#endedWithReturn && text.startsWith("\n") ? 1 : 0).split(/\r\n|\r|\n/);
    this.#endedWithReturn = text.endsWith("\r");
    lines[0] = this.#unfinishedLine + lines[0];
    this.#unfinishedLine = lines.pop() ?? "";
    for (const line of lines) {
      if (line) this.#addField(line);
      else yield* this.#finishEvent();
    }
    if (this.#dataLength + this.#unfinishedLine.length > MAX_EVENT_LENGTH) {
      throw new JangateError("an event is larger than 128 MiB", { kind: "reply_too_large" });
    }
  }

  /** @param {string} line */
  #addField(line) {
    const colon = line.includes(":") ? line.indexOf(":") : line.length;
    const [field, value] = [line.slice(0, colon), line.slice(colon + (line[colon + 1] === " " ? 2 : 1))];
    if (field === "event") this.#name = value;
    if (field === "id") this.#id = value;
    if (field !== "data") return;
    this.#data.push(value);
    this.#dataLength += line.length;
  }

  #finishEvent() {
    const events = this.#data.length > 0 ? [{ name: this.#name, id: this.#id, data: this.#data.join("\n") }] : [];
    [this.#name, this.#data, this.#dataLength] = ["", [], 0];
    return events;
  }
}
