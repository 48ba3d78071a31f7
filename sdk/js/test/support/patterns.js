// The values and patterns of scenarios, as sdk/scenarios/README.md describes them.

/**
 * Replaces references and shorthands.
 * @param {any} value
 * @param {Record<string, any>} named
 * @returns {any}
 */
export function expand(value, named) {
  if (typeof value === "string" && value.startsWith("$")) {
    const [name, ...path] = value.slice(1).split(".");
    if (!(name in named)) throw new Error(`nothing is named ${name}`);
    return path.reduce((parent, key) => parent[key], named[name]);
  }
  if (Array.isArray(value)) return value.map((item) => expand(item, named));
  if (value === null || typeof value !== "object") return value;
  if ("js" in value) return expand(value.js, named);
  if ("repeat" in value) return value.repeat.repeat(value.times);
  if ("numbers" in value) return Array.from({ length: value.numbers }, (_, index) => index).join(" ");
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, expand(item, named)]));
}

/** @param {any} value @param {any} pattern @returns {boolean} */
export function matches(value, pattern) {
  if (pattern === null || typeof pattern !== "object") return (value ?? null) === pattern;
  if (value === null || value === undefined) return false;
  if (Array.isArray(pattern)) return value.length === pattern.length && pattern.every((item, index) => matches(value[index], item));
  const contains = (/** @type {string} */ regex) => new RegExp(regex).test(typeof value === "string" ? value : JSON.stringify(value));
  if ("match" in pattern) return contains(pattern.match);
  if ("lacks" in pattern) return !contains(pattern.lacks);
  if ("has" in pattern) return value.some((/** @type {unknown} */ item) => matches(item, pattern.has));
  if ("atLeast" in pattern) return value >= pattern.atLeast;
  // An array has the key `length`, so that pattern needs no case of its own.
  return Object.entries(pattern).every(([key, item]) => matches(value[key], item));
}
