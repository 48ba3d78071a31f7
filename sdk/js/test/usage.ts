// Compiled against the installed package, and never run: its types must take good code and refuse bad.
import { actAs, connect, JangateError, serveTools, ToolError, type TurnEvent } from "jangate";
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
