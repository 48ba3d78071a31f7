import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { say, setUp } from "./support/app.js";

test("a silent socket is noticed, and a proxy's 503 is waited out", async (t) => {
  const { client, proxy, seen } = await setUp(t, { pingInterval: 250 });
  const session = await client.session({ ephemeral: true });
  proxy.mute("up", "down");
  proxy.isDown = true;
  const answer = say(session, "anyone there?");
  assert.match((await seen.status("reconnecting")).message, /ping/);
  await once(proxy, "refused");
  await once(proxy, "refused");
  proxy.isDown = false;
  assert.equal(await answer, "anyone there?");
});
