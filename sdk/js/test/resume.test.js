import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { aborted, call, contents, held, say, setUp } from "./support/app.js";

test("every token arrives once, however often the connection is cut", async (t) => {
  const { client, proxy, seen } = await setUp(t);
  const session = await client.session();
  const input = Array.from({ length: 6000 }, (_, index) => index).join(" ");
  let [text, count] = ["", 0];
  for await (const event of session.send(input)) {
    if (event.type === "token") text += event.text;
    if (count++ % 1500 === 0) proxy.cut();
  }
  assert.equal(text, input);
  // The reply to a gateway/* request must not be counted, and an ack must not free too much.
  await seen.frame((frame) => frame.method === "gateway/ack");
  await client.request("gateway/ping");
  proxy.cut();
  assert.equal(await say(session, "still here"), "still here");
  assert.equal(seen.sent("initialize").length, 1);
  assert.ok(seen.sent("gateway/resume").length >= 2);
});

for (const [direction, sends] of [["up", 2], ["down", 1]]) {
  test(`a tool runs once when frames are lost on the way ${direction}`, async (t) => {
    const { client, proxy, seen } = await setUp(t);
    const pay = held();
    const turn = (await client.session({ tools: { pay } })).send(call("pay"));
    await pay.called;
    // Nothing but the answer is then left to be lost.
    await seen.frame((frame) => frame.method === "gateway/ack");
    await client.request("gateway/ping");
    proxy.mute(direction);
    pay.finish("paid");
    await once(proxy, `lost ${direction}`);
    proxy.cut();
    assert.equal((await turn.result).text, "paid");
    assert.equal(pay.calls, 1);
    assert.equal(seen.sent("tool/respond").length, sends);
  });
}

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

test("when the gateway stays away, everything pending fails", async (t) => {
  const { client, proxy, seen } = await setUp(t, { reconnectTimeout: 300 });
  const wait = held();
  const turn = (await client.session({ tools: { wait } })).send(call("wait"));
  const { signal } = await wait.called;
  proxy.isDown = true;
  proxy.cut();
  const pending = [client.threads.list(), turn.result, Array.fromAsync(turn)];
  await Promise.all(pending.map((promise) => assert.rejects(promise, { kind: "connection_lost" })));
  await aborted(signal);
  assert.deepEqual(seen.statuses, ["connected", "reconnecting", "closed"]);
  await assert.rejects(client.session(), { kind: "connection_lost" });
});

test("a request that is never answered times out", async (t) => {
  const { client, proxy } = await setUp(t, { requestTimeout: 1000 });
  proxy.mute("down");
  await assert.rejects(client.threads.list(), { kind: "timeout" });
  proxy.cut();
});

test("an expiring token is replaced on the live socket, and an expired one on a new socket", async (t) => {
  const settings = { JANGATE_AUTH__EXPIRY_GRACE: "100ms" };
  const { gateway, open, token: lasting } = await setUp(t, { settings });
  const tokens = (...later) => {
    const queue = [() => gateway.token("--ttl", "3s"), ...later];
    return () => queue.shift()();
  };
  const live = await open({ token: tokens(() => lasting) });
  const late = await open({ token: tokens(() => Promise.reject(new Error("offline")), () => lasting) });
  const closed = late.seen.status("reconnecting");
  const sessions = await Promise.all([live, late].map(({ client }) => client.session({ ephemeral: true })));
  assert.equal((await closed).code, 4401);
  for (const session of sessions) assert.equal(await say(session, "hello"), "hello");
  assert.equal(live.seen.sent("gateway/auth").length, 2);
  assert.deepEqual(live.seen.statuses, ["connected"]);
});

test("a session outlives an idle lease", async (t) => {
  const { client, seen } = await setUp(t, { settings: { JANGATE_LIMITS__IDLE_TIMEOUT: "700ms" } });
  const session = await client.session();
  await say(session, "before");
  assert.equal((await seen.status("reconnecting")).code, 4408);
  await say(session, "after");
  assert.deepEqual(await contents(client, session.id), ["before", "before", "after", "after"]);
});
