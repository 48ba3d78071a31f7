// Compiled against the installed package, and never run: its types must take good code and refuse bad.
import { connect, JangateError, serveTools, type TurnEvent } from "jangate";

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
new JangateError("").retryable satisfies boolean;
await serveTools({ url: "", token: "", toolset: "", tools: { who: (_args, { caller }) => caller.subject } });

// @ts-expect-error The params are those of the method.
await client.request("thread/read", { id: "" });
// @ts-expect-error There is no such decision.
await client.session({ onPermission: () => "maybe" });
