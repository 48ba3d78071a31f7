// Each major version of the AI SDK, since a client throws on a chunk that it does not know.
import assert from "node:assert/strict";
import test from "node:test";
import { BUILTINS, decide, exchange, finished, textOf, toolStates, until } from "./ai-sdk-chat.mjs";
import { VERSIONS, VERSIONS_WITH_APPROVALS, openChat } from "./ai-sdk-versions.mjs";
import { threadCount } from "./pages.mjs";
import { startGateway } from "./support.mjs";

/** @type {(ai: typeof import("ai"), gateway: import("./pages.mjs").Gateway, chat: any, shows: (chat: any) => boolean) => Promise<any>} */
async function reload(ai, gateway, chat, shows) {
  await until(chat, () => shows(chat));
  await chat.stop();
  const reloaded = openChat(ai, gateway, chat.messages.slice(0, 1));
  reloaded.resumeStream();
  await until(reloaded, () => shows(reloaded));
  return reloaded;
}

for (const [version, ai] of VERSIONS) {
  test(`version ${version} streams, runs tools, resumes, reopens a thread and shows a failure`, async (t) => {
    const gateway = await startGateway(t, BUILTINS);
    let chat = openChat(ai, gateway);
    chat.sendMessage({ text: "Go" });
    (await gateway.next()).delta({ reasoning_content: "Hm." }).call(["ls", {}]);
    (await gateway.next()).call(["host__locate", {}]);
    const request = (await gateway.next()).delta({ content: "In " });
    chat = await reload(ai, gateway, chat, (it) => textOf(it) === "In ");
    assert.equal(request.say("Oslo").results[1], "Oslo");
    await finished(chat, "In Oslo");
    assert.deepEqual(toolStates(chat), ["tool-ls output-available", "tool-locate output-available"]);

    const { messages } = await gateway.get("/v1/threads/chat-1?format=ai-sdk");
    chat = openChat(ai, gateway, await ai.validateUIMessages({ messages }));
    const failing = chat.sendMessage({ text: "More" });
    (await gateway.next()).refuse(402, "out of credit");
    await failing;
    assert.match(chat.error.message, /out of credit/);
    await exchange(gateway, chat.regenerate(), "Fine");
    assert.deepEqual([textOf(chat), await threadCount(gateway)], ["Fine", 1]);
  });
}

for (const [version, ai] of VERSIONS_WITH_APPROVALS) {
  test(`version ${version} resumes a stream that holds an open, a given and a refused approval`, async (t) => {
    const gateway = await startGateway(t, BUILTINS);
    let chat = openChat(ai, gateway);
    chat.sendMessage({ text: "Go" });
    let request = await gateway.next();
    for (const approved of [true, false]) {
      request.call(["shell", { command: "echo ran" }]);
      chat = await reload(ai, gateway, chat, (it) => it.status === "ready" && toolStates(it).at(-1) === "tool-shell approval-requested");
      await decide(chat, approved);
      request = await gateway.next();
    }
    request.delta({ content: "All " });
    chat = await reload(ai, gateway, chat, (it) => textOf(it) === "All ");
    request.say("done");
    await finished(chat, "All done");
    assert.deepEqual(toolStates(chat), ["tool-shell output-available", "tool-shell output-denied"]);
    assert.deepEqual((await exchange(gateway, chat.sendMessage({ text: "More" }), "Fine")).results, request.results);
    assert.equal(await threadCount(gateway), 1);
  });
}
