import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { after, test } from "node:test";
import { idle, press, sees, setUp, type, withClient } from "./support/browser.mjs";
import { textOf } from "./support/provider.mjs";

/** Another site, which serves the SDK's source to a blank page. */
const site = createServer(async ({ url }, response) => {
  const source = /^\/[\w-]+\.js$/.test(url) && (await readFile(new URL(`../../sdk/js/src${url}`, import.meta.url)));
  response.setHeader("content-type", source ? "text/javascript" : "text/html").end(source || "");
});
await once(site.listen(0, "127.0.0.1"), "listening");
after(() => site.close());
const siteUrl = `http://127.0.0.1:${site.address().port}`;

const { provider, gateway, visit, open, ask } = await setUp(`files = true\n`, `limits.max_file = "8MiB"\nserver.allowed_origins = ["${siteUrl}"]\n`);

/** @param {import("playwright-core").Page} page @param {Record<string, string | Buffer>} files */
async function attach(page, files) {
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), press(page, "Attach files")]);
  await chooser.setFiles(Object.entries(files).map(([name, content]) => ({ name, mimeType: "text/csv", buffer: Buffer.from(content) })));
  for (const name of Object.keys(files)) await page.getByRole("button", { name: `Remove ${name}` }).waitFor();
}

/** @param {import("playwright-core").Page} page @param {string} name */
async function download(page, name) {
  const [saved] = await Promise.all([page.waitForEvent("download"), press(page, `Download ${name}`)]);
  return [saved.suggestedFilename(), await readFile(await saved.path(), "utf8")];
}

test("a CSV is attached, a script is approved, and the shared chart downloads, also after a reload", async (t) => {
  const page = await open(t);
  await attach(page, { "ventes été.csv": "May,3\n" });
  const reply = await ask(page, "chart this");
  assert.match(textOf(reply.request.messages.at(-1)), /chart this\n\nAttached: uploads\/ventes été\.csv/);
  reply.call("shell", { command: "tr , = <'uploads/ventes été.csv' >'売上 <b>.txt'; echo drawn" });
  reply.end();
  await press(page, "Allow once");
  const sharing = await provider.asked("drawn");
  sharing.call("share_file", { path: "売上 <b>.txt" });
  sharing.end();
  (await provider.asked("売上")).end("Here it is.");
  await idle(page);
  // Chromium respells what a file system may not take.
  assert.deepEqual(await download(page, "売上 <b>.txt"), ["売上 _b_.txt", "May=3\n"]);

  await page.reload();
  assert.deepEqual(await download(page, "売上 <b>.txt"), ["売上 _b_.txt", "May=3\n"]);
});

test("an attachment never replaces a file, and one that is refused stays in the box with its message", async (t) => {
  const page = await open(t);
  await withClient(page, (client) => client.files.put("uploads/a.csv", "first"));
  await attach(page, { "a.csv": "second", "big.csv": Buffer.alloc(9 * 2 ** 20) });
  await type(page, "compare them");
  await sees(page, "limits.max_file");
  await press(page, "Remove big.csv");
  await page.keyboard.press("Enter");
  const reply = await provider.asked("compare them");
  assert.match(textOf(reply.request.messages.at(-1)), /compare them\n\nAttached: uploads\/a \(2\)\.csv$/);
  reply.end("They differ.");
  const saved = await withClient(page, async (client) => (await client.files.list("uploads")).files.map(({ path, size }) => [path, size]));
  assert.deepEqual(saved, [["uploads/a (2).csv", 6], ["uploads/a.csv", 5]]);
});

test("the SDK sends and reads files from another origin, with progress, ranges, aborts and a new token", async (t) => {
  const page = await visit(t, siteUrl);
  // A slow line, so that there is progress to tell.
  const devTools = await page.context().newCDPSession(page);
  await devTools.send("Network.enable");
  await devTools.send("Network.emulateNetworkConditions", { offline: false, latency: 0, uploadThroughput: 4e6, downloadThroughput: 4e6 });
  const work = async ({ url, token }) => {
    const { Runs } = await import("/index.js");
    const tokens = ["stale"];
    const { files } = new Runs({ url, token: () => tokens.pop() ?? token });
    const [path, text, up, down] = ["mes données/売上 #1.csv", "0123456789".repeat(400_000), [], []];
    await files.list();
    await files.put(path, new File([text], "any"), { onProgress: ({ loaded, total }) => up.push(loaded / total) });
    const whole = await files.get(path, { onProgress: ({ loaded, total }) => down.push(loaded / total) });
    const isWhole = (await whole.text()) === text;

    const failureOf = (/** @type {Promise<unknown>} */ promise) => promise.then(() => "none", (error) => error.kind ?? error.name);
    const midway = (stop = new AbortController()) => ({ signal: stop.signal, onProgress: ({ loaded }) => loaded > 0 && stop.abort() });
    const failures = [
      await failureOf(files.put(path, "x".repeat(8e6), midway())),
      await failureOf(files.get(path, midway()).then((it) => it.text())),
      await failureOf(files.put("mes données", "not a folder")),
    ];
    const part = await (await files.get(path, { offset: 13, length: 3 })).text();
    tokens.push("stale");
    const { size } = await files.put("stream", new Blob(["streamed"]).stream());
    await files.delete(path);
    return { up, down, outcome: [whole.name, isWhole, failures, part, size, (await files.list("mes données")).files] };
  };
  const { up, down, outcome } = await page.evaluate(work, { url: gateway.url, token: gateway.token("elsewhere") });
  assert.deepEqual(outcome, ["売上 #1.csv", true, ["AbortError", "AbortError", "file_conflict"], "345", 8, []]);
  for (const shares of [up, down]) assert.ok(shares.at(-1) === 1 && shares.some((it) => it > 0 && it < 1), String(shares));
});
