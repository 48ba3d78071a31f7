import assert from "node:assert/strict";
import { test } from "node:test";
import { InvalidOutputError, RunCancelledError, RunFailedError, Runs } from "jangate";
import { z } from "zod";
import { aborted, call, held } from "./support/app.js";
import { startGateway } from "./support/gateway.js";

/** @param {import("node:test").TestContext} t @param {{ scripted?: boolean }} [options] */
async function setUp(t, options) {
  const gateway = await startGateway(t, {}, options);
  return { gateway, runs: new Runs({ url: gateway.url, token: gateway.token() }) };
}

test("a signal ends a wait or a loop, and the run goes on", async (t) => {
  const { gateway, runs } = await setUp(t, { scripted: true });
  const run = await runs.start("hello");
  const reply = (await gateway.nextRequest()).text("one ");
  const stop = new AbortController();
  const { signal } = stop;
  const waits = Promise.allSettled([run.wait({ signal }), run.result({ signal })]);
  const stream = run.follow({ signal });
  const read = async () => {
    for await (const { type } of stream) if (type === "token") setImmediate(() => stop.abort());
  };
  await assert.rejects(read, { name: "AbortError" });
  assert.deepEqual((await waits).map(({ reason }) => reason), [signal.reason, signal.reason]);
  await assert.rejects(runs.start("never", { signal }), { name: "AbortError" });
  assert.equal(stream.text, "one ");

  reply.say("two");
  assert.equal((await run.result()).text, "one two");
  assert.equal((await runs.list()).runs.length, 1);
});

test("after an abort a prompt is asked again, and a running tool finishes", async (t) => {
  const { runs } = await setUp(t);
  const [ponder, act] = [held(), held()];
  const run = await runs.start(call("act"), { tools: { act }, onPermission: ponder });
  /** @param {{ called: Promise<{ signal: AbortSignal }> }} handler */
  async function abortDuring(handler) {
    const stop = new AbortController();
    const ending = run.result({ signal: stop.signal });
    const { signal } = await handler.called;
    stop.abort();
    await assert.rejects(ending, { name: "AbortError" });
    return signal;
  }
  await aborted(await abortDuring(ponder));
  assert.equal((await run.refresh()).status, "waiting");
  ponder.finish(true);
  assert.equal((await abortDuring(act)).aborted, false);
  act.finish("acted");
  assert.equal((await (await runs.get(run.id)).result()).text, "acted");
  assert.deepEqual([ponder.calls, act.calls], [2, 1]);
});

test("a run's output is read by its Standard Schema, and each ending has its class", async (t) => {
  const { runs } = await setUp(t);
  const outputSchema = z.object({ name: z.string().refine((name) => name !== "Bob").transform((name) => name.length) });
  assert.deepEqual(await (await runs.start('{"name": "Rex"}', { outputSchema })).output(), { name: 3 });
  await assert.rejects((await runs.start('{"name": "Bob"}', { outputSchema })).output(), InvalidOutputError);
  const failed = await runs.start("{}", { outputSchema });
  await assert.rejects(failed.result(), RunFailedError);
  await assert.rejects(failed.output(), InvalidOutputError);
  const waiting = await runs.start(call("act"), { tools: { act: held() } });
  await waiting.cancel();
  await assert.rejects(waiting.output(), RunCancelledError);
});

test("bad arguments fail at once, and no error quotes the token", async (t) => {
  const { gateway, runs } = await setUp(t);
  await assert.rejects(runs.start("hi", { threadID: "misspelt" }), { code: 400, message: /threadID/ });
  await assert.rejects(runs.start("hi", { idempotencyKey: "two\nlines" }), { kind: "invalid_request" });
  await assert.rejects(runs.start("hi", { tools: { act: "no function" } }), { kind: "invalid_tools" });
  const error = await new Runs({ url: gateway.url, token: "hunter2\nmore" }).list().catch((error) => error);
  assert.deepEqual([error.kind, error.cause, error.message.includes("hunter2")], ["invalid_request", undefined, false]);
  assert.equal((await (await runs.start("half \ud83d")).result()).text, "half \ufffd");
});
