// Streams that a gateway does not send, but a proxy or another server might.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Runs } from "jangate";

/** @typedef {(response: import("node:http").ServerResponse) => unknown} Reply */

/** Follows a run whose streams are `replies`, in order. @param {import("node:test").TestContext} t @param {Reply[]} replies */
async function follow(t, ...replies) {
  /** @type {unknown[]} */
  const lastIds = [];
  const server = createServer({ noDelay: true }, (request, response) => {
    if (!request.url?.endsWith("/events")) return void response.end(JSON.stringify({ runId: "r", status: "running", pending: [] }));
    lastIds.push(request.headers["last-event-id"]);
    replies.shift()?.(response.setHeader("content-type", "text/event-stream"));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => (server.close(), server.closeAllConnections()));
  const run = await new Runs({ url: `http://127.0.0.1:${server.address().port}`, token: "t" }).get("r");
  return { stream: run.follow(), lastIds };
}

/** @param {number} id @param {object} record */
const event = (id, record) => `id: ${id}\ndata: ${JSON.stringify(record)}\n\n`;
/** @param {string} text */
const token = (text) => ({ type: "token", text });

test("events survive any split, a BOM, comments and each kind of line end", async (t) => {
  const text = '\ufeffdata: {"type":"token",\r\ndata:"text":"é😀"}\r\nid:1\r\n\r\n: ping\n\nid: 2\rdata: {"type":"result"}\r\r';
  const { stream } = await follow(t, async (response) => {
    for (const byte of Buffer.from(text)) await nextTurn(response.write(Buffer.of(byte)));
  });
  assert.deepEqual(await Array.fromAsync(stream), [token("é😀"), { type: "result" }]);
});

test("half an event is dropped, an error event is not a record, and a 204 ends the stream", async (t) => {
  const { stream, lastIds } = await follow(
    t,
    (response) => response.end(event(1, token("a")) + event(2, token("b")).slice(0, -1)),
    (response) => response.write(`${event(2, token("b"))}event: error\ndata: {"type":"error","kind":"draining"}\n\n`),
    (response) => response.writeHead(502).end("<html>"),
    (response) => response.writeHead(204).end(),
  );
  assert.deepEqual(await Array.fromAsync(stream), [token("a"), token("b")]);
  assert.deepEqual(lastIds, [undefined, "1", "2", "2"]);
});

test("a restarted step is void even if its start was never seen, and a subagent's is its own", async (t) => {
  const restart = { type: "step_restarted", index: 2 };
  const records = [{ type: "step", index: 1 }, token("a"), restart, token("b"), restart, token("c"), { type: "subagent", event: restart }, { type: "result" }];
  const { stream } = await follow(t, (response) => response.end(records.map((record, id) => event(id, record)).join("")));
  await Array.fromAsync(stream);
  assert.equal(stream.text, "ac");
});

test("leaving the loop hangs up, and a second loop displaces the first", async (t) => {
  /** @type {Promise<unknown>[]} */
  const hangUps = [];
  /** @param {number} id @returns {Reply} */
  const sendOne = (id) => (response) => (hangUps.push(once(response, "close")), response.write(event(id, token(`${id}`))));
  const { stream } = await follow(t, sendOne(1), sendOne(2));
  const first = stream[Symbol.asyncIterator]();
  await first.next();
  for await (const record of stream) if (record) break;
  await Promise.all(hangUps);
  await assert.rejects(first.next(), { kind: "superseded" });
  assert.equal(stream.text, "12");
});

test("what is too large, or no run's stream, fails for good", async (t) => {
  const megabyte = "x".repeat(2 ** 20);
  /** @param {string} piece @returns {Reply} */
  const endless = (piece) => async (response) => {
    while (!response.destroyed) await new Promise((resolve) => response.write(piece, resolve));
  };
  /** @type {[Reply, object][]} */
  const cases = [
    [endless(megabyte), { kind: "reply_too_large" }],
    [endless(`data: ${megabyte}\n`), { kind: "reply_too_large" }],
    [(response) => response.end("data: [1]\n\n"), { kind: "protocol_error" }],
    [(response) => response.setHeader("content-type", "text/html").end("Sign in to the Wi-Fi"), { message: /unexpected answer/ }],
  ];
  for (const [reply, expected] of cases) await assert.rejects(Array.fromAsync((await follow(t, reply)).stream), expected);
});
