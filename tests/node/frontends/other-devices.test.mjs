// A run that waits is answered from anywhere, once.
import assert from "node:assert/strict";
import test from "node:test";
import { exchange } from "./ai-sdk-chat.mjs";
import { ASKING_PAGES, askedAbout } from "./asking-pages.mjs";
import { exported, threadCount } from "./pages.mjs";
import { eventually, startGateway } from "./support.mjs";
import { ALLOW, COUNT, LOCATE, PARKING, PAY, parked } from "./waiting.mjs";

for (const { name, format, openPage } of ASKING_PAGES) {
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
}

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
