// The bridge that most people would write: node bridge.mjs PORT CHILD…
import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";
import { WebSocketServer } from "ws";

const [port, program, ...args] = process.argv.slice(2);

new WebSocketServer({ host: "127.0.0.1", port: Number(port) }).on("connection", (socket) => {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  createInterface({ input: child.stdout }).on("line", (line) => socket.send(line));
  socket.on("message", (frame) => child.stdin.write(`${frame}\n`));
  socket.on("close", () => child.stdin.end());
  child.on("exit", () => socket.close());
});
