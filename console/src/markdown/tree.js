/**
 * What the parser makes. Tags and attribute names come from its code, never from the text.
 * @typedef {string | Branch} Tree
 * @typedef {{tag: string, attributes: Record<string, string>, children: Tree[]}} Branch
 */

/**
 * @param {string} tag
 * @param {Tree[]} children
 * @param {Record<string, string>} [attributes]
 * @returns {Branch}
 */
export const branch = (tag, children, attributes = {}) => ({ tag, attributes, children });

/**
 * @param {Tree} tree
 * @returns {Node}
 */
function build(tree) {
  if (typeof tree === "string") return document.createTextNode(tree);
  const node = document.createElement(tree.tag);
  for (const [name, value] of Object.entries(tree.attributes)) node.setAttribute(name, value);
  for (const child of tree.children) node.appendChild(build(child));
  return node;
}

/**
 * @param {Branch} a
 * @param {Branch} b
 */
function isSameElement(a, b) {
  return a.tag === b.tag && JSON.stringify(a.attributes) === JSON.stringify(b.attributes);
}

/**
 * Turns the last children of `parent`, which show `before`, into `after`. It touches only what
 * differs, so a long paragraph or table costs no more than its new text, and a selection survives.
 * @param {Node} parent
 * @param {Tree[]} before
 * @param {Tree[]} after
 */
export function patch(parent, before, after) {
  const first = parent.childNodes.length - before.length;
  for (const [index, tree] of after.entries()) {
    const [old, node] = [before[index], parent.childNodes[first + index]];
    if (old === tree) continue;
    if (old === undefined) {
      parent.appendChild(build(tree));
    } else if (node instanceof Text && typeof tree === "string" && tree.startsWith(node.data)) {
      node.appendData(tree.slice(node.length));
    } else if (typeof old !== "string" && typeof tree !== "string" && isSameElement(old, tree)) {
      patch(node, old.children, tree.children);
    } else {
      node.replaceWith(build(tree));
    }
  }
  for (let extra = before.length - after.length; extra > 0; extra--) parent.lastChild?.remove();
}
