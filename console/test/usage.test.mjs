import assert from "node:assert/strict";
import { createHmac, randomBytes } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { sees, setUp, signIn, type } from "./support/browser.mjs";

const folder = mkdtempSync(join(tmpdir(), "jangate-console-"));
after(() => rmSync(folder, { recursive: true }));
const secret = randomBytes(32).toString("hex");
writeFileSync(join(folder, "secret"), secret);

// Each scripted reply reports 1,200 tokens in and 34 out.
const { gateway, visit, open, exchange } = await setUp(`
[models."scripted/*"]
price = { input = 1, output = 100 }
[models."scripted/large"]
price = { input = 1, output = 100 }
[plans.trial]
scope = "trial"
cost_per_day = 0.004
cost_per_month = 20
[tenant_limits]
tokens_per_day = 5000
cost_per_month = 1500
[auth]
local = true
[[auth.issuers]]
issuer = "https://id.example.com"
audience = "jangate"
tenant_claim = "org"
secret_file = "${join(folder, "secret")}"
`);

function tokenInAcme(sub) {
  const claims = { iss: "https://id.example.com", aud: "jangate", org: "acme", sub, exp: Math.floor(Date.now() / 1000) + 600 };
  const signed = [{ alg: "HS256", typ: "JWT" }, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`;
}

const lines = (page) => page.locator("#usage > *").allTextContents();

test("cost is shown with no budget, and a plan's budgets until one is spent", async (t) => {
  const free = await open(t);
  assert.deepEqual(await lines(free), ["Today: 0 tokens, 0 turns"]);
  await exchange(free, "unlimited", "One.");
  await sees(free, "Today: 1,234 tokens");
  assert.deepEqual(await lines(free), ["Today: 1,234 tokens, 1 turn, $0.0046", "This month: $0.0046"]);

  const page = await open(t, { tokenArgs: ["--scope", "trial"] });
  assert.deepEqual(await lines(page), ["Today: 0 tokens, 0 turns", "Plan: trial", "$0.00 of $0.004 today", "$0.00 of $20.00 this month"]);
  await exchange(page, "limited", "Two.");
  await sees(page, "$0.0046 of $20.00 this month");
  assert.deepEqual(await page.locator("#usage .spent").allTextContents(), ["$0.0046 of $0.004 today"]);
  assert.equal(await page.getByRole("progressbar", { name: "$0.004 today" }).evaluate((bar) => bar.position), 1);
  await type(page, "more");
  await sees(page, "cost_per_day");
});

test("a tenant's budgets show what its other users have spent", async (t) => {
  const [ada, grace] = [await visit(t, gateway.url), await visit(t, gateway.url)];
  await signIn(ada, tokenInAcme("ada"));
  await exchange(ada, "for acme", "Three.");
  await sees(ada, "Today: 1,234 tokens");
  await signIn(grace, tokenInAcme("grace"));
  const shared = ["Organisation: 1,234 of 5,000 tokens today", "Organisation: $0.0046 of $1,500.00 this month"];
  assert.deepEqual(await lines(grace), ["Today: 0 tokens, 0 turns", ...shared]);
});
