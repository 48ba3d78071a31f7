// How a call's name, arguments and diff look, on its card and in its approval.

import { element } from "../dom.js";
import { revealed } from "../wording.js";

/** @param {string} name as it is advertised */
export const toolLabel = (name) => name.replace(/^host__/, "").replace(/^mcp__(.+?)__/, "$1: ");

/** @param {string} text as the model wrote it, which may not be JSON */
export function parseArguments(text) {
  try {
    return JSON.parse(text);
  } catch {
    return { arguments: text };
  }
}

/** @param {unknown} args */
const entriesOf = (args) => (args && typeof args === "object" ? Object.entries(args) : []);

/** Each agent has names of its own for them. */
const TELLING_ARGUMENTS = ["command", "cmd", "pattern", "path", "filePath", "file_path", "url", "query", "name", "title"];

/**
 * The argument that best tells one call from another.
 * @param {unknown} args
 */
export function gistOf(args) {
  const entries = entriesOf(args).map(([name, value]) => /** @type {const} */ ([name, name === "command" && Array.isArray(value) ? value.join(" ") : value]));
  const texts = new Map(entries.filter(([, value]) => typeof value === "string"));
  const [first = ""] = texts.values();
  return revealed((TELLING_ARGUMENTS.map((name) => texts.get(name)).find((text) => text !== undefined) ?? first).slice(0, 200));
}

/** @param {unknown} args */
export function argumentsView(args) {
  const list = element("dl", { class: "arguments" });
  for (const [name, value] of entriesOf(args)) {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    list.append(element("dt", {}, revealed(name)), element("dd", {}, revealed(text)));
  }
  return list;
}

/** @param {string} diff in the unified format */
export function diffView(diff) {
  const view = element("pre", { class: "diff" });
  const lines = revealed(diff).replace(/\n$/, "").split("\n");
  // Elsewhere, a `---` is a removed `--`.
  /** @param {number} index */
  const namesFile = (index) => lines[index]?.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ") && (index === 0 || lines[index + 2]?.startsWith("@@"));
  // The call names its file, unless it changes several.
  const hidden = namesFile(0) && !lines.some((_, index) => index > 0 && namesFile(index)) ? 2 : 0;
  for (const [index, line] of lines.entries()) {
    const isHeading = line.startsWith("@@") || namesFile(index) || namesFile(index - 1);
    const tag = isHeading ? "span" : line.startsWith("+") ? "ins" : line.startsWith("-") ? "del" : "span";
    if (index >= hidden) view.append(element(tag, isHeading ? { class: "heading" } : {}, `${line}\n`));
  }
  return view;
}
