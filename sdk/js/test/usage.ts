// Compiled against the installed package, and never run: its types must take good code and refuse bad.
import { actAs, connect, JangateError, RunFailedError, Runs, serveTools, ToolError, type RunRecord, type TurnEvent } from "jangate";
import { z } from "zod";

const client = await connect({ url: "", token: async () => "", storage: sessionStorage });
const session = await client.session({
  tools: { plain: (_args, { signal }) => signal.aborted, typed: { capability: "read", run: (args: { n: number }) => args.n } },
  onPermission: (request) => (request.diff ? "deny" : true),
});
const turn = session.send([{ type: "text", text: "hello" }]);
for await (const event of turn) {
  event satisfies TurnEvent;
  if (event.type === "tool_request") event.tool_name satisfies string;
  // @ts-expect-error Only some events have text.
  event.text;
}
(await turn.result).stopReason satisfies "completed" | "interrupted" | "error";
(await client.request("session/list")).sessions[0].turns satisfies number;
(await client.me()).usage.tokens satisfies number;
(await client.me()).usage.monthCost satisfies number;
(await client.me()).tenantBudget?.limits.costPerDay satisfies number | undefined;
(await client.me()).actor?.subject satisfies string | undefined;
(await actAs({ url: "", token: "", subject: "ada", scopes: ["gold"] })) satisfies string;
session.send("again", { messageId: "m", maxSteps: 3, history: { keep: 0, expect: 2, backup: true } });
(await client.threads.read("")).messages[0].status satisfies "ok" | "error" | "denied" | "interrupted" | null | undefined;
await client.session({ onPermission: () => ({ decision: "deny", reason: new ToolError("no").message }) });
new JangateError("").retryable satisfies boolean;
await serveTools({ url: "", token: "", toolset: "", tools: { who: (_args, { caller }) => caller.subject } });
await client.session({ settings: { topP: 0.9, reasoningEffort: "low" } });
// @ts-expect-error There is no such effort.
await client.session({ settings: { reasoningEffort: "huge" } });
session.send([{ type: "file", file: { filename: "a.pdf", file_data: "" } }]);

const typed = session.send("", { outputSchema: z.object({ length: z.string().transform((text) => text.length) }) });
(await typed.output).length satisfies number;
(await typed.result).output?.length satisfies number | undefined;
// @ts-expect-error The output has the schema's type.
(await typed.output).name;
// @ts-expect-error A JSON Schema gives no type.
(await session.send("", { outputSchema: { type: "string" } }).output).length;
(await session.send<string>("", { outputSchema: { type: "string" } }).output).length satisfies number;

// @ts-expect-error The params are those of the method.
await client.request("thread/read", { id: "" });
// @ts-expect-error It must say what stays.
await session.setHistory({ messages: [] });
// @ts-expect-error There is no such decision.
await client.session({ onPermission: () => "maybe" });

const runs = new Runs({ url: "", token: async () => "" });
const run = await runs.start("", {
  outputSchema: z.object({ age: z.int() }),
  tools: { pay: { idempotent: true, run: (_args, { idempotencyKey }) => idempotencyKey.length } },
  approve: "ask",
  onBusy: "enqueue",
});
(await run.output()).age satisfies number;
(await (await runs.get(run.id, { outputSchema: z.string() })).output()) satisfies string;
// @ts-expect-error The output has the schema's type.
(await run.output()).name;
for await (const record of run.follow()) {
  record satisfies RunRecord;
  if (record.type === "result") record.num_turns satisfies number;
}
for await (const waiting of runs.inbox()) await waiting.answer("", { content: waiting.pending[0].tool_name ?? "" });
new RunFailedError(run.state).run.status satisfies string;
(await runs.schedules.create("", "", { timeZone: "UTC", model: "m" })).scheduleId satisfies string;
// @ts-expect-error There is no such status.
await runs.list({ status: "done" });
// @ts-expect-error There is no such decision.
await run.answer("", "maybe");

(await client.files.put("a.csv", new Blob([]), { cwd: "q3", onProgress: ({ loaded }) => loaded })).size satisfies number;
(await client.files.get("a.csv", { offset: 1, length: 2 })).body satisfies ReadableStream<Uint8Array>;
for await (const entry of client.files.all()) entry.kind satisfies "file" | "directory" | "link" | "other";
for await (const event of turn) if (event.type === "file") (await client.files.shared.link(event.file_id)).url satisfies string;
(await turn.result).files[0].media_type satisfies string;
// @ts-expect-error A number is no file.
await client.files.put("a.csv", 7);
