import assert from "node:assert/strict";
import { test } from "node:test";
import { focused, idle, press, sees, setUp } from "./support/browser.mjs";

const { provider, gateway, visit, open, ask } = await setUp();

test("hostile text from a model or a tool stays text", async (t) => {
  const page = await open(t);
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  const markup = `<img src=x onerror="alert(1)"><script>alert(1)</script>`;
  const reply = await ask(page, markup);
  reply.think(markup);
  reply.say(`${markup}\n\n[a](javascript:alert(1)) [b](data:text/html,x) [c](//x) ![d](${gateway.url}leak)\n\n\`\`\`${markup}\n${markup}\n\`\`\``);
  reply.call(markup, { [markup]: markup });
  reply.call("shell", { command: `echo '${markup}' # \u202egnp.exe` });
  reply.end();
  await sees(page.getByRole("region", { name: "Approval" }), "\\u202egnp.exe");
  await press(page, "Allow once");
  (await provider.asked("onerror")).end("Over.");
  await idle(page);
  await sees(page.getByRole("navigation"), markup);
  await sees(page.locator(".markdown"), markup);
  await sees(page.locator(".tool .output"), markup);
  assert.equal(await page.locator("#app script, #transcript img, [onerror]").count(), 0);
  const links = await page.locator("#app a").evaluateAll((all) => all.map((a) => [a.textContent, a.href, a.rel]));
  assert.deepEqual(links, [["Image: d", `${gateway.url}leak`, "noopener noreferrer"]]);
  assert.deepEqual(requests.filter((url) => !url.endsWith("/v1/me")), []);
});

test("the keyboard alone signs in, sends, approves, stops and deletes", async (t) => {
  const page = await visit(t, gateway.url);
  const { keyboard } = page;
  const enter = async (text) => {
    await keyboard.insertText(text);
    await keyboard.press("Enter");
  };
  const tabTo = async (name, key = "Tab") => {
    for (let presses = 0; (await focused(page)) !== name; presses++) {
      assert.ok(presses < 30, `${name} cannot be reached`);
      await keyboard.press(key);
    }
  };
  await page.locator("#token:focus").waitFor();
  await enter(gateway.token("typist"));
  await idle(page);
  await enter("by keyboard");
  const reply = await provider.asked("by keyboard");
  reply.call("write", { path: "k.txt", content: "k" });
  reply.end();
  await page.locator(".approval:focus").waitFor();
  await keyboard.press("Enter");
  await tabTo("Allow once");
  await keyboard.press("Enter");
  await provider.asked("k.txt");
  assert.equal(await focused(page), "Message");
  await keyboard.press("Escape");
  await sees(page.getByRole("navigation"), "1 turn");

  await tabTo("Frame inspector", "Shift+Tab");
  await keyboard.press("Enter");
  assert.equal(await focused(page), "Close the inspector");
  await keyboard.press("Escape");
  assert.equal(await focused(page), "Frame inspector");
  assert.doesNotMatch(await page.locator("body").ariaSnapshot(), /- (button|textbox|combobox)(:|$| \[)/m, "a control has no name");

  await tabTo("Delete by keyboard", "Shift+Tab");
  await keyboard.press("Enter");
  await tabTo("Delete");
  await keyboard.press("Enter");
  await sees(page, "What should the agent do?");
  assert.equal(await focused(page), "Message");
});

test("nothing scrolls sideways at a phone's width", async (t) => {
  const page = await open(t, { viewport: { width: 340, height: 700 } });
  const assertFits = async () => {
    const tooWide = await page.locator("html, #scroller, #chat, .dock, #sidebar, #inspector").evaluateAll((all) =>
      all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.id || it.tagName));
    assert.deepEqual(tooWide, []);
  };
  await assertFits();
  const wide = "w".repeat(200);
  const reply = await ask(page, wide);
  reply.say(`${wide}\n\n\`\`\`\n${wide}\n\`\`\`\n\n${"| column ".repeat(20)}\n${"|---".repeat(20)}\n`);
  reply.call("write", { path: wide, content: wide });
  reply.end();
  await sees(page, "Allow once");
  await assertFits();
  await press(page, "Stop");
  await idle(page);
  await press(page, "Open the sidebar");
  await sees(page.getByRole("navigation"), wide.slice(0, 20));
  await assertFits();
  await press(page, "New conversation");
  assert.equal(await page.locator("#sidebar").isVisible(), false);
  await press(page, "Frame inspector");
  await assertFits();
});

test("the theme follows the system until one is chosen", async (t) => {
  const page = await open(t, { colorScheme: "dark" });
  const isDark = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
  assert.equal(await isDark(), true);
  await press(page, "Theme: system");
  await page.reload();
  await idle(page);
  assert.equal(await isDark(), false);
});

const LONG_ANSWERS = {
  "many blocks": (index) => (index % 50 === 0 ? `\n\n${["- ", "> ", "## ", ""][(index / 50) % 4]}word ` : index % 10 ? "word " : "**word** "),
  "one paragraph": (index) => (index % 10 ? "word " : "*word* "),
};

for (const [shape, token] of Object.entries(LONG_ANSWERS)) {
  test(`10,000 tokens in ${shape} are each written to the page about once`, async (t) => {
    const page = await open(t);
    const reply = await ask(page, shape);
    await page.evaluate(() => {
      const work = (window.work = { changes: 0, characters: 0 });
      const tally = (records) => {
        work.changes += records.length;
        for (const { addedNodes } of records) for (const node of addedNodes) work.characters += node.textContent.length;
      };
      new MutationObserver(tally).observe(document.body, { subtree: true, childList: true, characterData: true, attributes: true });
    });
    // In 20 bursts, each drawn before the next, so that redrawing everything would count ten times over.
    for (let index = 1; index <= 10_000; index++) {
      reply.say(token(index));
      if (index % 500 > 0) continue;
      await page.waitForFunction((words) => document.querySelector(".markdown")?.textContent.split("word").length > words, index);
    }
    reply.end();
    await idle(page);
    const { changes, characters } = await page.evaluate(() => window.work);
    t.diagnostic(`${changes} changes, ${characters} characters`);
    assert.ok(changes < 5000, `${changes} changes`);
    assert.ok(characters < 75_000, `${characters} characters were written, for an answer of 50,000`);

    const isAtEnd = () => {
      const { scrollHeight, scrollTop, clientHeight } = document.querySelector("#scroller");
      return scrollTop > 0 && scrollHeight - scrollTop - clientHeight < 2;
    };
    await page.waitForFunction(isAtEnd);
    await page.locator("#scroller").evaluate((it) => it.scrollTo(0, 0));
    await press(page, "Latest");
    await page.waitForFunction(isAtEnd);
  });
}

test("Markdown that arrives a character at a time ends as it would have whole", async (t) => {
  const page = await visit(t, gateway.url);
  const text = "# A\ntext *b* `c*` [d](https://e.test)\n| x | y |\n|--|-:|\n| 1 | 2 |\n\n1. a\n   - b\n\n2. c\n\n> q\n> **r**\n\n```js\n\n# no\n```\n#tag\n---\n\n- z\n";
  const [whole, streamed] = await page.evaluate(async (text) => {
    const { MarkdownView } = await import("./console/src/markdown/view.js");
    return [[text], [...text]].map((pieces) => {
      const view = new MarkdownView();
      for (const piece of pieces) {
        view.append(piece);
        view.flush();
      }
      return view.element.innerHTML;
    });
  }, text);
  assert.match(whole, /<table>.*<ol.*<blockquote>/s);
  assert.equal(streamed, whole);
});
