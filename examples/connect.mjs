// A program that spawns Jan, as its ADKs do. Nothing in it knows of a gateway:
//   JAN_BIN=jangate JANGATE_URL=https://agent.example.com JANGATE_TOKEN=… node connect.mjs
import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";

const jan = spawn(process.env.JAN_BIN ?? "jan", ["cli", "agent", "rpc"], { stdio: ["pipe", "pipe", "inherit"] });
/** @param {object} message */
const send = (message) => jan.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

send({ id: 1, method: "initialize", params: { protocolVersion: 1, clientInfo: { name: "example", version: "1" } } });
send({ method: "initialized" });
send({ id: 2, method: "session/start", params: { cwd: process.cwd() } });
for await (const line of createInterface({ input: jan.stdout })) {
  const { id, result, error, method, params } = JSON.parse(line);
  if (error) throw new Error(error.message);
  if (id === 2) send({ id: 3, method: "turn/start", params: { sessionId: result.sessionId, input: "Hello from afar" } });
  if (method === "item/token") process.stdout.write(params.event.text);
  if (method === "turn/completed") jan.stdin.end();
}
process.stdout.write("\n");
