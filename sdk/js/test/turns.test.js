import assert from "node:assert/strict";
import { test } from "node:test";
import { format } from "node:util";
import { JangateError } from "jangate";
import { call, held, say, setUp, toolResult } from "./support/app.js";

test("an app can bring its own WebSocket, and sees frames without the token", async (t) => {
  const Spy = t.mock.fn(WebSocket);
  const { client, seen, token } = await setUp(t, { WebSocket: Spy });
  assert.deepEqual(Object.keys(await (await client.session()).send("hello").result), ["stopReason", "error", "text", "usage", "files"]);
  assert.equal(Spy.mock.callCount(), 1);
  assert.equal(seen.sent("gateway/auth").length, 1);
  assert.ok(!JSON.stringify(seen.frames).includes(token));
});

test("a result that is not JSON becomes a tool error", async (t) => {
  t.mock.method(console, "error", () => {});
  const { client } = await setUp(t);
  const cycle = {};
  cycle.self = cycle;
  const result = await toolResult((await client.session({ tools: { cyclic: () => cycle } })).send(call("cyclic")));
  assert.match(result.content, /ran, but its result is not JSON/);
  assert.equal(result.is_error, true);
});

test("an exception's text is logged, and reaches neither the model nor the user", async (t) => {
  const { client, seen } = await setUp(t);
  const logged = t.mock.method(console, "error", () => {});
  const leak = () => assert.fail("password hunter2");
  const tools = {
    throws: leak,
    rejects: () => Promise.reject("password hunter2"),
    nested: () => Promise.reject(new JangateError("password hunter2")),
    in_json: () => ({ toJSON: leak }),
    in_part: () => [{ type: "text", text: "", toJSON: leak }],
  };
  const session = await client.session({ tools });
  for (const name of Object.keys(tools)) {
    assert.equal((await toolResult(session.send(call(name)))).is_error, true);
    assert.match(format(...logged.mock.calls.at(-1).arguments), new RegExp(`tool ${name} .*hunter2`));
  }
  await client.threads.read(session.id);
  assert.doesNotMatch(JSON.stringify(seen.frames), /hunter2/);
});

test("a signal aborts a turn at any stage, and the next turn can follow at once", async (t) => {
  const { client, seen } = await setUp(t);
  const [wait, onPermission] = [held(), held()];
  const session = await client.session({ tools: { wait: { capability: "read", run: wait }, act() {} }, onPermission });
  for (const [name, callback] of [["wait", wait], ["act", onPermission]]) {
    const stop = new AbortController();
    const turn = session.send(call(name), { signal: stop.signal });
    const { signal } = await callback.called;
    stop.abort();
    assert.equal(await say(session, "next"), "next");
    assert.ok(signal.aborted);
    assert.equal((await turn.result).stopReason, "interrupted");
  }

  const unanswered = seen.frame((frame) => frame.method === "turn/start");
  const starting = session.send(call("wait"));
  await unanswered;
  await starting.abort();
  assert.equal((await starting.result).stopReason, "interrupted");

  const starts = seen.sent("turn/start").length;
  assert.equal((await session.send("never", { signal: AbortSignal.abort() }).result).stopReason, "interrupted");
  assert.equal(seen.sent("turn/start").length, starts);
});

test("bad arguments and refusals fail with a reason", async (t) => {
  const { client, open, proxy } = await setUp(t);
  await assert.rejects(open({ url: "localhost:8787" }), TypeError);
  await assert.rejects(client.session({ tools: { broken: {} } }), { kind: "invalid_tools" });
  await assert.rejects(client.reattach(), { kind: "nothing_restored" });
  proxy.isDown = true;
  await assert.rejects(open({ connectTimeout: 200 }), { kind: "connection_lost", retryable: true });
});
