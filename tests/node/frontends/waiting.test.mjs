// A chat that waits holds nothing, and ends at a new message or a timeout.
import assert from "node:assert/strict";
import test from "node:test";
import { exchange } from "./ai-sdk-chat.mjs";
import { ASKING_PAGES, askedAbout } from "./asking-pages.mjs";
import { contents, threadCount } from "./pages.mjs";
import { eventually, startGateway } from "./support.mjs";
import { ALLOW, CONFIG, COUNT, LOCATE, PARKING, parked } from "./waiting.mjs";

for (const { name, openPage } of ASKING_PAGES) {
  test(`${name}: a new message interrupts a parked chat, whose turn so far is saved`, async (t) => {
    const gateway = await startGateway(t, PARKING);
    const page = openPage(gateway);
    await askedAbout(gateway, page, COUNT);
    await parked(gateway);
    const { conversation } = await exchange(gateway, page.send("No, wait"), "Fine");
    assert.match(conversation.join("|"), /^user: Go\|assistant: On it. \|tool: ERROR: .*interrupted.*\|user: No, wait$/);
    const { runs } = await gateway.get("/v1/runs");
    assert.deepEqual([runs.map((it) => it.error?.kind ?? it.status), await threadCount(gateway)], [["completed", "replaced"], 1]);
  });

  test(`${name}: a parked chat times out, is saved, and takes no Allow`, async (t) => {
    const gateway = await startGateway(t, `${PARKING}\nlimits.answer_timeout = "1500ms"`);
    const page = openPage(gateway);
    await askedAbout(gateway, page, COUNT);
    await eventually(async () => (await gateway.run()).error?.kind === "answer_timeout");
    assert.deepEqual((await contents(gateway)).slice(0, 2), ["Go", "On it. "]);
    await assert.rejects(page.decide(ALLOW), /cannot be used/);
  });
}

test("unanswered approvals and calls lock nobody out, and hold up no drain", async (t) => {
  const limits = 'limits.leases_per_user = 2\nlimits.turns_per_minute = 100\nserver.drain_timeout = "10m"\nruns.park_after = "10m"';
  const gateway = await startGateway(t, `${CONFIG}\n${limits}`);
  const pages = Array.from({ length: 20 }, (_, index) => ASKING_PAGES[index % ASKING_PAGES.length].openPage(gateway, { id: `chat-${index}` }));
  for (const [index, page] of pages.entries()) await askedAbout(gateway, page, index < 16 ? COUNT : LOCATE);
  await gateway.restart("SIGTERM");
  assert.deepEqual([(await gateway.get("/v1/runs?status=waiting")).runs.length, await gateway.leases()], [20, 0]);
  assert.deepEqual((await exchange(gateway, pages[0].decide(ALLOW), "Done")).results, ["ran\n"]);
  assert.deepEqual((await exchange(gateway, pages[19].giveResult("Oslo"), "Done")).results, ["Oslo"]);
});

test("a call times out while its chat is parked, and the turn goes on", async (t) => {
  const gateway = await startGateway(t, `${PARKING}\nlimits.tool_timeout = "1500ms"`);
  const page = ASKING_PAGES[0].openPage(gateway);
  await askedAbout(gateway, page, LOCATE);
  const request = await gateway.next();
  assert.match(request.results[0], /^ERROR: /);
  await assert.rejects(page.giveResult("Rome"), /already gone on/);
  request.say("Lost");
  await eventually(async () => (await gateway.run()).status === "completed");
});
