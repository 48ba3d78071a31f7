import { EventEmitter, on, once } from "node:events";
import { connect } from "jangate";
import { startGateway } from "./gateway.js";
import { startProxy } from "./proxy.js";

/** Records what a client or tool host reports, and lets a test wait for the next report. */
export function observer() {
  const emitter = new EventEmitter();
  const [frames, statuses, errors, notices] = [[], [], [], []];
  return {
    frames,
    statuses,
    errors,
    notices,
    options: {
      onFrame: (direction, frame) => (frames.push({ direction, ...frame }), emitter.emit("frame", frame)),
      onStatus: (status, error) => (statuses.push(status), errors.push(error), emitter.emit(status, error)),
      onNotice: (notice) => notices.push(notice),
    },
    status: async (status) => (await once(emitter, status))[0],
    async frame(isWanted) {
      for await (const [frame] of on(emitter, "frame")) if (isWanted(frame)) return frame;
    },
    sent: (method) => frames.filter((frame) => frame.direction === "out" && frame.method === method),
  };
}

/** A gateway, a proxy, and a client that is connected through it. `open` connects another. */
export async function setUp(t, { settings, ...options } = {}) {
  const clients = [];
  t.after(() => Promise.all(clients.map((client) => client.close())));
  const gateway = await startGateway(t, settings);
  const proxy = await startProxy(t, gateway);
  const token = gateway.token();
  async function open(more) {
    const seen = observer();
    const client = await connect({ url: proxy.url, token, ...seen.options, ...options, ...more });
    clients.push(client);
    return { client, seen };
  }
  return { gateway, proxy, token, open, ...(await open()) };
}

/** A tool or permission callback that waits for `finish`. `called` resolves to its first context. */
export function held() {
  const [called, result] = [Promise.withResolvers(), Promise.withResolvers()];
  const run = (_input, context) => (run.calls++, called.resolve(context), result.promise);
  return Object.assign(run, { calls: 0, called: called.promise, finish: result.resolve });
}

export function memoryStorage() {
  const items = new Map();
  return { items, getItem: (key) => items.get(key) ?? null, setItem: items.set.bind(items), removeItem: items.delete.bind(items) };
}

export const aborted = (signal) => signal.aborted || once(signal, "abort");
export const call = (name, args = {}) => `/call host__${name} ${JSON.stringify(args)}`;
export const say = async (session, input) => (await session.send(input).result).text;
export const toolResult = async (turn) => (await Array.fromAsync(turn)).find((event) => event.type === "tool_result");
export const contents = async (client, id) => (await client.threads.read(id)).messages.map((message) => message.content);
