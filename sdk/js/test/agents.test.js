// The SDK in front of an ACP agent, whose every prompt is Python that it runs.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { connect, Runs } from "jangate";
import { startHarness } from "./support/harness.mjs";

const AGENT = fileURLToPath(new URL("support/scripted_agent.py", import.meta.url));
const CONFIG = `
[profiles.default]
model = "demo/echo"
protocol = "acp"
command = [${JSON.stringify(AGENT)}]
sandbox = "none"
[profiles.embedded]
model = "demo/echo"
`;
const WHOLE_TURN = `think("Hm."); plan(run="in_progress"); shell("echo ran"); city = tool("locate"); plan(run="completed"); say(city)`;
const HANDLERS = { tools: { locate: { capability: "read", run: () => "Oslo" } }, onPermission: ({ command }) => command === "echo ran" };
const DONE = [{ content: "run", status: "completed", priority: "medium" }];
const COUNT = `say(len(session["heard"]))`;

async function setUp(t) {
  const gateway = await (await startHarness(t)).startGateway({ config: CONFIG });
  const access = { url: gateway.url, token: gateway.token("ada") };
  const client = await connect(access);
  t.after(() => client.close());
  return { gateway, access, client };
}

test("a turn has text, a thought, a plan, an approved command and a client's tool", async (t) => {
  const { client } = await setUp(t);
  const turn = (await client.session(HANDLERS)).send(WHOLE_TURN);
  const events = await Array.fromAsync(turn);
  const of = (type) => events.filter((event) => event.type === type);
  assert.deepEqual(of("reasoning").map(({ text }) => text), ["Hm."]);
  assert.deepEqual(of("plan").map(({ entries }) => entries[0].status), ["in_progress", "completed"]);
  assert.deepEqual(of("tool_result").map(({ content }) => content), ["ran\n", "Oslo"]);
  assert.deepEqual([(await turn.result).text, turn.plan], ["Oslo", DONE]);
});

test("a turn that cannot be steered is stopped, and another follows", async (t) => {
  const { client } = await setUp(t);
  const session = await client.session();
  const turn = session.send(`say("Working"); until_cancelled()`);
  for await (const { type } of turn) if (type === "token") break;
  await assert.rejects(turn.steer("faster"), { kind: "unsupported" });
  await turn.abort();
  assert.equal((await turn.result).stopReason, "interrupted");
  assert.equal((await session.send(COUNT).result).text, "2");
});

test("a session goes on in the agent's own after a restart", async (t) => {
  const { client, gateway } = await setUp(t);
  const session = await client.session(HANDLERS);
  await session.send(COUNT).result;
  await gateway.restart("SIGTERM");
  assert.equal((await session.send(`say(tool("locate")); ${COUNT}`).result).text, "Oslo2");
});

test("a profile says what its agent cannot do, which is refused by name", async (t) => {
  const { client } = await setUp(t);
  const abilities = (await client.me()).profiles.map(({ steer, editHistory, systemPrompt }) => [steer, editHistory, systemPrompt]);
  assert.deepEqual(abilities, [[false, false, false], [true, true, true]]);
  await assert.rejects(client.session({ systemPrompt: "Be brief." }), { kind: "unsupported", message: /systemPrompt/ });
  const session = await client.session();
  await session.send(COUNT).result;
  await assert.rejects(session.send(COUNT, { history: { keep: 0 } }).result, { kind: "unsupported", message: /editing its history/ });
  assert.equal((await session.send(COUNT).result).text, "2");
});

test("a run's journal keeps its plans", async (t) => {
  const { access } = await setUp(t);
  const run = await new Runs(access).start(WHOLE_TURN, HANDLERS);
  assert.equal((await run.result()).text, "Oslo");
  const stream = run.follow();
  assert.equal((await Array.fromAsync(stream)).filter(({ type }) => type === "plan").length, 2);
  assert.deepEqual(stream.plan, DONE);
});

test("the command line shows plans", async (t) => {
  const { access } = await setUp(t);
  const env = { JANGATE_URL: access.url, JANGATE_TOKEN: access.token };
  const jangate = (...args) => promisify(execFile)(process.env.JANGATE_BIN, args, { env }).catch((exit) => exit);
  const planning = `plan(old="pending"); plan(read="completed", run="in_progress", tell="pending")`;
  const checklist = /plan: 1 of 3 done\n {2}\(x\) read\n {2}\(>\) run\n {2}\( \) tell/;
  assert.match((await jangate("chat", planning)).stderr, checklist);

  const run = await new Runs(access).start(`${planning}; shell("true"); plan(tell="completed")`, { approve: "ask" });
  assert.match((await jangate("runs", "show", "--wait", run.id)).stdout, checklist);
  await run.answer((await run.refresh()).pending[0].request_id, true);
  assert.match((await jangate("runs", "follow", run.id)).stderr, checklist);
  assert.match((await jangate("runs", "show", run.id)).stdout, /plan: 1 of 1 done\n {2}\(x\) tell/);
});
