import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

const binary = process.env.JANGATE_BIN;

// A file that times out gets SIGTERM, and its `after` hooks never run.
const children = [];
process.once("SIGTERM", () => {
  for (const child of children) child.kill("SIGKILL");
  process.exit(1);
});

/** Starts the real gateway in a scratch home, until the test ends. `another()` starts one more on the same data. */
export async function startGateway(t, settings = {}) {
  const home = mkdtempSync(join(tmpdir(), "jangate-js-"));
  const env = { PATH: process.env.PATH, HOME: home, JANGATE_POOL__WARM: "0", JANGATE_SERVER__DRAIN_TIMEOUT: "20s", ...settings };
  const stops = [];
  t.after(async () => {
    await Promise.all(stops.map((stop) => stop("SIGKILL")));
    rmSync(home, { recursive: true, maxRetries: 5 });
  });
  const token = (...args) => execFileSync(binary, ["token", "--subject", "ada", ...args], { env, encoding: "utf8" }).trim();

  async function another() {
    const child = spawn(binary, ["serve", "--listen", "127.0.0.1:0"], { env, stdio: ["ignore", "pipe", "pipe"] });
    children.push(child);
    let log = "";
    child.stderr.on("data", (text) => (log += text));
    const exited = once(child, "exit");
    const stop = (signal) => (child.kill(signal), exited);
    stops.push(stop);
    const [line] = await Promise.race([once(createInterface(child.stdout), "line"), exited.then(() => [null])]);
    if (!line) throw new Error(`the gateway did not start: ${log}`);
    return { url: line.replace("listening on ", ""), token, stop, another };
  }
  return another();
}
