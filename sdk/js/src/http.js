// One HTTP request to the gateway, and its reply as JSON, as events or as bytes.

import { connectionLost, ignore, invalidRequest, JangateError } from "./errors.js";
import { decode } from "./frames.js";
import { SseParser } from "./sse.js";
import { within } from "./waiting.js";

/** @import { SseEvent } from "./sse.js" */

/**
 * @typedef {object} HttpRequest
 * @property {string} base
 * @property {string} method
 * @property {string} path
 * @property {string} token
 * @property {Record<string, string>} [headers]
 * @property {string} [body] JSON.
 * @property {number} timeout For the whole reply, or for each silence of a stream.
 * @property {AbortSignal} [signal]
 * @property {Transport} [transport] In place of `fetch`.
 */

/** @typedef {(url: string, init: { method: string, headers: Headers, body?: string, signal: AbortSignal }) => Promise<Response>} Transport */
/** @typedef {{ status: number, headers: Headers, chunks: AsyncIterable<Uint8Array> }} ByteReply */

/** @param {HttpRequest} request @returns {Promise<any>} Null for a 204. */
export function fetchJson(request) {
  return exchange(request, async (response) => {
    if (response.status === 204) return null;
    const body = await readJson(request, response);
    if (!body) throw unexpected(request, response);
    return body;
  });
}

/** @param {HttpRequest} request @returns {Promise<AsyncGenerator<SseEvent> | null>} Null for a 204. */
export function fetchEvents(request) {
  return exchange({ ...request, headers: { ...request.headers, accept: "text/event-stream" } }, async (response) => {
    if (response.status === 204) return null;
    if (!response.body || !response.headers.get("content-type")?.startsWith("text/event-stream")) throw unexpected(request, response);
    return readEvents(chunksOf(request, response.body, "the next event"));
  });
}

/** @param {HttpRequest} request @returns {Promise<ByteReply>} */
export function fetchBytes(request) {
  /** A browser's cache would answer ranges itself, and keep a copy of the file. @type {Transport} */
  const transport = (url, init) => fetch(url, { ...init, cache: "no-store" });
  return exchange({ ...request, transport }, async (response) => {
    if (!response.body) throw unexpected(request, response);
    return { status: response.status, headers: response.headers, chunks: chunksOf(request, response.body, "the download") };
  });
}

/**
 * @template T
 * @param {HttpRequest} request
 * @param {(response: Response) => Promise<T>} read Gets a response that succeeded.
 */
async function exchange(request, read) {
  const { base, method, path, body, timeout, signal, transport = fetch } = request;
  const headers = headersOf(request);
  const hangUp = new AbortController();
  const send = async () => {
    const response = await transport(base + path, { method, headers, body, signal: hangUp.signal }).catch((cause) => {
      throw connectionLost(`cannot reach ${base}`, cause);
    });
    if (response.ok) return read(response);
    // A proxy's error page is not JSON.
    const { detail, kind, retryable = response.status >= 502 } = (await readJson(request, response)) ?? {};
    throw new JangateError(detail ?? unexpected(request, response).message, { code: response.status, kind, retryable });
  };
  try {
    return await within(send(), { what: `${method} ${path}`, timeout, signal });
  } catch (error) {
    hangUp.abort();
    throw error;
  }
}

/** @param {HttpRequest} request */
function headersOf({ token, body, headers }) {
  try {
    return new Headers({ authorization: `Bearer ${token}`, ...(body && { "content-type": "application/json" }), ...headers });
  } catch {
    // The cause is left out, since it quotes the token.
    throw invalidRequest("a token or an idempotency key must be one line of ASCII");
  }
}

/** @param {HttpRequest} request @param {Response} response */
const readJson = (request, response) => response.text().then(decode, (cause) => Promise.reject(cutShort(request, cause)));

/** @param {AsyncIterable<Uint8Array>} chunks */
async function* readEvents(chunks) {
  const parser = new SseParser();
  for await (const chunk of chunks) yield* parser.push(chunk);
}

/** @param {HttpRequest} request @param {ReadableStream<Uint8Array>} body @param {string} what Names it in a timeout. */
function chunksOf(request, body, what) {
  const { timeout, signal } = request;
  const reader = body.getReader();
  // An abort frees the connection even while nobody is reading.
  const hangUp = () => reader.cancel().catch(ignore);
  signal?.addEventListener("abort", hangUp);
  return (async function* () {
    try {
      for (;;) {
        const reading = reader.read().catch((cause) => Promise.reject(cutShort(request, cause)));
        const { value } = await within(reading, { what, timeout, signal });
        if (!value) return;
        yield value;
      }
    } finally {
      signal?.removeEventListener("abort", hangUp);
      hangUp();
    }
  })();
}

/** @param {HttpRequest} request @param {unknown} cause */
const cutShort = ({ method, path }, cause) => connectionLost(`the answer to ${method} ${path} was cut short`, cause);

/** @param {HttpRequest} request @param {Response} response */
const unexpected = ({ method, path }, { status }) => new JangateError(`unexpected answer to ${method} ${path} (${status})`, { code: status });
