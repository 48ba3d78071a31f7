// Streams one answer. Usage: node first-turn.mjs [TASK]
import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";

const task = process.argv[2] ?? "Say hello.";
const args = ["cli", "agent", "run", "--output-format", "stream-json", "--", task];
const agent = spawn(process.env.JAN_BIN ?? "jangate", args, { stdio: ["ignore", "pipe", "inherit"] });
agent.on("exit", (code) => (process.exitCode = code ?? 1));

for await (const line of createInterface(agent.stdout)) {
  /** @type {{ type: string, text: string, error?: { message: string } }} */
  const { type, text, error } = JSON.parse(line);
  if (type === "token") process.stdout.write(text);
  if (type === "result") process.stdout.write(`${error?.message ?? ""}\n`);
}
