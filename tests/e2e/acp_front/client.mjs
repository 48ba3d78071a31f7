// One turn with ACP's own JavaScript client, and then its replay. It prints what it saw, as JSON.
import * as acp from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";

const { JANGATE_URL: url, JANGATE_TOKEN: token } = process.env;
const isPage = process.argv.includes("--without-headers");
const options = isPage ? {} : { WebSocket, headers: { Authorization: `Bearer ${token}` } };
const asked = [];
let text = "";

const client = acp
  .client({ name: "test" })
  .onRequest("session/request_permission", ({ params }) => {
    asked.push(params.toolCall.kind);
    const { optionId } = params.options.find(({ kind }) => kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onNotification("session/update", ({ params: { update } }) => {
    if (update.sessionUpdate === "agent_message_chunk") text += update.content.text;
  });

const report = await client.connectWith(createWebSocketStream(url, options), async (agent) => {
  if (isPage) await agent.request("_gateway/auth", { token });
  await agent.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
  const folder = { cwd: process.cwd(), mcpServers: [] };
  const { sessionId } = await agent.request("session/new", folder);
  const prompt = [{ type: "text", text: process.argv.at(-1) }];
  const { stopReason } = await agent.request("session/prompt", { sessionId, prompt });
  const { sessions } = await agent.request("session/list", { cwd: folder.cwd });
  const live = text;
  text = "";
  await agent.request("session/load", { sessionId, ...folder });
  await agent.request("session/close", { sessionId });
  return { asked, stopReason, live, replayed: text, sessions: sessions.length };
});
console.log(JSON.stringify(report));
