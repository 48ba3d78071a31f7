import { parseInline } from "./inline.js";
import { branch } from "./tree.js";

/** @import { Branch } from "./tree.js" */
/** @typedef {(lines: string[], start: number, depth: number) => {tree: Branch, end: number} | null} Reader */

/** Each level of nesting parses its lines again, so a cap on depth keeps the time linear. */
const MAX_DEPTH = 8;
const FENCE = /^( {0,3})(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})[ \t]/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|\t)/;

/** @param {string} line */
const isBlank = (line) => line.trim() === "";
/** @param {string} line */
const indentOf = (line) => line.length - line.trimStart().length;
/** @param {string} line */
const isRule = (line) => /^ {0,3}[-*_]/.test(line) && /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
/** @param {string} line */
const startsBlock = (line) => fenceOf(line) || isRule(line) || [HEADING, QUOTE, ITEM].some((it) => it.test(line));

/** @param {string} line */
function fenceOf(line) {
  const [whole, indent, mark] = FENCE.exec(line) ?? [];
  if (!whole) return null;
  const info = line.slice(whole.length).trim();
  return info.includes("`") ? null : { indent: indent.length, mark, info };
}

/** @type {Reader} */
function readFence(lines, start) {
  const fence = fenceOf(lines[start]);
  if (!fence) return null;
  const code = [];
  let end = start + 1;
  while (end < lines.length) {
    const line = lines[end++];
    const closing = fenceOf(line);
    if (closing?.info === "" && closing.mark.startsWith(fence.mark)) break;
    code.push(line.slice(Math.min(fence.indent, indentOf(line))));
  }
  const header = branch("header", [
    branch("span", [fence.info.split(" ", 1)[0].slice(0, 24) || "text"]),
    branch("button", ["Copy"], { type: "button", class: "quiet copy-code" }),
  ]);
  const body = branch("pre", [branch("code", [code.join("\n")])]);
  return { tree: branch("div", [header, body], { class: "code" }), end };
}

/** @type {Reader} */
function readHeading(lines, start) {
  const level = HEADING.exec(lines[start])?.[1].length;
  if (!level) return null;
  // The page's own title is its only h1.
  const tree = branch(`h${Math.min(level + 1, 6)}`, parseInline(lines[start].trim().slice(level).trim()));
  return { tree, end: start + 1 };
}

/** @type {Reader} */
const readRule = (lines, start) => (isRule(lines[start]) ? { tree: branch("hr", []), end: start + 1 } : null);

/**
 * @param {string[]} lines
 * @param {number} depth
 */
const parseNested = (lines, depth) => parseBlocks(lines, depth + 1).map((block) => block.tree);

/** @type {Reader} */
function readQuote(lines, start, depth) {
  let end = start;
  while (end < lines.length && QUOTE.test(lines[end])) end++;
  if (end === start) return null;
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { tree: branch("blockquote", parseNested(inner, depth)), end };
}

/** @type {Reader} */
function readList(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return null;
  const items = [];
  let end = start;
  while (end < lines.length) {
    const item = ITEM.exec(lines[end]);
    if (!item || !item[2] !== !first[2] || isRule(lines[end])) break;
    const inner = [lines[end].slice(item[0].length).replace(/^\[ \] /, "☐ ").replace(/^\[x\] /i, "☑ ")];
    // Models often indent by two under `1.`, which is less than the standard asks for.
    while (++end < lines.length && (isBlank(lines[end]) || indentOf(lines[end]) >= item[1].length + 2)) {
      inner.push(lines[end].slice(Math.min(item[0].length, indentOf(lines[end]))));
    }
    items.push(branch("li", parseNested(inner, depth)));
  }
  return { tree: first[2] ? branch("ol", items, { start: first[2] }) : branch("ul", items), end };
}

/** @param {string} line */
function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * Each column's alignment, if a table starts here.
 * @param {string[]} lines
 * @param {number} start
 */
function columnsAt(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return null;
  const rules = cellsOf(lines[start + 1]);
  if (!rules.every((rule) => /^:?-+:?$/.test(rule)) || rules.length !== cellsOf(lines[start]).length) return null;
  return rules.map((rule) => (!rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right"));
}

/** @type {Reader} */
function readTable(lines, start) {
  const columns = columnsAt(lines, start);
  if (!columns) return null;
  /** @type {(line: string, tag: string) => Branch} */
  const row = (line, tag) => {
    const cells = cellsOf(line).slice(0, columns.length);
    return branch("tr", cells.map((cell, index) => branch(tag, parseInline(cell), { class: columns[index] })));
  };
  const rows = [];
  let end = start + 2;
  while (lines[end]?.includes("|")) rows.push(row(lines[end++], "td"));
  const table = branch("table", [branch("thead", [row(lines[start], "th")]), branch("tbody", rows)]);
  return { tree: branch("div", [table], { class: "table" }), end };
}

/**
 * @param {string[]} lines
 * @param {number} start
 */
function readParagraph(lines, start) {
  let end = start + 1;
  while (end < lines.length && !isBlank(lines[end]) && !startsBlock(lines[end]) && !columnsAt(lines, end)) end++;
  return { tree: branch("p", parseInline(lines.slice(start, end).join("\n").trim())), end };
}

/**
 * Returns each block with the number of its first line.
 * @param {string[]} lines
 * @returns {{tree: Branch, start: number}[]}
 */
export function parseBlocks(lines, depth = 0) {
  const readers = depth < MAX_DEPTH ? [readFence, readHeading, readRule, readQuote, readList, readTable] : [];
  const blocks = [];
  for (let start = 0; start < lines.length; start++) {
    if (isBlank(lines[start])) continue;
    let block = null;
    for (const read of readers) block ??= read(lines, start, depth);
    block ??= readParagraph(lines, start);
    blocks.push({ tree: block.tree, start });
    start = block.end - 1;
  }
  return blocks;
}
