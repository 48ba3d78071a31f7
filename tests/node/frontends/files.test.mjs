// Attachments and shared files, in the frontends' own clients.
import assert from "node:assert/strict";
import test from "node:test";
import { HttpAgent } from "@ag-ui/client";
import { BUILTINS, exchange } from "./ai-sdk-chat.mjs";
import { VERSIONS, openChat } from "./ai-sdk-versions.mjs";
import { threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

const FILES = `${BUILTINS}\nprofiles.default.files = true`;
const CSV = "item,price\npear,42\n";

/** Plays a model that hands the attachment back. @param {import("./pages.mjs").Gateway} gateway */
async function handBack(gateway) {
  const request = (await gateway.next()).call(["share_file", { path: "uploads/prices.csv" }]);
  assert.match(request.conversation.at(-1), /uploads\/prices\.csv.*pear,42/s);
  (await gateway.next()).say("Here");
}

/** @param {string} url */
const download = async (url) => (await fetch(url)).text();

for (const [version, ai] of VERSIONS) {
  test(`version ${version} of the AI SDK attaches a file, and shows a shared one`, async (t) => {
    const gateway = await startGateway(t, FILES);
    let chat = openChat(ai, gateway);
    const url = `data:text/csv;base64,${btoa(CSV)}`;
    const files = [{ type: "file", filename: "prices.csv", mediaType: "text/csv", url }];
    await Promise.all([chat.sendMessage({ text: "Send it back", files }), handBack(gateway)]);
    for (const isReopened of [false, true]) {
      if (isReopened) chat = openChat(ai, gateway, await ai.validateUIMessages(await gateway.get("/v1/threads/chat-1?format=ai-sdk")));
      const [attached, shared] = chat.messages.flatMap(({ parts }) => parts.filter(({ type }) => type === "file"));
      assert.deepEqual([attached.filename, attached.url], ["prices.csv", url]);
      assert.deepEqual([shared.mediaType, await download(shared.url)], ["text/csv", CSV]);
      const request = await exchange(gateway, chat.sendMessage({ text: "Thanks" }), "Welcome");
      assert.doesNotMatch(JSON.stringify(request.body), /shared-files/);
    }
    assert.equal(await threadCount(gateway), 1);
  });
}

test("AG-UI attaches a file, and keeps a shared one as an activity", async (t) => {
  const gateway = await startGateway(t, FILES);
  /** @param {any[]} initialMessages */
  const open = (initialMessages) => new HttpAgent({ url: `${gateway.url}/v1/ag-ui`, headers: gateway.headers, threadId: "chat-1", initialMessages });
  const source = { type: "data", mimeType: "text/csv", value: btoa(CSV) };
  let agent = open([{ id: "q", role: "user", content: [{ type: "document", source, metadata: { filename: "prices.csv" } }] }]);
  await Promise.all([agent.runAgent(), handBack(gateway)]);
  for (const isReopened of [false, true]) {
    if (isReopened) agent = open((await gateway.get("/v1/threads/chat-1?format=ag-ui")).messages);
    const { activityType, content } = agent.messages.find(({ role }) => role === "activity");
    assert.deepEqual([activityType, content.filename, await download(content.url)], ["file", "prices.csv", CSV]);
    agent.addMessage({ id: `thanks-${isReopened}`, role: "user", content: "Thanks" });
    await exchange(gateway, agent.runAgent(), "Welcome");
  }
  assert.equal(await threadCount(gateway), 1);
});
