// A chat that waits is answered after a restart.
import assert from "node:assert/strict";
import test from "node:test";
import { exchange, finished, textOf, toolStates } from "./ai-sdk-chat.mjs";
import { VERSIONS, openChat } from "./ai-sdk-versions.mjs";
import { ASKING_PAGES, aiSdkPage, askedAbout } from "./asking-pages.mjs";
import { threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";
import { ALLOW, CONFIG, COUNT, LOCATE, PARKING, PAY } from "./waiting.mjs";

for (const { name, openPage } of ASKING_PAGES) {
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
}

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
