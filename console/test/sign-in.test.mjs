import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { test } from "node:test";
import { idle, press, sees, setUp, signIn, type } from "./support/browser.mjs";
import { startGateway } from "./support/gateway.mjs";

const { gateway, visit, open, ask } = await setUp(`
[profiles.locked]
scope = "locked"
model = "scripted/locked"
client_tools = false
subagents = false
`);

test("the link signs in once, and leaves nothing in the address", async (t) => {
  const page = await visit(t, gateway.link);
  await idle(page);
  assert.equal(page.url(), gateway.url);
  assert.equal(await page.locator("#subject").textContent(), "local");
  await page.reload();
  await idle(page);

  const second = await visit(t, gateway.link);
  await sees(second, "This link has been used");
  assert.equal(await second.locator("#app").isVisible(), false);
});

test("a bad token is refused, and signing out forgets a good one", async (t) => {
  const page = await visit(t, gateway.url);
  await page.getByLabel("Token", { exact: true }).fill("not.a.token");
  await page.keyboard.press("Enter");
  await page.locator("#sign-in-error:not(:empty)").waitFor();
  await signIn(page, gateway.token("leaver"));
  await press(page, "Sign out");
  await sees(page, "Sign in to jangate");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("an expiring token can be replaced without leaving the page", async (t) => {
  const page = await visit(t, gateway.url);
  await signIn(page, gateway.token("renewer", "--ttl", "8s"));
  await press(page, "Paste a new token");
  const token = gateway.token("renewer");
  await page.getByLabel("New token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByText("about to expire").waitFor({ state: "detached" });
  assert.equal(await page.evaluate(() => sessionStorage["jangate.console.token"]), token);
});

test("a token that expires leads back to signing in", async (t) => {
  const strict = await startGateway(`auth.expiry_grace = "1s"`);
  t.after(() => strict.stop());
  const page = await visit(t, strict.url);
  await signIn(page, strict.token("brief", "--ttl", "5s"));
  await sees(page.locator("#sign-in-error"), /expired/);
});

test("a refused token leads back to signing in, and the turn and draft go on", async (t) => {
  let socket;
  const prepare = (page) => page.routeWebSocket(/rpc/, (it) => (socket = it.connectToServer()));
  const page = await visit(t, gateway.url, { prepare });
  await signIn(page, gateway.token("returner"));
  const reply = await ask(page, "outlive the token");
  reply.say("Before. ");
  await sees(page, "Before.");
  await page.getByLabel("Message", { exact: true }).fill("half a thought");
  await page.evaluate(() => (sessionStorage["jangate.console.token"] = "no.longer.valid"));
  await socket.close({ code: 4000 });
  await page.locator("#sign-in-error:not(:empty)").waitFor();
  await page.getByLabel("Token", { exact: true }).fill(gateway.token("returner"));
  await page.keyboard.press("Enter");
  await sees(page, "Before.");
  reply.end("After.");
  await sees(page, "Before. After.");
  assert.equal(await page.locator("#message").inputValue(), "half a thought");
});

test("the profile picker shows for several profiles, and each one's limits are kept to", async (t) => {
  const plain = await open(t);
  assert.equal(await plain.getByLabel("Profile").isVisible(), false);

  const page = await open(t, { tokenArgs: ["--scope", "locked"] });
  await Promise.all([page.waitForEvent("load"), page.getByLabel("Profile").selectOption("locked")]);
  await idle(page);
  assert.equal(await page.locator("#suggestions button").count(), 1);
  const reply = await ask(page, "under lock");
  assert.equal(reply.request.model, "locked");
  assert.equal(reply.request.tools, undefined);
  reply.end("Fine.");
});

test("a profile without saved threads still chats and survives a reload, and the gateway's notices show", async (t) => {
  const withoutThreads = `"$0" agent rpc | sed -u 's/"threads":true/"other":true/'`;
  const command = JSON.stringify(["sh", "-c", withoutThreads, process.env.JANGATE_BIN]);
  const other = await startGateway(`limits.turn_timeout = "1s"\nprofiles.default.command = ${command}\nprofiles.default.models = ["*"]`);
  t.after(() => other.stop());
  const sent = [];
  const prepare = (page) => page.on("websocket", (socket) => socket.on("framesent", ({ payload }) => sent.push(payload)));
  const page = await visit(t, other.link, { prepare });
  await sees(page, "does not reopen saved conversations");
  await type(page, `/call host__save_file {"name": "a", "content": ""}`);
  await page.locator(".notice[data-topic=turn_timeout]").waitFor();
  await idle(page);
  await type(page, "remember me");
  await sees(page.locator(".markdown"), "remember me");
  await page.reload();
  await sees(page.locator(".markdown"), "remember me");
  await idle(page);
  assert.equal(await page.locator(".again").count(), 0);
  assert.match(sent.join(), /turn\/start/);
  assert.doesNotMatch(sent.join(), /thread\/|threadId|messageId|history/, "Jan knows none of these");
});

test("a copy of the tab takes the turn over, and the first can take it back", async (t) => {
  const page = await open(t);
  const reply = await ask(page, "in two tabs");
  reply.say("Shared.");
  await sees(page, "Shared.");
  const [copy] = await Promise.all([page.waitForEvent("popup"), page.evaluate(() => void window.open(location.href))]);
  await sees(copy, "Shared.");
  await sees(page, "Disconnected");
  await press(page, "Reconnect");
  await sees(copy, "Disconnected");
  reply.end(" Mine.");
  await sees(page, "Shared. Mine.");
});

/** Serves a gateway beneath /agents/, and nothing elsewhere. */
async function startPrefixProxy(t) {
  const proxy = { port: 0 };
  const server = createServer((incoming, outgoing) => {
    if (!incoming.url.startsWith("/agents/")) return outgoing.writeHead(404).end();
    const options = { host: "127.0.0.1", port: proxy.port, path: incoming.url.slice(7), method: incoming.method, headers: incoming.headers };
    incoming.pipe(request(options, (answer) => answer.pipe(outgoing.writeHead(answer.statusCode, answer.headers))));
  });
  server.on("upgrade", (incoming, client) => {
    if (!incoming.url.startsWith("/agents/")) return client.destroy();
    const upstream = connect(proxy.port, "127.0.0.1");
    const headers = Object.entries(incoming.headers).map(([name, value]) => `${name}: ${value}\r\n`);
    upstream.write(`GET ${incoming.url.slice(7)} HTTP/1.1\r\n${headers.join("")}\r\n`);
    client.on("error", () => upstream.destroy()).pipe(upstream.on("error", () => client.destroy())).pipe(client);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return Object.assign(proxy, { origin: `http://127.0.0.1:${server.address().port}` });
}

test("the demo model is explained, and its suggestions work beneath a path prefix", async (t) => {
  const proxy = await startPrefixProxy(t);
  const demo = await startGateway(`server.allowed_origins = ["${proxy.origin}"]\nlimits.tokens_per_day = 5000`);
  t.after(() => demo.stop());
  proxy.port = new URL(demo.url).port;
  const page = await visit(t, `${proxy.origin}/agents/${new URL(demo.link).hash}`, { timezoneId: "Asia/Tokyo" });
  await sees(page, "demo/echo is an offline demo");
  await sees(page, "0 of 5,000 tokens");
  await page.getByRole("button", { name: "Run a tool in this page" }).click();
  await sees(page.locator(".markdown"), "Asia/Tokyo");
  await idle(page);
  await type(page, "**hello**");
  await page.locator(".markdown strong", { hasText: "hello" }).waitFor();
});
