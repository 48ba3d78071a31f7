import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { aborted, call, contents, held, say, setUp } from "./support/app.js";

/** Resolves once the gateway is draining, with a promise of its exit. */
async function drain(gateway) {
  const exited = gateway.stop("SIGTERM");
  while ((await fetch(`${gateway.url}/readyz`)).ok);
  return { exited };
}

test("a rolling deploy needs no help from the app", async (t) => {
  const { client, gateway, proxy, seen } = await setUp(t);
  const wait = held();
  const busy = await client.session({ tools: { wait } });
  const idle = await client.session({ systemPrompt: "Be brief.", tools: { clock: () => "noon" } });
  await say(idle, "before");
  const running = busy.send(call("wait"));
  await wait.called;

  const { exited } = await drain(gateway);
  proxy.isDown = true;
  const refused = say(idle, call("clock"));
  await once(proxy, "refused");
  wait.finish("finished on the old gateway");
  assert.equal((await running.result).text, "finished on the old gateway");
  await exited;
  Object.assign(proxy, { target: await gateway.another(), isDown: false });

  assert.equal(await refused, "noon");
  assert.ok(seen.frames.some((frame) => frame.error?.data?.kind === "draining"));
  const thread = await client.threads.read(idle.id);
  assert.deepEqual([thread.turns, thread.options.systemPrompt], [2, "Be brief."]);
  assert.equal(await say(busy, "moved too"), "moved too");
});

test("a crash fails only what was in flight", async (t) => {
  const settings = {
    // This model is chosen, but never asked.
    JANGATE_PROVIDERS__LOCAL__BASE_URL: "http://127.0.0.1:1/v1",
    JANGATE_PROFILES__DEFAULT__MODELS: "local/other",
    JANGATE_PROFILES__DEFAULT__MODEL: "demo/echo",
  };
  const { client, gateway, proxy, seen } = await setUp(t, { settings });
  const wait = held();
  const [saved, ephemeral, old] = await Promise.all([{ tools: { wait } }, { ephemeral: true }, {}].map((it) => client.session(it)));
  await say(saved, "before");
  await say(old, "long ago");
  const resumed = await client.resumeSession(old.id);
  const fresh = await client.session();
  for (const session of [resumed, fresh]) await session.setModel("local/other");
  const running = saved.send(call("wait"));
  const { signal } = await wait.called;

  await Promise.all([seen.status("reconnecting"), gateway.stop("SIGKILL")]);
  const waiting = client.threads.list();
  proxy.target = await gateway.another();
  await assert.rejects(running.result, { kind: "unknown_lease" });
  await aborted(signal);
  assert.equal((await waiting).threads.length, 2);
  await assert.rejects(ephemeral.send("hello").result, { kind: "session_lost" });
  await say(saved, "after");
  const history = await contents(client, saved.id);
  assert.deepEqual([history[0], history.at(-1)], ["before", "after"]);
  for (const { id } of [resumed, fresh]) {
    assert.equal((await client.request("session/resume", { sessionId: id })).model, "local/other");
  }
  assert.equal(wait.calls, 1);
});
