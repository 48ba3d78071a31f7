// Lets the model call a function in this program. Usage: node host-tool.mjs [TASK]
import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { URL, fileURLToPath } from "node:url";

const tools = fileURLToPath(new URL("tools.json", import.meta.url));
const formats = ["--output-format", "stream-json", "--input-format", "stream-json"];
const args = ["cli", "agent", "run", ...formats, "--host-tools", tools, "--", process.argv[2] ?? "What is 19 + 23?"];
const agent = spawn(process.env.JAN_BIN ?? "jangate", args, { stdio: ["pipe", "pipe", "inherit"] });
agent.on("exit", (code) => (process.exitCode = code ?? 1));

/** @param {{ a: number, b: number }} operands The runtime has checked them against tools.json. */
const add = ({ a, b }) => String(a + b);

for await (const line of createInterface(agent.stdout)) {
  const record = JSON.parse(line);
  if (record.type === "token") process.stdout.write(record.text);
  if (record.type === "result") process.stdout.write(`${record.error?.message ?? ""}\n`);
  if (record.type === "tool_request") {
    const answer = { type: "tool_result", request_id: record.request_id, content: add(record.args) };
    agent.stdin.write(`${JSON.stringify(answer)}\n`);
  }
}
