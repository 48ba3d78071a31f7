import { asJangateError, closedError, hasKind } from "./errors.js";
import { Gateway } from "./gateway.js";
import { answerCall, declare, idempotencyKeyOf, runCall } from "./tools.js";
import { backoff, deferred, pause } from "./waiting.js";

/** @import { JangateError } from "./errors.js" */
/** @import { GatewayOptions, ToolContext, Tools } from "./options.js" */
/** @import { Socket } from "./socket.js" */
/** @import { Deferred } from "./waiting.js" */
/** @import { Caller } from "./wire.js" */

/**
 * @typedef {GatewayOptions & {
 *   toolset: string,
 *   tools: Tools<ToolContext & { caller: Caller }>,
 *   maxConcurrent?: number,
 *   timeoutSeconds?: number,
 * }} ToolHostOptions
 */

const DRAIN_TIMEOUT_MS = 10 * 60_000;

/** Offers a toolset to every user's sessions. Resolves once it is registered. @param {ToolHostOptions} options */
export function serveTools(options) {
  return ToolHost.start(options);
}

export class ToolHost {
  #gateway;
  #tools;
  #registration;
  /** @type {Socket | undefined} */
  #socket;
  /** @type {Map<string, AbortController>} */
  #running = new Map();
  #shortLivedSockets = 0;
  /** @type {Promise<void> | undefined} */
  #draining;

  /** Use `serveTools`. @param {ToolHostOptions} options */
  constructor({ toolset, tools, maxConcurrent, timeoutSeconds, ...options }) {
    // A service should outlast any outage of the gateway, and no caller waits for it meanwhile.
    this.#gateway = new Gateway({ ...options, reconnectTimeout: options.reconnectTimeout ?? Infinity });
    this.#tools = tools;
    this.#registration = { toolset, tools: declare(tools), maxConcurrent, timeoutSeconds };
    /** @type {Deferred<void>} */
    const end = deferred();
    const { signal } = this.#gateway;
    signal.addEventListener("abort", () => (hasKind(signal.reason, "closed") ? end.resolve() : end.reject(signal.reason)));
    /** Resolves after `drain` or `close`, and rejects if the host has had to give up. */
    this.closed = end.promise;
  }

  /** @param {ToolHostOptions} options */
  static async start(options) {
    const host = new ToolHost(options);
    await host.#register(host.#gateway.connectTimeout);
    return host;
  }

  /**
   * Serves the turns that are already running, and then closes.
   * @param {{ timeout?: number }} [options] After this many milliseconds it closes anyway, and rejects.
   */
  drain({ timeout = DRAIN_TIMEOUT_MS } = {}) {
    this.#draining ??= this.#drain(timeout);
    return this.#draining;
  }

  /** Closes at once. Running calls are aborted. */
  async close() {
    this.#gateway.end(closedError("tool host"));
    await this.#socket?.close();
  }

  /** @param {number} timeout */
  async #drain(timeout) {
    try {
      await this.#socket?.call("gateway/tools/drain", {}, timeout);
    } catch (error) {
      // A lost socket has no calls left to wait for.
      if (this.#socket) throw error;
    } finally {
      await this.close();
    }
  }

  /** @param {number} timeout */
  async #register(timeout) {
    const socket = await this.#gateway.dial("/v1/tools", timeout, async (socket) => {
      await socket.call("gateway/tools/register", this.#registration);
      return socket;
    });
    if (this.#gateway.signal.aborted) return socket.close();
    this.#socket = socket;
    this.#gateway.report("connected");
    socket.listen({ onFrame: (frame) => this.#receive(socket, frame), onClose: (error) => this.#lose(socket, error) });
  }

  /** @param {Socket} socket @param {any} frame */
  async #receive(socket, { method, params }) {
    const id = params?.event?.request_id;
    if (method === "item/tool_request_cancelled") this.#running.get(id)?.abort();
    if (method !== "item/tool_request") return;
    const call = new AbortController();
    this.#running.set(id, call);
    const context = { signal: call.signal, idempotencyKey: idempotencyKeyOf(params.event, params.turnId), caller: params.caller };
    const outcome = await runCall(this.#tools, params.event, context);
    await answerCall(id, outcome, call.signal, (answer) => socket.call("tool/respond", answer));
    // A restarted gateway uses the same ids again.
    if (this.#running.get(id) === call) this.#running.delete(id);
  }

  /** @param {Socket} socket @param {JangateError} error */
  async #lose(socket, error) {
    this.#socket = undefined;
    // The gateway has failed these calls, and would take no answer on another socket.
    for (const call of this.#running.values()) call.abort();
    this.#running.clear();
    const gateway = this.#gateway;
    if (this.#draining || gateway.signal.aborted) return;
    gateway.report("reconnecting", error);
    this.#shortLivedSockets = socket.wasSteady ? 0 : this.#shortLivedSockets + 1;
    await pause(backoff(this.#shortLivedSockets), gateway.signal);
    await this.#register(gateway.reconnectTimeout).catch((failure) => gateway.end(asJangateError(failure)));
  }
}
