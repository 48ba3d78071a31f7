/** @import { RpcError, Run } from "./wire.js" */

export class JangateError extends Error {
  /**
   * @param {string} message
   * @param {{ kind?: string, code?: number, retryable?: boolean, data?: unknown, cause?: unknown }} [details]
   */
  constructor(message, { kind, code, retryable = false, data, cause } = {}) {
    super(message, cause === undefined ? undefined : { cause });
    this.name = "JangateError";
    /** The JSON-RPC code, close code or HTTP status, if the gateway gave one. */
    this.code = code ?? null;
    this.kind = kind ?? null;
    this.retryable = retryable;
    this.data = data;
  }
}

/** The model's answer does not satisfy the turn's `outputSchema`. */
export class InvalidOutputError extends JangateError {
  /** @param {string} message @param {string} text */
  constructor(message, text) {
    super(message, { kind: "invalid_output" });
    this.name = "InvalidOutputError";
    /** All that the model wrote in the turn. */
    this.text = text;
  }
}

/** A run ended with an error. `kind` says which. */
export class RunFailedError extends JangateError {
  /** @param {Run} run */
  constructor(run) {
    super(run.error?.message ?? "the run failed", { kind: run.error?.kind ?? "error" });
    this.name = "RunFailedError";
    this.run = run;
  }
}

/** A run was stopped. `kind` says by what. */
export class RunCancelledError extends JangateError {
  /** @param {Run} run */
  constructor(run) {
    super(run.error?.message ?? "the run was cancelled", { kind: run.error?.kind ?? "cancelled" });
    this.name = "RunCancelledError";
    this.run = run;
  }
}

/** A tool throws this to tell the model what went wrong. The text of any other error is only logged. */
export class ToolError extends Error {
  name = "ToolError";
}

/** A request that never ran, and so is safe to send on another lease. */
export class Unsent extends JangateError {
  /** @param {JangateError} reason */
  constructor({ message, kind, code }) {
    super(message, { kind: kind ?? undefined, code: code ?? undefined, retryable: true });
  }
}

/** @type {Record<number, [kind: string, retryable: boolean]>} */
const CLOSE_CODES = {
  1009: ["too_large", false],
  1011: ["runtime_exited", true],
  1012: ["draining", true],
  1013: ["no_capacity", true],
  4401: ["unauthenticated", false],
  4403: ["forbidden", false],
  4409: ["superseded", false],
  4429: ["rate_limited", true],
};

/** @param {{ code: number, reason?: string }} close */
export function errorFromClose({ code, reason }) {
  const [kind, retryable] = CLOSE_CODES[code] ?? ["connection_lost", true];
  return new JangateError(reason || `the connection closed with the code ${code}`, { kind, code, retryable });
}

/** @param {RpcError} error */
export function errorFromRpc({ code, message, data }) {
  const { kind, retryable } = /** @type {{ kind?: string, retryable?: boolean }} */ (data ?? {});
  return new JangateError(message, { code, kind: kind === "taken_over" ? "superseded" : kind, retryable, data });
}

/** @param {string} message @param {unknown} [cause] */
export const connectionLost = (message, cause) =>
  new JangateError(message, { kind: "connection_lost", retryable: true, cause });

/** @param {string} message */
export const invalidRequest = (message) => new JangateError(message, { kind: "invalid_request" });

/** @param {string} what */
export const timedOut = (what) => new JangateError(`${what} took too long`, { kind: "timeout", retryable: true });

/** @param {string} what */
export const closedError = (what) => new JangateError(`the ${what} is closed`, { kind: "closed" });

/** @param {unknown} thrown */
export const messageOf = (thrown) => (thrown instanceof Error ? thrown.message : String(thrown));

/** @param {unknown} thrown */
export const asJangateError = (thrown) =>
  thrown instanceof JangateError ? thrown : new JangateError(messageOf(thrown), { cause: thrown });

/** @param {unknown} error @param {string[]} kinds */
export const hasKind = (error, ...kinds) => error instanceof JangateError && kinds.includes(error.kind ?? "");

export function ignore() {}

/**
 * Calls one of the app's observers, whose faults must not upset the connection.
 * @template {unknown[]} Args
 * @param {((...args: Args) => unknown) | undefined} observer
 * @param {Args} args
 */
export function notify(observer, ...args) {
  if (observer) (async () => observer(...args))().catch((error) => console.error("jangate: a callback failed:", error));
}
