// One pass with a stack of open marks. No pattern here can scan the same text many times over.

import { branch } from "./tree.js";

/** @import { Tree } from "./tree.js" */

const MAX_OPEN_MARKS = 16;
const SPECIAL = /\\[!-/:-@[-`{-~]|`+|\*+|_+|~~|!?\[|\]|<(?:https?|mailto):[^\s<>]+>|\bhttps?:\/\/[^\s<>[\]`*]+/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]*\)){1,2048})(?: "[^"\n]{0,256}")?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** @param {string} address */
function safeAddress(address) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  try {
    return new URL(address).href;
  } catch {
    return null;
  }
}

/**
 * @param {Tree} tree
 * @returns {Tree[]}
 */
function withoutLinks(tree) {
  if (typeof tree === "string") return [tree];
  const children = tree.children.flatMap(withoutLinks);
  return tree.tag === "a" ? children : [{ ...tree, children }];
}

/**
 * @param {string} address
 * @param {Tree[]} label
 */
function link(address, label) {
  const href = safeAddress(address);
  if (!href) return branch("span", label);
  return branch("a", label.flatMap(withoutLinks), { href, title: href, target: "_blank", rel: "noopener noreferrer" });
}

/**
 * A bare address, less the punctuation of the sentence around it.
 * @param {string} address
 */
function trimAddress(address) {
  const punctuation = address.includes("(") ? ".,;:!?'\"_~" : ".,;:!?'\"_~)";
  let end = address.length;
  while (punctuation.includes(address[end - 1])) end--;
  return address.slice(0, end);
}

/**
 * Maps the place of each run of backticks to that of the next run of its length.
 * @param {string} text
 */
function pairBackticks(text) {
  /** @type {Map<number, number>} */
  const pairs = new Map();
  const lastOfLength = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    if (lastOfLength.has(run.length)) pairs.set(lastOfLength.get(run.length), index);
    lastOfLength.set(run.length, index);
  }
  return pairs;
}

/** @param {Tree[]} trees */
function joinText(trees) {
  /** @type {Tree[]} */
  const joined = [];
  for (const tree of trees) {
    const last = joined.at(-1);
    if (typeof tree === "string" && typeof last === "string") joined[joined.length - 1] = last + tree;
    else if (tree !== "") joined.push(tree);
  }
  return joined;
}

/** Output so far. An open mark is plain text in it until something closes the mark. */
class Spans {
  /** @type {Tree[]} */
  trees = [];
  /** @type {{mark: string, place: number}[]} */
  #open = [];

  /** @param {string} mark */
  open(mark) {
    if (this.#open.length < MAX_OPEN_MARKS) this.#open.push({ mark, place: this.trees.length });
    this.trees.push(mark);
  }

  /**
   * The depth of the innermost open mark that ends with `character`, or -1.
   * @param {string} character
   */
  #innermost(character) {
    let depth = this.#open.length - 1;
    while (depth >= 0 && !this.#open[depth].mark.endsWith(character)) depth--;
    return depth;
  }

  /** @param {number} depth */
  #close(depth) {
    const [{ mark, place }] = this.#open.splice(depth);
    return { mark, children: joinText(this.trees.splice(place).slice(1)) };
  }

  /**
   * @param {string} run
   * @param {string} before the character in front of it
   * @param {string} after
   */
  emphasis(run, before, after) {
    const isInWord = run[0] === "_" && WORD.test(before) && WORD.test(after);
    if (isInWord || run.length > 3) return void this.trees.push(run);
    const canOpen = after.trim() !== "";
    while (run && before.trim()) {
      const depth = this.#innermost(run[0]);
      // In `*a**b**c*`, the first `**` opens.
      if (depth < 0 || (WORD.test(after) && this.#open[depth].mark.length + run.length === 3)) break;
      const { mark, children } = this.#close(depth);
      const used = Math.min(mark.length, run.length, 2);
      if (mark.length > used) this.open(mark.slice(used));
      this.trees.push(branch(run[0] === "~" ? "del" : used === 2 ? "strong" : "em", children));
      run = run.slice(used);
    }
    if (run && canOpen) this.open(run);
    else this.trees.push(run);
  }

  /**
   * Returns whether the bracket ended a link.
   * @param {string | undefined} address
   */
  closeBracket(address) {
    const depth = this.#innermost("[");
    if (depth < 0 || !address) {
      if (depth >= 0) this.#open.splice(depth, 1);
      this.trees.push("]");
      return false;
    }
    const { mark, children } = this.#close(depth);
    // Loading an image would tell its host whatever the model put in the address.
    if (mark === "![") children.unshift(children.length ? "Image: " : "Image");
    this.trees.push(link(address, children.length ? children : [address]));
    return true;
  }
}

/** @param {string} text */
export function parseInline(text) {
  const [spans, backticks] = [new Spans(), pairBackticks(text)];
  let at = 0;
  for (;;) {
    SPECIAL.lastIndex = at;
    const found = SPECIAL.exec(text);
    spans.trees.push(text.slice(at, found?.index));
    if (!found) return joinText(spans.trees);
    const { 0: token, index } = found;
    at = index + token.length;
    if (token[0] === "\\") {
      spans.trees.push(token[1]);
    } else if (token[0] === "`") {
      const end = backticks.get(index);
      spans.trees.push(end === undefined ? token : branch("code", [text.slice(at, end).trim()]));
      if (end !== undefined) at = end + token.length;
    } else if (token[0] === "<") {
      spans.trees.push(link(token.slice(1, -1), [token.slice(1, -1)]));
    } else if (token[0] === "h") {
      const address = trimAddress(token);
      spans.trees.push(link(address, [address]), token.slice(address.length));
    } else if (token === "]") {
      DESTINATION.lastIndex = at;
      if (spans.closeBracket(DESTINATION.exec(text)?.[1])) at = DESTINATION.lastIndex;
    } else if (token.endsWith("[")) {
      spans.open(token);
    } else {
      spans.emphasis(token, text[index - 1] ?? "", text[at] ?? "");
    }
  }
}
