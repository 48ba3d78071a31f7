// examples/react-chat in Chromium, on an origin of its own.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import process from "node:process";
import test from "node:test";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { startGateway } from "./support.mjs";

const example = join(import.meta.dirname, "../../../examples/react-chat");

test("the app chats, runs its tool, asks for approval, survives a reload and stops", async (t) => {
  const bundle = await build({ entryPoints: [join(example, "app.jsx")], bundle: true, format: "esm", jsx: "automatic", write: false });
  const site = createServer((request, response) => {
    if (request.url !== "/app.js") return response.end(readFileSync(join(example, "index.html")));
    response.writeHead(200, { "content-type": "text/javascript" }).end(bundle.outputFiles[0].text);
  }).listen(0, "127.0.0.1");
  await once(site, "listening");
  t.after(() => site.close().closeAllConnections());
  const origin = `http://127.0.0.1:${site.address().port}`;
  const gateway = await startGateway(t, `server.allowed_origins = ["${origin}"]\nprofiles.default.builtins = true`);

  const browser = await chromium.launch({ executablePath: process.env.JANGATE_TEST_CHROMIUM ?? "/usr/bin/chromium" });
  t.after(() => browser.close());
  const page = await browser.newPage({ timezoneId: "Europe/Oslo" });
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  await page.addInitScript((values) => Object.assign(globalThis.sessionStorage, values), { gateway: gateway.url, token: gateway.token });
  await page.goto(origin);
  const send = async (text) => {
    await page.getByLabel("Message").fill(text);
    await page.keyboard.press("Enter");
    return gateway.next();
  };

  (await send("What time is it?")).call(["host__getTimeZone", {}]);
  assert.equal((await gateway.next()).call(["shell", { command: "echo noon" }]).conversation.at(-1), "tool: Europe/Oslo");
  await page.getByRole("button", { name: "Allow" }).click();
  const answering = (await gateway.next()).delta({ content: "It is " });
  await page.getByText("It is").waitFor();
  await page.reload();
  await page.getByText("It is").waitFor();
  answering.say("noon.");
  await page.locator("[data-status=ready]").getByText("It is noon.").waitFor();
  await page.reload();

  const long = (await send("Tell a story")).delta({ content: "Once" });
  assert.equal(long.conversation.length, 7);
  await page.getByText("Once").waitFor();
  await page.getByRole("button", { name: "Stop" }).click();
  await long.abandoned;
  assert.deepEqual(await page.locator("p.user").allTextContents(), ["What time is it?", "Tell a story"]);
  assert.deepEqual(errors, []);
});
