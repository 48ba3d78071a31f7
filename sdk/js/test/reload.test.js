import assert from "node:assert/strict";
import { test } from "node:test";
import { call, held, memoryStorage, say, setUp } from "./support/app.js";

test("`restored` describes the turn, through any number of reloads", async (t) => {
  const { client: oldPage, seen, open } = await setUp(t, { storage: memoryStorage() });
  assert.equal(oldPage.restored, null);
  const stuck = held();
  const old = await oldPage.session({ tools: { act: stuck } });
  old.send(call("act"), { messageId: "question", history: { keep: 0 } });
  await stuck.called;
  const [superseded] = await Promise.all([seen.status("closed"), open()]);
  assert.equal(superseded.code, 4409);

  const restored = { sessionId: old.id, input: call("act"), messageId: "question", keep: 0 };
  const run = t.mock.fn(() => "again");
  for (const active of [true, false]) {
    const { client, seen } = await open();
    assert.deepEqual(client.restored, { ...restored, active });
    const { turn } = await client.reattach({ tools: { act: { capability: "read", run } } });
    assert.equal((await turn.result).text, "again");
    assert.deepEqual([seen.sent("gateway/resume").length, seen.sent("session/list").length], [1, 0]);
  }
  assert.equal(run.mock.callCount(), 1);
});

test("a gateway that does not say where the replay ends restores nothing", async (t) => {
  const { client: oldPage, open } = await setUp(t, { storage: memoryStorage() });
  await say(await oldPage.session(), "hello");
  const { client } = await open({ onFrame: (_direction, frame) => delete frame.result?.replayEnd });
  assert.equal(client.restored, null);
});

test("a turn that is not reattached gives way to a new one", async (t) => {
  const { client: oldPage, open } = await setUp(t, { storage: memoryStorage() });
  const wait = held();
  (await oldPage.session({ tools: { wait } })).send(call("wait"));
  await wait.called;
  const { client } = await open();
  assert.equal(await say(await client.session(), "something else"), "something else");
});

test("a page starts anew if the turn is too long to replay, or storage is of no use", async (t) => {
  const storage = memoryStorage();
  const settings = { JANGATE_RESUME__BUFFER: "1KiB", JANGATE_LIMITS__LEASES_PER_USER: "1" };
  const { client: oldPage, open } = await setUp(t, { storage, settings });
  await say(await oldPage.session(), "word ".repeat(100));
  const [[key, stale]] = storage.items;
  // There is room for this page only if it ends the lease that it cannot use.
  const { client } = await open();
  assert.equal(client.restored, null);
  await client.close();
  assert.equal(storage.items.size, 0);

  const blocked = () => assert.fail("blocked");
  const stores = [stale, "{damaged"].map((value) => ({ ...memoryStorage(), getItem: (asked) => (asked === key ? value : null) }));
  for (const store of [...stores, { getItem: blocked, setItem: blocked, removeItem: blocked }]) {
    const { client } = await open({ storage: store });
    assert.equal(client.restored, null);
    assert.equal(await say(await client.session(), "hello"), "hello");
    await client.close();
  }
});
