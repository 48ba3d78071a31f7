import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { promisify } from "node:util";
import { Runs } from "jangate";
import { call, say, setUp } from "./support/app.js";
import { startGateway } from "./support/gateway.js";

test("first-turn.mjs prints the time, and exits", async (t) => {
  const gateway = await startGateway(t);
  const env = { JANGATE_URL: gateway.url, JANGATE_TOKEN: gateway.token() };
  const { stdout } = await promisify(execFile)(process.execPath, ["examples/first-turn.mjs"], { env, timeout: 15_000 });
  assert.match(stdout, /^\d{4}-\d\d-\d\dT.*Z$/);
});

test("the manual's examples print what it says, and exit", async (t) => {
  const gateway = await startGateway(t, { JANGATE_PROFILES__DEFAULT__SCHEDULES: "true" });
  const env = { JANGATE_URL: gateway.url, JANGATE_TOKEN: gateway.token() };
  const outputs = [/^\d{4}-.*Z$/, /^Rex is 3\n$/, /^(Hello, world\n){2}$/, /^Refunded A1\n.*A1 is already refunded\n.*enough for today.*\n$/, /^Still here\n$/];
  outputs.push(/^Good morning\ncompleted\n$/, /^Allowing host__refund\nRefunded A1\n$/, /^Next at 20.*\n$/);
  // The one that needs files and a shell is left to tests/manual.
  const programs = [...readFileSync("sdk-js.md", "utf8").matchAll(/```js\n(.*?)```/gs)].filter(([code]) => !code.includes("share_file"));
  assert.equal(programs.length, outputs.length);
  for (const [index, [, code]] of programs.entries()) {
    const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "--eval", code], { env, timeout: 15_000 });
    assert.match(stdout, outputs[index]);
  }
});

test("tool-host.mjs greets the caller, and exits on SIGTERM", async (t) => {
  const { client, gateway } = await setUp(t, { settings: { JANGATE_PROFILES__DEFAULT__TOOLSETS: "greeter" } });
  const env = { JANGATE_URL: gateway.url, JANGATE_TOKEN: gateway.token("--scope", "tools:greeter") };
  const host = spawn(process.execPath, ["examples/tool-host.mjs"], { env, stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => host.kill("SIGKILL"));
  const exited = once(host, "exit");
  await Promise.race([once(host.stdout, "data"), exited]);
  assert.equal(await say(await client.session(), call("greet")), "Hello, ada");
  host.kill("SIGTERM");
  assert.deepEqual(await exited, [0, null]);
});

test("inbox.mjs asks about each approval, and answers it", async (t) => {
  const gateway = await startGateway(t);
  const env = { JANGATE_URL: gateway.url, JANGATE_TOKEN: gateway.token() };
  const tools = { act: { capability: "actuator", run: () => "acted" } };
  const run = await new Runs({ url: gateway.url, token: env.JANGATE_TOKEN }).start(call("act"), { tools, approve: "ask" });
  await run.wait();
  const asking = promisify(execFile)(process.execPath, ["examples/inbox.mjs"], { env, timeout: 15_000 });
  asking.child.stdin.end("y\n");
  assert.equal((await asking).stdout, `${run.id}: allow host__act? [y/n]\n`);
  assert.equal((await run.result()).text, "acted");
});
