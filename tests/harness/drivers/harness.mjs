// Drives the `jangate-harness` program, whose commands and events ../src/main.rs describes.
import { execFileSync, spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { dirname, join } from "node:path";
import process from "node:process";
import { createInterface } from "node:readline";

/**
 * @typedef {object} GatewayOptions
 * @property {string} [config] The config file's text.
 * @property {Record<string, string>} [env]
 * @property {string[]} [args] More arguments for `jangate serve`.
 * @property {string} [home] By default, a new temporary folder.
 * @property {string} [listen] By default, a port that the kernel picks.
 */

/**
 * @typedef {object} RunningGateway
 * @property {string} url
 * @property {string} home
 * @property {(...args: string[]) => string} run What a `jangate` command prints, with this gateway's settings.
 * @property {(signal: "SIGHUP" | "SIGTERM" | "SIGKILL") => void} signal
 * @property {(subject: string, ...flags: string[]) => string} token
 * @property {(signal?: "SIGTERM" | "SIGKILL") => Promise<unknown>} stop Resolves once it has exited.
 * @property {(signal?: "SIGTERM" | "SIGKILL") => Promise<RunningGateway>} restart Stops it, by default as a crash would, unless it
 *   has exited. Resolves to a new gateway with the same options, data and address.
 */

/** A request to the scripted provider. Its methods write the reply, and can be chained. */
export class Request {
  #harness;
  #number;

  /** @param {Harness} harness @param {{request: number, path: string, headers: Record<string, string>, body: any}} event */
  constructor(harness, { request, path, headers, body }) {
    this.#harness = harness;
    this.#number = request;
    this.path = path;
    this.headers = headers;
    this.body = body;
    /** Resolves once the reply has been sent in full, or the runtime has hung up. */
    this.closed = harness.event(`closed ${request}`);
  }

  /** @param {unknown} step */
  #step(step) {
    this.#harness.send({ command: "reply", request: this.#number, step });
    return this;
  }

  /** @param {string} text */
  text(text) {
    return this.#step({ text });
  }

  /** @param {string} text */
  think(text) {
    return this.#step({ think: text });
  }

  /** @param {string} id @param {string} name @param {unknown} args */
  toolCall(id, name, args) {
    return this.#step({ toolCall: { id, name, arguments: JSON.stringify(args) } });
  }

  /** One chunk of a chat completion, exactly as given. @param {object} delta */
  delta(delta) {
    return this.#step({ delta });
  }

  /** @param {string} reason `stop`, `tool_calls`, `length` or the like. */
  finish(reason, usage = { input: 7, output: 2 }) {
    return this.#step({ finish: { reason, usage } });
  }

  /** Adds the text, and finishes. @param {string} text */
  say(text) {
    return this.text(text).finish("stop");
  }

  /** @param {number} status @param {string} body */
  refuse(status, body, contentType = "text/plain") {
    return this.#step({ refuse: { status, body, contentType } });
  }

  /** Ends the body without finishing the reply. */
  end() {
    return this.#step("end");
  }
}

/** One scripted provider, and any number of gateways. They all end with it, or with this process. */
export class Harness {
  providerUrl = "";
  /** What the gateways have logged. */
  log = "";
  #binary = "";
  #gatewayCount = 0;
  #events = new EventEmitter().setMaxListeners(0);
  #requests = on(this.#events, "request");
  #child;
  #exited;

  constructor() {
    const binary = process.env.JANGATE_BIN;
    if (!binary) throw new Error("set JANGATE_BIN to the jangate binary");
    this.#child = spawn(process.env.JANGATE_HARNESS ?? join(dirname(binary), "jangate-harness"));
    this.#child.stderr.setEncoding("utf8").on("data", (text) => (this.log += text));
    // A write fails only if the program has ended, which is reported below with its log.
    this.#child.stdin.on("error", () => {});
    createInterface(this.#child.stdout).on("line", (line) => {
      const event = JSON.parse(line);
      if (event.event === "request") this.#events.emit("request", new Request(this, event));
      else this.#events.emit(`${event.event} ${event.gateway ?? event.request ?? ""}`.trim(), event);
    });
    // Nothing catches this error, so the test runner reports it at once.
    this.#exited = once(this.#child, "close").then(([code]) => {
      if (code !== 0) throw new Error(`the harness failed:\n${this.log}`);
    });
  }

  static async start() {
    const harness = new Harness();
    const ready = await harness.event("ready");
    [harness.providerUrl, harness.#binary] = [ready.providerUrl, ready.binary];
    return harness;
  }

  /** @param {object} command */
  send(command) {
    if (this.#child.stdin.writable) this.#child.stdin.write(`${JSON.stringify(command)}\n`);
  }

  /** The next event with this name and number, such as `exited 1`. @param {string} name @returns {Promise<any>} */
  event(name) {
    return new Promise((resolve) => this.#events.once(name, resolve));
  }

  /** The provider's requests are given out once each, in order. @returns {Promise<Request>} */
  async nextRequest() {
    return (await this.#requests.next()).value[0];
  }

  /** Resolves once the gateway listens. @param {GatewayOptions} options @returns {Promise<RunningGateway>} */
  async startGateway(options = {}) {
    const gateway = ++this.#gatewayCount;
    const exited = this.event(`exited ${gateway}`);
    this.send({ command: "start", gateway, ...options });
    const outcome = await Promise.race([this.event(`started ${gateway}`), this.event(`failed ${gateway}`)]);
    if (outcome.event === "failed") throw new Error(`the gateway did not start:\n${outcome.log}`);
    /** @type {{url: string, home: string, env: Record<string, string>}} */
    const { url, home, env } = outcome;
    /** @type {RunningGateway} */
    const running = {
      url,
      home,
      run: (...args) => execFileSync(this.#binary, args, { env, encoding: "utf8" }).trim(),
      signal: (signal) => this.send({ command: "signal", gateway, signal }),
      token: (subject, ...flags) => running.run("token", "--subject", subject, ...flags),
      stop: (signal = "SIGTERM") => (running.signal(signal), exited),
      restart: async (signal = "SIGKILL") => {
        await running.stop(signal);
        return this.startGateway({ ...options, home, listen: new URL(url).host });
      },
    };
    return running;
  }

  /** If the test fails, adds what the gateways logged during it to its report. @param {import("node:test").TestContext & {passed?: boolean}} test */
  showLogOnFailure(test) {
    const start = this.log.length;
    test.after(() => test.passed || test.diagnostic(`the gateway's log:\n${this.log.slice(start)}`));
  }

  /** Kills the gateways, and removes their temporary homes. */
  close() {
    this.#child.stdin.end();
    return this.#exited;
  }
}

/** A harness that ends with the test. @param {import("node:test").TestContext} test */
export async function startHarness(test) {
  const harness = await Harness.start();
  test.after(() => harness.close());
  harness.showLogOnFailure(test);
  return harness;
}
