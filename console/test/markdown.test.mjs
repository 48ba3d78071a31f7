import assert from "node:assert/strict";
import { test } from "node:test";
import { runInNewContext } from "node:vm";
import { parseBlocks } from "../src/markdown/blocks.js";

const outline = (tree) => (typeof tree === "string" ? tree : `${tree.tag}(${tree.children.map(outline).join("")})`);
const parse = (text) => parseBlocks(text.split("\n")).map((block) => outline(block.tree)).join(" ");

test("Markdown is parsed", () => {
  const cases = {
    "## a\nb": "h3(a) p(b)",
    "*a* **b** ***c*** ~~d~~": "p(em(a) strong(b) em(strong(c)) del(d))",
    "**a *b* c** *a**b**c*": "p(strong(a em(b) c) em(astrong(b)c))",
    "snake_case_name, 2 * 3 * 4, \\*a\\*": "p(snake_case_name, 2 * 3 * 4, *a*)",
    "`*a*` ``b`c`` `d": "p(code(*a*) code(b`c) `d)",
    "[*a*](https://x.test/b_(c)) [d] (see https://x.test/e).": "p(a(em(a)) [d] (see a(https://x.test/e)).)",
    "[https://a.test](https://b.test)": "p(a(https://a.test))",
    "[a](JaVaScRiPt:x) [b](mailto:b@x.test)": "p(span(a) a(b))",
    "1. a\n  - b\n\n2. c\n- [x] d": "ol(li(p(a)ul(li(p(b))))li(p(c))) ul(li(p(☑ d)))",
    "> a\n> > b\n\n* * *": "blockquote(p(a)blockquote(p(b))) hr()",
    "a|b\n-|-\n1|x\\|y|extra": "div(table(thead(tr(th(a)th(b)))tbody(tr(td(1)td(x|y)))))",
    "````md\n```\n*a*\n````": "div(header(span(md)button(Copy))pre(code(```\n*a*)))",
  };
  for (const [text, expected] of Object.entries(cases)) assert.equal(parse(text), expected);
});

test("hostile Markdown neither overflows the stack nor takes quadratic time", () => {
  const units = ["*a ", "[", "](", "[a](b", "[a](b \"", "> ", "- ", "`", "` `` ", "<http:", "http://a.", " ", "|", "a|\n", "**a*", "\\", "- a\n  ", "[![", "_"];
  for (const unit of units) {
    const text = `${unit.repeat(300_000 / unit.length)}x`;
    // Linear takes a fraction of a second, and quadratic takes minutes.
    assert.doesNotThrow(() => runInNewContext("parse(text)", { parse, text }, { timeout: 10_000 }), JSON.stringify(unit));
  }
});
