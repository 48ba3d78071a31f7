import { element, oncePerFrame } from "../dom.js";
import { copy } from "../clipboard.js";
import { parseBlocks } from "./blocks.js";
import { patch } from "./tree.js";

/** An unfinished line can still join the block before its own, as `2` does when it becomes `2. `. */
const OPEN_BLOCKS = 2;

/** Markdown that arrives in pieces. Blocks that can no longer change are never parsed again. */
export class MarkdownView {
  element = element("div", { class: "markdown" });
  #openText = "";
  /** @type {import("./tree.js").Tree[]} */
  #openTrees = [];
  #isStale = false;
  #flushSoon = oncePerFrame(() => this.flush());

  constructor() {
    this.element.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLElement) || !target.matches(".copy-code")) return;
      copy(target.closest(".code")?.querySelector("code")?.textContent ?? "", target);
    });
  }

  /** @param {string} text */
  append(text) {
    this.#openText += text.replaceAll("\r", "");
    this.#isStale = true;
    this.#flushSoon();
  }

  flush() {
    if (!this.#isStale) return;
    this.#isStale = false;
    const lines = this.#openText.split("\n");
    const blocks = parseBlocks(lines);
    patch(this.element, this.#openTrees, blocks.map((block) => block.tree));
    const open = blocks.slice(-OPEN_BLOCKS);
    this.#openTrees = open.map((block) => block.tree);
    this.#openText = lines.slice(open[0]?.start).join("\n");
  }
}
