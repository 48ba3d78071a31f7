// Chats with an ACP agent, whose every prompt is Python that it runs.
import assert from "node:assert/strict";
import test from "node:test";
import { fileURLToPath } from "node:url";
import { decide, finished, lastParts, openChat as openReactChat, textOf, toolStates, until } from "./ai-sdk-chat.mjs";
import { VERSIONS, VERSIONS_WITH_APPROVALS, openChat } from "./ai-sdk-versions.mjs";
import { ASKING_PAGES, agUiPage } from "./asking-pages.mjs";
import { PAGES, contents, exported, threadCount } from "./pages.mjs";
import { eventually, startGateway } from "./support.mjs";

const AGENT = fileURLToPath(new URL("../../e2e/agents/scripted.py", import.meta.url));
const CONFIG = `server.drain_timeout = "1s"\n[profiles.default]\nprotocol = "acp"\ncommand = [${JSON.stringify(AGENT)}]\nsandbox = "none"\n`;
const WHOLE_TURN = `think("Hm."); plan(run="in_progress"); say("On it. "); shell("echo ran"); city = tool("locate"); plan(run="completed"); say(city)`;
const DONE = { entries: [{ content: "run", status: "completed", priority: "medium" }] };
const REFUSAL = /does not support editing its history/;

/** A prompt of its own, which is answered with `name` and how many prompts the agent's session has had. */
const count = (name) => `say("${name} " + str(len(session["heard"])))`;
const lastSaved = async (gateway) => (await contents(gateway)).at(-1);
const runStatuses = async (gateway) => (await gateway.get("/v1/runs")).runs.map(({ status }) => status);
const atRest = (gateway) => eventually(async () => !["running", "waiting"].includes((await gateway.run()).status));

for (const [version, ai] of VERSIONS_WITH_APPROVALS) {
  test(`ai ${version}: a turn has a thought, one plan, an approved command and the page's tool`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const chat = openChat(ai, gateway);
    const partsOf = (type) => lastParts(chat).filter((part) => part.type === type);
    await chat.sendMessage({ text: WHOLE_TURN });
    assert.equal(partsOf("data-plan")[0].data.entries[0].status, "in_progress");
    await decide(chat, true);
    await finished(chat, "On it. Oslo");
    assert.deepEqual([partsOf("reasoning")[0].text, partsOf("data-plan").map(({ data }) => data)], ["Hm.", [DONE]]);
    assert.deepEqual([partsOf("tool-bash")[0].output, partsOf("tool-locate")[0].output], ["ran\n", "Oslo"]);
    await chat.sendMessage({ text: count("next") });
    assert.deepEqual([textOf(chat), await threadCount(gateway)], ["next 2", 1]);
  });

  test(`ai ${version}: overlapping calls are approved in whatever order the agent asks`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const chat = openChat(ai, gateway);
    const begin = `[begin(it, "bash", "execute", status="in_progress", rawInput={"command": it}) for it in "ab"]`;
    chat.sendMessage({ text: `${begin}; [report(it, "completed", ask(it)) for it in "ba"]; say("Both")` });
    for (const about of ["b", "a"]) {
      await until(chat, () => lastParts(chat).some((part) => part.state === "approval-requested" && part.input.command === about));
      await decide(chat, true);
    }
    await finished(chat, "Both");
    await chat.sendMessage({ text: count("next") });
    assert.equal(textOf(chat), "next 2");
  });
}

for (const [version, ai] of VERSIONS) {
  test(`ai ${version}: the page's tool runs within a call of the agent's, and may end the turn`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const chat = openChat(ai, gateway);
    chat.sendMessage({ text: `begin("t", "task", "think", status="in_progress"); report("t", "completed", tool("locate"))` });
    await until(chat, () => chat.status === "ready" && lastParts(chat).some((part) => part.type === "tool-think" && part.output));
    assert.deepEqual(toolStates(chat), ["tool-think output-available", "tool-locate output-available"]);
    assert.equal(ai.lastAssistantMessageIsCompleteWithToolCalls(chat), false, "the page would post its result again");
    await chat.sendMessage({ text: count("next") });
    assert.deepEqual([textOf(chat), await runStatuses(gateway)], ["next 2", ["completed", "completed"]]);
  });
}

for (const isCopilotKit of [false, true]) {
  test(`${isCopilotKit ? "CopilotKit" : "ag-ui"}: a turn has a thought, one plan, an approved command and the page's tool`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = agUiPage(gateway, isCopilotKit);
    const of = (role) => page.agent.messages.filter((message) => message.role === role);
    await page.send(WHOLE_TURN);
    await page.decide({ approved: true });
    await page.giveResult("Oslo");
    assert.deepEqual([page.text(), of("reasoning")[0].content], ["On it. Oslo", "Hm."]);
    assert.deepEqual(of("activity").map(({ activityType, content }) => [activityType, content]), [["plan", DONE]]);
    assert.ok(of("tool").some(({ content }) => content === "ran\n"));
    await page.send(`plan(more="pending"); ${count("next")}`);
    assert.deepEqual([await lastSaved(gateway), of("activity").length, await threadCount(gateway)], ["next 2", 2, 1]);
  });
}

for (const { name, openPage } of ASKING_PAGES) {
  test(`${name}: a chat goes on after a denial, an approval that is passed over, and one that a restart has ended`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    await page.send(`shell("echo denied")`);
    await page.decide({ approved: false });
    await page.send(`shell("echo passed over")`);
    await page.send(`shell("echo too late")`);
    await gateway.restart("SIGTERM");
    await assert.rejects(page.decide({ approved: true }));
    await page.send(count("next"));
    assert.equal(await lastSaved(gateway), "next 4");
  });

  test(`${name}: a tool's result that comes after its turn reaches the agent once`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    await page.send(`tool("locate")`);
    await gateway.stopChat();
    await atRest(gateway);
    // The agent takes the note that asks it to go on for Python, and fails.
    await assert.rejects(page.giveResult("Oslo"), /SyntaxError/);
    await page.send(count("next"));
    await page.send(count("last"));
    const saved = await contents(gateway);
    assert.deepEqual([saved.filter((text) => /has come late: Oslo/.test(text)).length, saved.at(-1)], [1, "last 4"]);
  });
}

for (const [name, openPage] of PAGES) {
  test(`${name}: a stop is followed by another message, and so is a restart`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    const sending = page.send(`say("Working"); until_cancelled()`);
    await page.shows("Working");
    await gateway.stopChat();
    await sending;
    assert.equal(await page.send(count("stopped")), undefined);
    await gateway.restart("SIGTERM");
    assert.equal(await page.send(count("restarted")), undefined);
    assert.equal(await openPage(gateway, await exported(gateway, name)).send(count("reloaded")), undefined);
    assert.deepEqual((await contents(gateway)).filter((_, index) => index % 2), ["Working", "stopped 2", "restarted 3", "reloaded 4"]);
  });

  test(`${name}: a chat goes on after a crash in the middle of a turn`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    await page.send(count("first"));
    const sending = page.send(`say("Working"); until_cancelled()`);
    await page.shows("Working");
    await gateway.crashAndRestart();
    await sending;
    for (const word of ["next", "last"]) assert.equal(await page.send(count(word)), undefined);
    assert.equal(await lastSaved(gateway), "last 4");
  });

  test(`${name}: regenerate is refused by name, and the chat goes on`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    await page.send(count("first"));
    assert.match(await page.regenerate(), REFUSAL);
    assert.equal(await page.send(count("next")), undefined);
    assert.deepEqual(await contents(gateway), [count("first"), "first 1", count("next"), "next 2"]);
  });

  test(`${name}: a failed turn can be tried again`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    assert.match(await page.send(`say("Try"); assert (SAVED / "tried").exists() or (SAVED / "tried").touch()`), /AssertionError/);
    assert.equal(await page.regenerate(), undefined);
    assert.equal(await page.send(count("next")), undefined);
    assert.equal((await contents(gateway)).length, 4);
  });

  test(`${name}: a page that has cut or missed part of the thread is refused once, and then goes on`, async (t) => {
    const gateway = await startGateway(t, CONFIG);
    const page = openPage(gateway);
    await page.send(count("first"));
    const behind = openPage(gateway, page.messages());
    await page.send(count("second"));
    assert.match(await behind.send(count("refused")), REFUSAL);
    for (const word of ["third", "fourth"]) assert.equal(await behind.send(count(word)), undefined);
    assert.deepEqual((await contents(gateway)).filter((_, index) => index % 2), ["first 1", "second 2", "third 3", "fourth 4"]);
  });
}

test("ai-sdk: an edit is refused by name, and the chat goes on", async (t) => {
  const gateway = await startGateway(t, CONFIG);
  const chat = openReactChat(gateway);
  for (const word of ["first", "second"]) await chat.sendMessage({ text: count(word) });
  await chat.sendMessage({ text: count("edited"), messageId: chat.messages[0].id });
  assert.match(chat.error.message, REFUSAL);
  for (const word of ["third", "fourth"]) await chat.sendMessage({ text: count(word) });
  assert.deepEqual([chat.error, textOf(chat), (await contents(gateway)).length], [undefined, "fourth 4", 8]);
});
