// MCP's own TypeScript clients: version 1, and version 2 in both its modes. It prints what each saw, as JSON.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as FirstTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const url = new URL(process.env.MCP_URL);
const http = { requestInit: { headers: { Authorization: `Bearer ${process.env.JANGATE_TOKEN}` } } };
const info = { name: "test", version: "1" };
const capabilities = { elicitation: { form: {} } };
const shell = (command) => `/call shell ${JSON.stringify({ command })}`;
const clients = [];

async function play(client, transport, elicitation, callTool) {
  const call = (args, options) => callTool({ name: "default", arguments: args }, options);
  const [asked, progress] = [[], []];
  client.setRequestHandler(elicitation, ({ params }) => {
    asked.push(params.message);
    return { action: "accept", content: { decision: "allow_once" } };
  });
  await client.connect(transport);
  clients.push(client);
  const tools = (await client.listTools()).tools.map(({ name }) => name);
  const onprogress = ({ message }) => progress.push(message);
  const first = await call({ input: shell("echo $((6 * 7))x | tee a.txt") }, { onprogress });
  const { answer, threadId } = first.structuredContent;
  const shared = await call({ input: '/call share_file {"path": "a.txt"}', threadId });
  const link = shared.content.find(({ type }) => type === "resource_link").uri;
  const sameThread = shared.structuredContent.threadId === threadId;
  const { isError } = await call({ input: " " });

  const stop = new AbortController();
  const stopOnceRunning = ({ message }) => message === "Running a command" && stop.abort();
  const endless = { input: shell("while :; do echo .; sleep 0.01; done"), threadId };
  await call(endless, { signal: stop.signal, onprogress: stopOnceRunning }).catch((error) => {
    if (!stop.signal.aborted) throw error;
  });
  const revision = transport.protocolVersion;
  return { revision, tools, asked, progress, answer, threadId, link, sameThread, isError };
}

const first = new FirstClient(info, { capabilities });
const callFirst = (params, options) => first.callTool(params, undefined, options);
const reports = [await play(first, new FirstTransport(url, http), ElicitRequestSchema, callFirst)];
for (const mode of ["legacy", "auto"]) {
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  const transport = new StreamableHTTPClientTransport(url, http);
  reports.push(await play(client, transport, "elicitation/create", client.callTool.bind(client)));
}
// Closing sooner could cut off a cancel that is on its way.
await Promise.all(clients.map((client) => client.close()));
console.log(JSON.stringify(reports));
