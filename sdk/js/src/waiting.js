// Timers, retries and waits, each bounded by a deadline or an abort signal.

import { ignore, JangateError, timedOut } from "./errors.js";

const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 5000;
/** A longer delay overflows, and fires at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** @typedef {ReturnType<typeof setTimeout> | undefined} Timer */

/** @param {number} ms @param {() => void} action @returns {Timer} */
export const after = (ms, action) => setTimeout(action, Math.min(ms, LONGEST_TIMER_MS));

/**
 * @template T
 * @typedef {{ promise: Promise<T>, resolve: (value: T | Promise<T>) => void, reject: (error: unknown) => void }} Deferred
 */

/**
 * A promise with its `resolve` and `reject`. Its rejection is never reported as unhandled.
 * @template T
 * @returns {Deferred<T>}
 */
export function deferred() {
  const result = /** @type {Deferred<T>} */ ({});
  result.promise = new Promise((resolve, reject) => Object.assign(result, { resolve, reject }));
  result.promise.catch(ignore);
  return result;
}

/**
 * @template T
 * @param {Promise<T>} promise
 * @param {{ what: string, timeout: number, signal?: AbortSignal }} bounds
 * @returns {Promise<T>}
 */
export function within(promise, { what, timeout, signal }) {
  /** @type {Deferred<T>} */
  const outcome = deferred();
  const abort = () => outcome.reject(signal?.reason);
  const timer = after(timeout, () => outcome.reject(timedOut(what)));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  promise.then(outcome.resolve, outcome.reject);
  return outcome.promise.finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  });
}

/** Ends early, without an error, if the signal aborts. @param {number} timeout @param {AbortSignal} [signal] */
export const pause = (timeout, signal) => within(new Promise(ignore), { what: "", timeout, signal }).catch(ignore);

/** Jittered, so that a restarted gateway's clients do not all come back at once. @param {number} failures */
export const backoff = (failures) =>
  Math.min(FIRST_DELAY_MS * 2 ** failures, LONGEST_DELAY_MS) * (0.5 + Math.random() / 2);

/**
 * Throws the last error once the time is up.
 * @template T
 * @param {() => Promise<T>} attempt
 * @param {{ timeout: number, signal: AbortSignal, when?: (error: JangateError) => boolean }} policy
 * @returns {Promise<T>}
 */
export async function retry(attempt, { timeout, signal, when = (error) => error.retryable }) {
  const deadline = Date.now() + timeout;
  for (let failures = 0; ; failures++) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      const left = deadline - Date.now();
      if (!(error instanceof JangateError) || left <= 0 || !when(error)) throw error;
      await pause(Math.min(backoff(failures), left), signal);
    }
  }
}
