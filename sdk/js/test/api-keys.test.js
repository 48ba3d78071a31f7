import assert from "node:assert/strict";
import { test } from "node:test";
import { ApiKeys, connect, Runs } from "jangate";
import { say } from "./support/app.js";
import { startGateway } from "./support/gateway.js";

test("a key is made, serves as the token of a client and of runs, and is revoked", async (t) => {
  const { url, token } = await startGateway(t, { JANGATE_AUTH__USER_KEYS: "true" });
  const keys = new ApiKeys({ url, token: token("--scope", "gold", "--scope", "silver") });
  const expiresAt = Math.floor(Date.now() / 1000) + 3600;
  const { key, ...listed } = await keys.create("laptop", { scopes: ["gold"], expiresAt });
  assert.deepEqual([await keys.list(), listed.scopes, listed.expiresAt], [[listed], ["gold"], expiresAt]);

  const client = await connect({ url, token: key });
  t.after(() => client.close());
  assert.equal(await say(await client.session(), "hello"), "hello");
  const runs = new Runs({ url, token: key });
  assert.equal((await (await runs.start("again")).result()).text, "again");
  await assert.rejects(new ApiKeys({ url, token: key }).create("more"), { kind: "forbidden" });

  await keys.revoke(listed.keyId);
  await assert.rejects(runs.list(), { kind: "unauthenticated", message: /revoked/ });
  await assert.rejects(keys.revoke(listed.keyId), { kind: "unknown_key" });
});
