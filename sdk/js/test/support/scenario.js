// Plays one scenario. sdk/scenarios/README.md describes the format.

import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as pause } from "node:timers/promises";
import { format, inspect } from "node:util";
import { connect, JangateError, Runs, serveTools, ToolError } from "jangate";
import { aborted, contents, memoryStorage, observer, toolResult } from "./app.js";
import { startGateway } from "./gateway.js";
import { expand, matches } from "./patterns.js";
import { startProxy } from "./proxy.js";
import { runVerbs } from "./run-verbs.js";

/** @import { TestContext } from "node:test" */
/** @typedef {Record<string, any>} Fields */

/** @param {TestContext} t @param {Fields} scenario @param {Fields} values One set from `each`. */
export async function play(t, { settings = {}, scripted, client = {}, runs, callbacks = {}, steps }, values) {
  const named = expand(values, {});
  /** @type {{ close?(): unknown }[]} */
  const opened = [];
  t.after(() => Promise.all(opened.map((it) => it.close?.())));
  const env = Object.fromEntries(Object.entries(settings).map(([key, value]) => [`JANGATE_${key.toUpperCase()}`, value]));
  const verbs = makeVerbs(t, await startGateway(t, env, { scripted }), expand(callbacks, named), named, opened);

  for (const written of [runs ? { runs, as: "runs" } : { connect: client, as: "client" }, ...steps]) {
    if (written.only && written.only !== "js") continue;
    const step = expand(written, named);
    const [[verb, argument]] = Object.entries(step);
    const act = async () => verbs[verb](argument, step.with ?? {}, step.of && named[step.of]);
    const result = step.background ? { pending: Promise.allSettled([act()]) } : await check(act, step, inspect(written, { depth: 5 }));
    if (step.as) named[step.as] = result;
  }
}

/** @param {() => Promise<unknown>} act @param {Fields} step @param {string} label */
async function check(act, step, label) {
  /** @param {unknown} value @param {unknown} pattern */
  const expect = (value, pattern) => assert.ok(matches(value, pattern), `${label} gave ${inspect(value, { depth: 6, maxStringLength: 300 })}`);
  if (step.fails) return assert.rejects(act, (error) => (expect(error, step.fails), error instanceof JangateError), label);
  let result = await act();
  const deadline = Date.now() + 20_000;
  while (step.eventually && !matches(result, step.is) && Date.now() < deadline) result = await pause(20).then(act);
  if ("is" in step) expect(result, step.is);
  return result;
}

/** A tool or a permission handler. @param {Fields} spec */
function makeCallback(spec) {
  const [entered, released] = [Promise.withResolvers(), Promise.withResolvers()];
  /** @type {unknown[][]} */
  const [calls, keys] = [[], []];
  /** @param {unknown} input @param {Fields} context */
  async function run(input, context) {
    calls.push(input);
    keys.push(context.idempotencyKey);
    entered.resolve(context);
    if (spec.holds) await released.promise;
    if (spec.throws) throw new Error(spec.throws);
    if (spec.refuses) throw new ToolError(spec.refuses);
    if (spec.denies) return { decision: "deny", reason: spec.denies };
    if (spec.echoes) return spec.echoes === "caller" ? context.caller.subject : input;
    return spec.parts ?? spec.returns;
  }
  return { ...spec, run, calls, keys, entered: entered.promise, release: released.resolve };
}

/**
 * Each verb gets its argument, `with`, and what `of` names.
 * @param {TestContext} t
 * @param {Fields} firstGateway
 * @param {Fields} specs The scenario's callbacks.
 * @param {Fields} named
 * @param {unknown[]} opened Gets each client and tool host.
 * @returns {Record<string, (argument: any, options: Fields, target: any) => unknown>}
 */
function makeVerbs(t, firstGateway, specs, named, opened) {
  const log = t.mock.method(console, "error", () => {});
  const callbacks = Object.fromEntries(Object.entries(specs).map(([key, spec]) => [key, makeCallback(spec)]));
  const usualToken = firstGateway.token();
  /** What a step acts on if it has no `of`. `peer` is a client or a tool host. @type {Fields} */
  const newest = { gateway: firstGateway };
  /** Each peer's proxy, observer and options. @type {Map<unknown, Fields>} */
  const wiring = new Map();
  const proxyOf = (peer = newest.peer) => wiring.get(peer).proxy;
  const seenBy = (peer = newest.peer) => wiring.get(peer).seen;
  const milliseconds = (/** @type {number | undefined} */ seconds) => seconds && seconds * 1000;

  /** @param {Fields} options */
  function withHandlers({ tools, onPermission, ...rest }) {
    const declared = tools?.map((/** @type {string} */ key) => [callbacks[key].name ?? key, callbacks[key]]);
    return { ...rest, tools: declared && Object.fromEntries(declared), onPermission: callbacks[onPermission]?.run };
  }

  /** @param {(options: any) => Promise<unknown>} start @param {Fields} options @param {Fields} [sharedProxy] */
  async function open(start, options, sharedProxy) {
    const { token = usualToken, uses = 1, refresh, reconnectTimeout, requestTimeout } = options;
    const [proxy, seen, unused] = [sharedProxy ?? (await startProxy(t, newest.gateway)), observer(), Array(uses).fill(token)];
    const nextToken = () => unused.pop() ?? named[refresh] ?? assert.fail("the issuer is down");
    const timeouts = { reconnectTimeout: milliseconds(reconnectTimeout), requestTimeout: milliseconds(requestTimeout) };
    newest.peer = await start({ ...options, ...seen.options, ...timeouts, url: proxy.url, token: refresh ? nextToken : token });
    wiring.set(newest.peer, { proxy, seen, options });
    opened.push(newest.peer);
    return newest.peer;
  }

  /** @param {boolean} isDown @param {Fields} proxy */
  const refuse = (isDown, proxy) => Object.assign(proxy, { isDown, refused: once(proxy, "refused") });

  return {
    connect: async (options) => (newest.client = await open(connect, { ...options, storage: memoryStorage() })),
    async takeOver(handlers, _, old = newest.client) {
      newest.client = await open(connect, wiring.get(old).options, proxyOf(old));
      const { session, turn } = await newest.client.reattach(withHandlers(handlers));
      Object.assign(newest, { session, turn });
      return { input: turn.input, sessionId: session.id, model: session.model };
    },
    close: (_, __, client = newest.client) => client.close(),
    notices: (_, __, client = newest.client) => seenBy(client).notices,
    me: (_, __, client = newest.client) => client.me(),
    request: (method, params, client = newest.client) => client.request(method, params),
    list: (page, _, client = newest.client) => client.threads.list(page),
    read: (id, options, client = newest.client) => client.threads.read(id, options),
    contents: (id, _, client = newest.client) => contents(client, id),
    rename: (id, { title }, client = newest.client) => client.threads.rename(id, title),
    delete: (id, _, client = newest.client) => client.threads.delete(id),
    session: async (options, _, client = newest.client) => (newest.session = await client.session(withHandlers(options))),
    resumeSession: async (id, options, client = newest.client) => (newest.session = await client.resumeSession(id, withHandlers(options))),

    send: (input, options, session = newest.session) => (newest.turn = session.send(input, options)),
    async say(input, options, session = newest.session) {
      const { stopReason, error, text } = await session.send(input, options).result;
      assert.deepEqual([stopReason, error], ["completed", null]);
      return text;
    },
    toolResult: (input, options, session = newest.session) => toolResult(session.send(input, options)),
    setModel: (model, _, session = newest.session) => session.setModel(model),
    setHistory: (change, _, session = newest.session) => session.setHistory(change),
    closeSession: (_, __, session = newest.session) => session.close(),

    result: (_, __, turn = newest.turn) => turn.result,
    output: (_, __, turn = newest.turn) => turn.output,
    events: async (type, _, turn = newest.turn) => (await Array.fromAsync(turn)).filter((event) => !type || event.type === type),
    async until(type, _, turn = newest.turn) {
      for await (const event of turn) if (event.type === type) return event;
      assert.fail(`the turn had no ${type}`);
    },
    abort: (_, __, turn = newest.turn) => turn.abort(),
    steer: (text, _, turn = newest.turn) => turn.steer(text),

    runs: async (options) => (newest.runs = await open(async (all) => new Runs(all), options)),
    ...runVerbs(newest, withHandlers),

    serve: async (options) => (newest.host = await open(serveTools, withHandlers(options))),
    drain: (_, __, host = newest.host) => host.drain({ timeout: milliseconds(wiring.get(host).options.drainTimeout) }),
    ended: (_, __, host = newest.host) => host.closed,

    entered: (key) => callbacks[key].entered,
    release: (key) => callbacks[key].release(),
    withdrawn: async (key) => aborted((await callbacks[key].entered).signal),
    calls: (key) => callbacks[key].calls,
    keys: (key) => callbacks[key].keys,

    cut: (_, __, peer) => proxyOf(peer).cut(),
    cutEvery: (bytes, _, peer) => (proxyOf(peer).cutAfterBytes = bytes),
    lose(what, _, peer) {
      const direction = { requests: "up", replies: "down" }[what];
      proxyOf(peer).mute(direction);
      proxyOf(peer).lost = once(proxyOf(peer), `lost ${direction}`);
    },
    dropReply: (_, __, peer) => (proxyOf(peer).dropsReply = true),
    lost: (_, __, peer) => proxyOf(peer).lost,
    refuse: (isDown, _, peer) => void refuse(isDown, proxyOf(peer)),
    refused: (_, __, peer) => proxyOf(peer).refused,
    goDown: (_, __, peer) => (refuse(true, proxyOf(peer)).cut(), proxyOf(peer).refused),
    connections: (_, __, peer) => proxyOf(peer).connections,
    sent: (method, _, peer) => seenBy(peer).sent(method).map((/** @type {Fields} */ frame) => frame.params),

    token: (flags) => newest.gateway.token(...flags),
    async stop(signal, _, gateway = newest.gateway) {
      gateway.exited = gateway.stop(signal);
      if (signal === "SIGTERM") while ((await fetch(`${gateway.url}/readyz`).catch(() => null))?.ok);
      return gateway;
    },
    exited: (_, __, gateway = newest.gateway) => gateway.exited,
    async model({ text, call, unfinished, goesOn, usage }) {
      if (!goesOn) newest.request = await newest.gateway.nextRequest();
      const request = newest.request.text(text);
      if (call) request.toolCall("call_1", call, {});
      if (!unfinished) request.finish(call ? "tool_calls" : "stop", usage);
    },
    async start() {
      newest.gateway = await newest.gateway.another();
      for (const { proxy } of wiring.values()) proxy.target = newest.gateway;
    },

    value: (value) => value,
    logged: () => log.mock.calls.map((call) => format(...call.arguments)).join("\n"),
    async await(name) {
      const [outcome] = await named[name].pending;
      if (outcome.status === "rejected") throw outcome.reason;
      return outcome.value;
    },
    statuses: (_, __, peer) => seenBy(peer).statuses,
    statusErrors: (_, __, peer) => seenBy(peer).errors,
    acked: (_, __, peer) => seenBy(peer).frame((/** @type {Fields} */ frame) => frame.method === "gateway/ack"),
  };
}
