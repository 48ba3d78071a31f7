// Shows each approval that the user's runs wait for, and asks at the terminal.
// Usage: JANGATE_TOKEN=$(jangate token --subject ada) node inbox.mjs
import { createInterface } from "node:readline";
import { Runs } from "jangate";

const { JANGATE_URL: url = "http://127.0.0.1:8787", JANGATE_TOKEN: token = "" } = process.env;
const terminal = createInterface({ input: process.stdin });
const replies = terminal[Symbol.asyncIterator]();
for await (const run of new Runs({ url, token }).inbox()) {
  for (const request of run.pending) {
    if (request.type !== "permission_request") continue;
    // A model wrote the command and the path, so their control characters are not sent to the terminal.
    const what = [request.tool_name, request.command ?? request.path].filter(Boolean).join(" ").replace(/\p{C}/gu, "?");
    console.log(`${run.id}: allow ${what}? [y/n]`);
    const { value: reply } = await replies.next();
    if (reply === "y" || reply === "n") await run.answer(request.request_id ?? "", reply === "y");
  }
}
terminal.close();
