import { asJangateError, closedError, connectionLost, hasKind, ignore, Unsent } from "./errors.js";
import { encode } from "./frames.js";
import { OpenRequests } from "./open-requests.js";
import { after, backoff, deferred, pause } from "./waiting.js";

/** @import { JangateError } from "./errors.js" */
/** @import { Gateway } from "./gateway.js" */
/** @import { Socket } from "./socket.js" */
/** @import { Deferred, Timer } from "./waiting.js" */
/** @import { Requests, Responses, ResumeResult } from "./wire.js" */

/** @typedef {{ receive: (method: string, params: any) => void, fail: (error: JangateError) => void }} TurnListener */

export const RESUME_PATH = "/v1/rpc?resume=1";
const HANDSHAKE = { protocolVersion: 1, clientInfo: { name: "jangate-js", version: "0.1.0" } };
const ACK_DELAY_MS = 1000;

/** One runtime on the gateway, as one stream of frames over however many sockets it takes. */
export class Lease {
  #gateway;
  #requests;
  /** @type {Socket | undefined} */
  #socket;
  /** @type {Map<string, TurnListener>} */
  #turns = new Map();
  #received = 0;
  #replayEnd = 0;
  /** @type {Deferred<void>} */
  #replayed = deferred();
  /** @type {Timer} */
  #ackTimer;
  #shortLivedSockets = 0;
  #isRetired = false;
  /** @type {JangateError | undefined} */
  #failure;
  /** @type {Promise<void> | undefined} */
  #closing;

  /** @param {Gateway} gateway @param {string} id */
  constructor(gateway, id) {
    this.id = id;
    this.#gateway = gateway;
    this.#requests = new OpenRequests(gateway.requestTimeout);
  }

  /** @param {Gateway} gateway @param {string | undefined} profile @param {number} timeout */
  static async open(gateway, profile, timeout) {
    const path = profile ? `/v1/rpc?profile=${encodeURIComponent(profile)}` : "/v1/rpc";
    const { socket, leaseId } = await gateway.dial(path, timeout, async (socket) => {
      await socket.call("initialize", HANDSHAKE);
      socket.send(encode({ method: "initialized" }));
      return { socket, ...(await socket.call("gateway/resumable", {})) };
    });
    const lease = new Lease(gateway, leaseId);
    lease.attach(socket, { received: 0 });
    return lease;
  }

  get isOver() {
    return this.#failure !== undefined;
  }

  get takesNewWork() {
    return !this.isOver && !this.#isRetired;
  }

  /** Whether the frame that is being read was sent before this client took the lease over. */
  get isReplaying() {
    return this.#received <= this.#replayEnd;
  }

  /**
   * Attaches a socket that has taken the lease over. Resolves once the replay has been read, or the lease has ended.
   * @param {Socket} socket
   * @param {ResumeResult} state
   */
  replay(socket, state) {
    this.#replayEnd = state.replayEnd;
    if (state.replayEnd === state.received) this.#replayed.resolve();
    this.attach(socket, state);
    return this.#replayed.promise;
  }

  /** @param {Socket} socket @param {{ received: number, highestRequestId?: number | null }} state */
  attach(socket, { received, highestRequestId }) {
    if (this.isOver) return void socket.close();
    this.#socket = socket;
    this.#received = received;
    // The last ack may have been lost with the last socket.
    if (received > 0) this.#acknowledgeSoon();
    this.#requests.attach(socket, highestRequestId ?? 0);
    socket.listen({ onFrame: (frame) => this.#receive(frame), onClose: (error) => this.#lose(socket, error) });
  }

  /**
   * @template {keyof Requests} Method
   * @param {Method} method
   * @param {Requests[Method]} params
   * @param {(result: Responses[Method]) => void} [onResult] Runs before the next frame is read. Code after an `await` may run too late.
   * @returns {Promise<Responses[Method]>}
   */
  async request(method, params, onResult) {
    if (this.#failure) throw new Unsent(this.#failure);
    if (!method.startsWith("gateway/")) return this.#requests.add(method, params, onResult);
    if (!this.#socket) throw new Unsent(connectionLost("the connection is being resumed"));
    return this.#socket.call(method, params);
  }

  /** @param {string} turnId @param {TurnListener} listener */
  follow(turnId, listener) {
    this.#turns.set(turnId, listener);
  }

  /** Lets what is running finish, and then closes. */
  retire() {
    this.#isRetired = true;
    this.#closeIfFinished();
  }

  /** @param {JangateError} reason */
  close(reason) {
    if (this.isOver) return this.#closing;
    const socket = this.#socket;
    this.#end(reason);
    if (socket) this.#closing = socket.close();
    else if (hasKind(reason, "closed", "replay_gap")) this.#closing = this.#gateway.release(this.id).catch(ignore);
    return this.#closing;
  }

  /** @param {any} frame */
  #receive(frame) {
    if (this.isOver) return;
    if (++this.#received === this.#replayEnd) this.#replayed.resolve();
    this.#acknowledgeSoon();
    if (frame.method) {
      const turnId = frame.params?.turnId;
      const turn = this.#turns.get(turnId);
      if (frame.method === "turn/completed") this.#turns.delete(turnId);
      turn?.receive(frame.method, frame.params);
    } else {
      this.#requests.answer(frame);
    }
    this.#closeIfFinished();
  }

  #acknowledgeSoon() {
    this.#ackTimer ??= after(ACK_DELAY_MS, () => {
      this.#ackTimer = undefined;
      this.#socket?.call("gateway/ack", { received: this.#received }).catch(ignore);
    });
  }

  #closeIfFinished() {
    if (this.#isRetired && this.#turns.size === 0 && this.#requests.isEmpty) this.close(closedError("lease"));
  }

  /** @param {Socket} socket @param {JangateError} error */
  #lose(socket, error) {
    if (this.isOver) return;
    this.#socket = undefined;
    this.#requests.detach();
    // Before this close the gateway answers every request that it has read, so the others never ran.
    if (socket.endedIdle) return this.#end(new Unsent(error));
    if (hasKind(error, "draining", "runtime_exited")) return this.#end(error);
    if (hasKind(error, "forbidden", "superseded")) return this.#gateway.end(error);
    if (hasKind(error, "too_large")) this.#requests.failLargest(error);
    this.#shortLivedSockets = socket.wasSteady ? 0 : this.#shortLivedSockets + 1;
    this.#gateway.report("reconnecting", error);
    this.#resume().catch((thrown) => {
      const failure = asJangateError(thrown);
      if (!hasKind(failure, "unknown_lease", "replay_gap")) return this.#gateway.end(failure);
      this.close(failure);
      this.#gateway.report("connected");
    });
  }

  async #resume() {
    const gateway = this.#gateway;
    if (this.#shortLivedSockets > 1) await pause(backoff(this.#shortLivedSockets - 2), gateway.signal);
    const { socket, state } = await gateway.dial(RESUME_PATH, gateway.reconnectTimeout, async (socket) => ({
      socket,
      state: await socket.call("gateway/resume", { leaseId: this.id, received: this.#received }),
    }));
    gateway.report("connected");
    this.attach(socket, state);
  }

  /** @param {JangateError} error */
  #end(error) {
    this.#failure = error;
    this.#replayed.resolve();
    this.#socket = undefined;
    clearTimeout(this.#ackTimer);
    this.#requests.failAll(error);
    for (const turn of this.#turns.values()) turn.fail(error);
    this.#turns.clear();
  }
}
