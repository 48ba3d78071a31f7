// SDK clients that talk without a pause, and a tool host that each of their turns calls. They have no retry logic.
// Each line on stdin is answered once every client has taken two more turns. At its end the threads are checked.
import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { connect, serveTools } from "../../sdk/js/src/index.js";

const CLIENTS = 9;
const [url, token, hostToken] = process.argv.slice(2);
// The delay is the work: it keeps turns in flight when a node is told to stop.
const lookup = { capability: "read", run: ({ n }) => sleep(100, `found ${n}`) };
const host = await serveTools({ url, token: hostToken, toolset: "crm", tools: { lookup } });

const turns = Array(CLIENTS).fill(0);
const progress = new EventEmitter();
let isOver = false;

async function talk(index) {
  const client = await connect({ url, token });
  const session = await client.session();
  while (!isOver) {
    const { stopReason, text } = await session.send(`/call host__lookup {"n": ${turns[index]}}`).result;
    assert.deepEqual([stopReason, text], ["completed", `found ${turns[index]}`]);
    turns[index] += 1;
    progress.emit("turn");
  }
  const { messages } = await client.threads.read(session.id);
  const results = messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  assert.deepEqual(results, Array.from({ length: turns[index] }, (_, n) => `found ${n}`));
  await client.close();
}

const talking = Promise.all(turns.map((_, index) => talk(index)));
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
while (!(await lines.next()).done) {
  const before = [...turns];
  while (turns.some((count, index) => count < before[index] + 2)) await once(progress, "turn");
  console.log("went on");
}
isOver = true;
await talking;
await host.close();
console.log("every turn is saved");
