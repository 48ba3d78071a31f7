// The types of what an app passes in.

/** @import { JangateError } from "./errors.js" */
/** @import { OutputOptions } from "./output.js" */
/** @import { Capability, Content, Decision, Notice, OnBusy, PermissionRequest, RunStatus, SessionStartParams, TurnStartParams } from "./wire.js" */

/** @typedef {"connected" | "reconnecting" | "closed"} Status */

/**
 * What clients and tool hosts share. Times are in milliseconds.
 * @typedef {object} GatewayOptions
 * @property {string | URL} url The gateway's http(s) address, with any path prefix.
 * @property {string | (() => string | Promise<string>)} token A function is called whenever a token is needed.
 * @property {(direction: "in" | "out", frame: any) => void} [onFrame] Sees every frame, with the token redacted.
 * @property {(status: Status, error?: JangateError) => void} [onStatus]
 * @property {(notice: Notice) => void} [onNotice]
 * @property {number} [connectTimeout] How long the first connection is tried for.
 * @property {number} [reconnectTimeout] How long a lost one is tried for.
 * @property {number} [requestTimeout] How long a request may go unanswered while connected.
 * @property {number} [pingInterval] A socket that is silent for this long is pinged, and after as long again is dropped.
 * @property {new (url: string) => any} [WebSocket] In place of the global one.
 */

/** @typedef {{ getItem(key: string): string | null, setItem(key: string, value: string): void, removeItem(key: string): void }} Store */
/** @typedef {GatewayOptions & { profile?: string, storage?: Store }} ConnectOptions */

/**
 * @typedef {object} ToolContext
 * @property {AbortSignal} signal Aborts when the call is withdrawn.
 * @property {string} idempotencyKey Names the call, and is the same if an `idempotent` tool gets it again.
 */

/**
 * @template Context
 * @typedef {(args: any, context: Context) => unknown} ToolFunction
 */

/**
 * @template Context
 * @typedef {{ description?: string, parameters?: object, capability?: Capability, idempotent?: boolean, run: ToolFunction<Context> }} Tool
 */

/**
 * @template [Context=ToolContext]
 * @typedef {Record<string, ToolFunction<Context> | Tool<Context>>} Tools
 */

/** @typedef {{ decision: "deny", reason: string }} Denial The model is told the reason. */

/**
 * @callback PermissionHandler
 * @param {PermissionRequest} request
 * @param {{ signal: AbortSignal }} context The signal aborts when the prompt is withdrawn.
 * @returns {Decision | Denial | boolean | Promise<Decision | Denial | boolean>}
 */

/** @typedef {{ tools?: Tools, onPermission?: PermissionHandler }} Handlers */
/** @typedef {Omit<SessionStartParams, "tools"> & Handlers} SessionOptions */

/**
 * @template [Output=unknown]
 * @typedef {Omit<TurnStartParams, "sessionId" | "input" | "outputSchema"> & OutputOptions<Output>} TurnOptions
 */

/** @typedef {Pick<GatewayOptions, "url" | "token" | "connectTimeout" | "reconnectTimeout" | "requestTimeout">} RunsOptions */
/** @typedef {{ signal?: AbortSignal }} Abortable The signal ends the call, and leaves the run alone. */
/** @typedef {Abortable & { limit?: number, cursor?: string | null }} Page */
/** @typedef {{ threadId?: string, status?: RunStatus, profile?: string }} RunFilter */
/** @typedef {boolean | Decision | Denial | { content: Content, isError?: boolean }} RunAnswer A decision, or a call's result. */

/**
 * @typedef {object} RunParams
 * @property {string} [profile]
 * @property {number} [maxSteps]
 * @property {boolean | "ask"} [approve] The answer to every prompt. The default is "ask" with `onPermission`, and otherwise false.
 * @property {Record<string, unknown>} [metadata]
 * @property {OnBusy} [onBusy]
 */

/**
 * @template [Output=unknown]
 * @typedef {Omit<SessionOptions, "permissions"> & RunParams & OutputOptions<Output>} RunOptions
 */

/**
 * With `takeOver`, another process may have begun the calls that are open, so only reads and idempotent tools are run.
 * @template [Output=unknown]
 * @typedef {Handlers & Pick<OutputOptions<Output>, "outputSchema"> & { takeOver?: boolean }} RunHandlers
 */

/** @typedef {{ loaded: number, total: number | null }} Progress In bytes. `total` is null where it is not known. */
/** @typedef {Abortable & { profile?: string }} InProfile */
/** @typedef {InProfile & { cwd?: string | null }} InProject */
/** @typedef {{ onProgress?: (progress: Progress) => void }} Watched */
/** @typedef {{ offset?: number, length?: number }} ByteRange A negative `offset` counts from the end, and takes no `length`. */
/** @typedef {string | Blob | BufferSource | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array | string>} FileData */

export {};
