// Offers the toolset `greeter` to every user, and drains on SIGTERM. The profile must list the toolset.
// Usage: JANGATE_TOKEN=$(jangate token --subject greeter --scope tools:greeter) node tool-host.mjs
import { serveTools } from "jangate";

const { JANGATE_URL: url = "http://127.0.0.1:8787", JANGATE_TOKEN: token = "" } = process.env;
const host = await serveTools({
  url,
  token,
  toolset: "greeter",
  tools: {
    greet: { description: "Greets the user", capability: "read", run: (_args, { caller }) => `Hello, ${caller.subject}` },
  },
});
process.once("SIGTERM", () => host.drain());
console.log("serving");
await host.closed;
