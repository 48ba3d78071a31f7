// A real gateway on a provider whose every reply the test writes.
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { startHarness } from "../../harness/drivers/harness.mjs";

export const PICTURE = "data:image/png;base64,iVBORw0KGgo=";

/** For what the gateway has no event for. @param {() => Promise<boolean>} holds */
export async function eventually(holds) {
  while (!(await holds())) await sleep(20);
}

/** A request to the provider, with the shorthands that these tests use. */
class Exchange {
  /** @param {import("../../harness/drivers/harness.mjs").Request} request */
  constructor(request) {
    Object.assign(this, { body: request.body, response: request, abandoned: request.closed });
  }

  /** Each message as `role: content`, without the system prompt. */
  get conversation() {
    return this.body.messages.slice(1).map(({ role, content }) => `${role}: ${content ?? ""}`);
  }

  /** @returns {string[]} The text of each tool's result. */
  get results() {
    return this.body.messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  }

  delta(delta) {
    this.response.delta(delta);
    return this;
  }

  finish(reason, input = 7) {
    this.response.finish(reason, { input, output: 2 });
    return this;
  }

  say(content) {
    return this.delta({ content }).finish("stop");
  }

  /** Calls each `[name, args]`, under ids that every step uses again. */
  call(...calls) {
    calls.forEach(([name, args], index) => this.response.toolCall(`c${index}`, name, args));
    return this.finish("tool_calls");
  }

  refuse(status, words) {
    this.response.refuse(status, words);
  }
}

/** @param {import("node:test").TestContext} t */
export async function startGateway(t, config = "") {
  const harness = await startHarness(t);
  const options = { config: `providers.p.base_url = "${harness.providerUrl}"\n${config}`, args: ["--model", "p/m"] };
  let gateway = await harness.startGateway(options);
  const { url, home } = gateway;
  const token = gateway.token("ada");
  const headers = { Authorization: `Bearer ${token}` };
  const get = async (route) => (await fetch(url + route, { headers })).json();
  /** @type {(route: string, body?: object) => Promise<Response>} */
  const post = (route, body) => fetch(url + route, { method: "POST", headers, body: JSON.stringify(body) });
  /** @param {"SIGTERM" | "SIGKILL"} signal */
  const restart = async (signal) => {
    await gateway.stop(signal);
    gateway = await harness.startGateway({ ...options, home, listen: new URL(url).host });
  };
  return {
    url,
    token,
    headers,
    get,
    post,
    restart,
    stopChat: () => post("/v1/ai-sdk/chat/chat-1/stop"),
    /** Kills the process of the newest lease. */
    killRuntime: () => process.kill(Number([...harness.log.matchAll(/lease started .* pid=(\d+)/g)].at(-1)[1]), "SIGKILL"),
    /** The newest run. */
    run: async () => (await get("/v1/runs?limit=1")).runs[0],
    crashAndRestart: () => restart("SIGKILL"),
    /** @param {string} ttl */
    briefHeaders: (ttl) => ({ Authorization: `Bearer ${gateway.token("ada", "--ttl", ttl)}` }),
    leases: async () => (await get("/v1/me")).usage.leases,
    next: async () => new Exchange(await harness.nextRequest()),
  };
}
