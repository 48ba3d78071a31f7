// Takes the manual's picture from a scripted conversation: node console/test/screenshot.mjs docs/console.png

import { idle, launch, press, scriptedConfig, signIn, type } from "./support/browser.mjs";
import { startGateway } from "./support/gateway.mjs";
import { startProvider } from "./support/provider.mjs";

const provider = await startProvider();
const gateway = await startGateway(scriptedConfig(provider));
const browser = await launch();
try {
  const page = await browser.newPage({ viewport: { width: 1280, height: 880 }, reducedMotion: "reduce" });
  await page.goto(gateway.url);
  await signIn(page, gateway.token("local"));
  const source = "export function delay(attempt) {\n  return 250 * 2 ** attempt;\n}\n";
  for (const title of ["Compare SQLite and Postgres", "Draft the release notes", "Write a retry function"]) {
    await type(page, title);
    const reply = await provider.asked(title);
    reply.call("write", { path: title.includes("retry") ? "retry.js" : `${title}.md`, content: source });
    reply.end();
    await press(page, "Allow once");
    (await provider.asked("")).end("Done.");
    await idle(page);
    await press(page, "New conversation");
  }
  await type(page, "Why do our clients all retry at the same moment?");
  let reply = await provider.asked("same moment");
  reply.think("The backoff is the first place to look.");
  reply.call("read", { path: "retry.js" });
  reply.end();
  reply = await provider.asked("attempt");
  reply.say("`delay` has **no jitter**, so clients that fail together come back together. It has no ceiling either:\n\n");
  reply.say("| Attempt | Now | With jitter and a cap |\n| --- | --: | --: |\n| 1 | 0.5 s | 0 to 0.5 s |\n| 4 | 4 s | 0 to 4 s |\n| 10 | 256 s | 0 to 30 s |\n");
  const mended = "  const ceiling = Math.min(250 * 2 ** attempt, 30_000);\n  return Math.random() * ceiling;";
  reply.call("edit", { path: "retry.js", old_text: "  return 250 * 2 ** attempt;", new_text: mended });
  reply.end();
  await page.getByRole("button", { name: "Allow once" }).waitFor();
  await page.mouse.move(700, 20);
  await page.screenshot({ path: process.argv[2] });
} finally {
  await browser.close();
  await provider.stop();
  await gateway.stop();
}
