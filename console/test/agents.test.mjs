// The console in front of an ACP agent, whose every prompt is Python that it runs.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { idle, press, sees, setUp, type } from "./support/browser.mjs";

const AGENT = fileURLToPath(new URL("../../tests/e2e/agents/scripted.py", import.meta.url));
const { gateway, open } = await setUp(`protocol = "acp"\ncommand = [${JSON.stringify(AGENT)}]\n`);

const approval = (page) => page.getByRole("region", { name: "Approval" });
const offers = (page) => page.locator(".again:visible").allTextContents();
const checklist = (page) =>
  page.getByRole("region", { name: "Plan" }).getByRole("listitem").evaluateAll((all) => all.map((it) => `${it.firstChild.ariaLabel}: ${it.textContent}`));

async function answers(page, code, text) {
  await type(page, code);
  await sees(page.locator(".answer"), text);
  await idle(page);
}

test("a turn shows its thought, its plan, an approved command and the page's tool", async (t) => {
  const page = await open(t);
  await type(page, `think("Hm."); plan(run="in_progress", tell="pending"); shell("echo $((6 * 7))nd"); tool("local_time"); plan(run="completed", tell="completed"); say("All told.")`);
  await sees(approval(page), "echo $((6 * 7))nd");
  assert.deepEqual(await checklist(page), ["In progress: run", "To do: tell"]);
  await press(page, "Allow once");
  await sees(page.locator(".answer"), "All told.");
  await idle(page);
  assert.deepEqual(await checklist(page), ["Done: run", "Done: tell"]);
  assert.match(await page.locator(".reasoning").textContent(), /Hm\./);
  assert.deepEqual(await page.locator(".tool strong").allTextContents(), ["bash", "local_time"]);
  assert.deepEqual(await page.locator(".tool .status").allTextContents(), ["Done", "Done"]);
  assert.match((await page.locator(".tool .output").allTextContents()).join(), /^42nd\n,.*timeZone/s);
  assert.deepEqual(await offers(page), [], "a whole answer can be neither regenerated nor edited");
});

test("an edit is approved from its diff, which names its files if there are several", async (t) => {
  const page = await open(t);
  const diffs = `[{"type": "diff", "path": it, "oldText": "one\\n", "newText": "two\\n"} for it in ("a.txt", "b.txt")]`;
  await type(page, `begin("e", "edit", "edit"); ask("e", rawInput={"oldString": "one", "filePath": "a.txt"}, content=${diffs}); report("e", "completed"); say("Changed.")`);
  await sees(approval(page), "Change a.txt?");
  assert.deepEqual(await approval(page).locator("del, ins").allTextContents(), ["-one\n", "+two\n", "-one\n", "+two\n"]);
  await sees(approval(page).locator(".heading"), "b.txt");
  await press(page, "Allow once");
  await idle(page);
  assert.deepEqual([await page.locator(".tool .gist").textContent(), await page.locator(".tool ins").count()], ["a.txt", 2]);
});

test("a running turn is not steered, and a stop is followed by another try or another message", async (t) => {
  const page = await open(t);
  await type(page, `say(f"Try {len(session['heard'])}"); until_cancelled()`);
  await sees(page, "Try 1");
  await type(page, `say("Next " + "one")`);
  assert.deepEqual([await page.locator("#send").textContent(), await page.locator("#send").isDisabled()], ["Send", true]);
  await press(page, "Stop");
  await idle(page);
  assert.deepEqual(await offers(page), ["Try again"]);
  await press(page, "Try again");
  await sees(page, "Try 2");
  await press(page, "Stop");
  await idle(page);
  await press(page, "Send");
  await sees(page, "Next one");
  assert.equal(await page.getByRole("alert").filter({ hasText: /./ }).count(), 0);
});

test("a conversation goes on in the agent's own session after a restart", async (t) => {
  const page = await open(t);
  await answers(page, `say("Before")`, "Before");
  await gateway.restart();
  await page.reload();
  await sees(page.locator(".answer"), "Before");
  await idle(page);
  assert.deepEqual(await offers(page), []);
  await answers(page, `say(f"Heard {len(session['heard'])}")`, "Heard 2");
});
