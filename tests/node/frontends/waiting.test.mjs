// A chat that waits holds nothing, and can be answered later, from anywhere, once.
import assert from "node:assert/strict";
import test from "node:test";
import { BUILTINS, exchange, finished, textOf, toolStates } from "./ai-sdk-chat.mjs";
import { VERSIONS, openChat } from "./ai-sdk-versions.mjs";
import { ASKING_PAGES, aiSdkPage, askedAbout } from "./asking-pages.mjs";
import { contents, exported, threadCount } from "./pages.mjs";
import { eventually, startGateway } from "./support.mjs";

/** @typedef {import("./asking-pages.mjs").Gateway} Gateway */

const CONFIG = `${BUILTINS}\nprofiles.default.frontend_tools = [{ name = "pay", needs_approval = true }]`;
const PARKING = `${CONFIG}\nruns.park_after = "50ms"`;
/** Its result has a line for each time that it has run. */
const COUNT = ["shell", { command: "echo ran >> count; cat count" }];
const [LOCATE, PAY] = [["host__locate", {}], ["host__pay", {}]];
const ALLOW = { approved: true };

/** @type {(gateway: Gateway) => Promise<void>} */
const parked = (gateway) => eventually(async () => (await gateway.leases()) === 0 && (await gateway.run()).status === "waiting");

for (const { name, format, openPage } of ASKING_PAGES) {
  for (const signal of ["SIGTERM", "SIGKILL"]) {
    test(`${name}: after ${signal}, Allow runs the call once, and the page's own tool goes on`, async (t) => {
      const gateway = await startGateway(t, CONFIG);
      const page = openPage(gateway);
      await askedAbout(gateway, page, COUNT);
      await gateway.restart(signal);
      const allowing = page.decide(ALLOW);
      (await gateway.next()).call(PAY);
      await allowing;
      await gateway.restart(signal);
      await page.decide(ALLOW);
      await gateway.restart(signal);
      assert.deepEqual((await exchange(gateway, page.giveResult("paid"), "Done")).results, ["ran\n", "paid"]);
      assert.deepEqual([page.text(), (await gateway.get("/v1/runs")).runs.map((it) => it.status)], ["On it. Done", ["completed"]]);
      assert.deepEqual((await exchange(gateway, page.send("More"), "Bye")).results, ["ran\n", "paid"]);
      assert.equal(await threadCount(gateway), 1);
    });
  }

  test(`${name}: other devices answer from an export, and the first one's Allow is then an error`, async (t) => {
    const gateway = await startGateway(t, PARKING);
    const laptop = openPage(gateway);
    await askedAbout(gateway, laptop, COUNT);
    await parked(gateway);
    const allowing = openPage(gateway, { messages: await exported(gateway, format) }).decide(ALLOW);
    (await gateway.next()).call(LOCATE);
    await allowing;
    await assert.rejects(laptop.decide(ALLOW), /not_pending/);

    const phone = openPage(gateway, { messages: await exported(gateway, format) });
    assert.deepEqual((await exchange(gateway, phone.giveResult("Oslo"), "Done")).results, ["ran\n", "Oslo"]);
    assert.equal(phone.text(), "On it. Done");
    await exchange(gateway, phone.send("More"), "Bye");
    assert.equal(await threadCount(gateway), 1);
  });

  test(`${name}: an approval is given through the run, and a page's own never becomes a result`, async (t) => {
    const gateway = await startGateway(t, PARKING);
    const page = openPage(gateway);
    await askedAbout(gateway, page, PAY);
    await parked(gateway);
    const { runId, pending } = await gateway.run();
    const answer = (body) => gateway.post(`/v1/runs/${runId}/answers`, body);
    assert.equal((await answer({ requestId: pending[0].request_id, decision: "allow_once" })).status, 200);
    await eventually(async () => (await gateway.run()).pending[0]?.type === "tool_request");
    await assert.rejects(page.decide(ALLOW), /not_pending/);
    await answer({ requestId: (await gateway.run()).pending[0].request_id, content: "paid" });
    assert.deepEqual((await gateway.next()).say("Done").results, ["paid"]);
    assert.equal((await gateway.get(`/v1/runs/${runId}?wait=30s`)).result, "Done");
  });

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

  test(`${name}: a chat shows and answers a run that waits in its thread, and cannot interrupt it`, async (t) => {
    const gateway = await startGateway(t, PARKING);
    await gateway.post("/v1/runs", { input: "Go", threadId: "chat-1", background: true, approve: "ask" });
    (await gateway.next()).delta({ content: "On it. " }).call(COUNT);
    await parked(gateway);
    const load = async () => openPage(gateway, { messages: await exported(gateway, format) });
    await assert.rejects((await load()).send("No, wait"), /"kind":"busy"/);
    const page = await load();
    assert.deepEqual((await exchange(gateway, page.decide(ALLOW), "Done")).results, ["ran\n"]);
    await exchange(gateway, page.send("More"), "");
    assert.deepEqual([page.text(), await threadCount(gateway)], ["On it. Done", 1]);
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

test("a run that decides its own approvals shows a chat only its tool's call", async (t) => {
  const gateway = await startGateway(t, PARKING);
  const tools = [{ name: "locate", capability: "read" }];
  await gateway.post("/v1/runs", { input: "Go", threadId: "chat-1", background: true, approve: true, tools });
  (await gateway.next()).call(LOCATE);
  await parked(gateway);
  const page = ASKING_PAGES[0].openPage(gateway, { messages: await exported(gateway, "ai-sdk") });
  const answering = page.giveResult("Oslo");
  (await gateway.next()).call(COUNT);
  assert.deepEqual((await exchange(gateway, answering, "Done")).results, ["Oslo", "ran\n"]);
  assert.equal(page.text(), "Done");
});

for (const [version, ai] of VERSIONS) {
  test(`ai ${version}: a page that loads a waiting chat and resumes it runs the tool, and shows the turn once`, async (t) => {
    const gateway = await startGateway(t, PARKING);
    await askedAbout(gateway, aiSdkPage(ai, gateway), LOCATE);
    await gateway.restart("SIGKILL");
    const { messages } = await gateway.get("/v1/threads/chat-1?format=ai-sdk");
    const chat = openChat(ai, gateway, await ai.validateUIMessages({ messages }));
    assert.deepEqual(toolStates(chat), ["tool-locate input-available"]);
    chat.resumeStream();
    assert.deepEqual((await gateway.next()).say("Done").results, ["Oslo"]);
    await finished(chat, "Done");
    assert.deepEqual([textOf(chat), toolStates(chat), chat.messages.length], ["On it. Done", ["tool-locate output-available"], 2]);
  });
}
