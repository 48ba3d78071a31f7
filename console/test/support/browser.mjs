import assert from "node:assert/strict";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { startGateway } from "./gateway.mjs";
import { startProvider } from "./provider.mjs";

export const launch = () => chromium.launch({ executablePath: process.env.JANGATE_TEST_CHROMIUM ?? "/usr/bin/chromium" });

export const scriptedConfig = (provider) => `
[providers.scripted]
base_url = "${provider.url}"
api_key = "unused"
[profiles.default]
model = "scripted/small"
models = ["scripted/large", "scripted/beta-*"]
builtins = true
sandbox = "none"
`;

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const sees = (scope, text) => scope.getByText(text).filter({ visible: true }).first().waitFor();
export const idle = (page) => page.locator("#send:enabled", { hasText: "Send" }).waitFor();
export const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

export async function type(page, text) {
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Enter");
}

/** Runs `work(client, argument)` in the page, with another client of its user. */
export const withClient = (page, work, argument) =>
  page.evaluate(`(async () => {
    const { connect } = await import("./sdk/js/src/index.js");
    const client = await connect({ url: location.origin, token: sessionStorage["jangate.console.token"] });
    return (${work})(client, ${JSON.stringify(argument)}).finally(() => client.close());
  })()`);

/** The first saved thread of the page's user. */
export const savedThread = (page) =>
  withClient(page, async (client) => client.threads.read((await client.threads.list()).threads[0].threadId));

export async function signIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
  await idle(page);
}

/** One browser, provider and gateway for a file of tests. Each test is another user. `topConfig` comes before any table. */
export async function setUp(moreConfig = "", topConfig = "") {
  const provider = await startProvider();
  after(() => provider.stop());
  const gateway = await startGateway(topConfig + scriptedConfig(provider) + moreConfig);
  after(() => gateway.stop());
  const browser = await launch();
  after(() => browser.close());
  let users = 0;

  /** A page whose script errors and CSP violations fail the test. */
  async function visit(test, url, options = {}) {
    const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], ...options });
    const [page, faults] = [await context.newPage(), []];
    gateway.showLogOnFailure(test);
    page.setDefaultTimeout(20_000);
    page.on("pageerror", (error) => faults.push(error.stack));
    await page.exposeFunction("reportViolation", (directive) => faults.push(`CSP: ${directive}`));
    await page.addInitScript(() => addEventListener("securitypolicyviolation", (it) => window.reportViolation(it.violatedDirective)));
    test.after(async () => {
      await context.close();
      assert.deepEqual(faults, []);
    });
    await options.prepare?.(page);
    await page.goto(url);
    return page;
  }

  async function open(test, { tokenArgs = [], ...options } = {}) {
    const page = await visit(test, gateway.url, options);
    await signIn(page, gateway.token(`user-${++users}`, ...tokenArgs));
    return page;
  }

  /** The same user's first conversation, on another device. */
  async function openElsewhere(test, page) {
    const other = await visit(test, page.url());
    await signIn(other, await page.evaluate(() => sessionStorage["jangate.console.token"]));
    await other.locator("#threads .thread").first().click();
    await other.locator(".answer").first().waitFor();
    return other;
  }

  /** Sends a message, and returns the provider's reply to it. */
  async function ask(page, text) {
    await type(page, text);
    return provider.asked(text);
  }

  /** A whole turn. Returns what the provider was sent. */
  async function exchange(page, question, answer) {
    const reply = await ask(page, question);
    reply.end(answer);
    await idle(page);
    return reply.request;
  }

  return { provider, gateway, visit, open, openElsewhere, ask, exchange };
}
