// Sends a file's bytes: with XMLHttpRequest in a browser, whose fetch tells no progress, and elsewhere as a stream.

import { hasKind, ignore, invalidRequest, notify, timedOut } from "./errors.js";
import { fetchJson } from "./http.js";
import { after } from "./waiting.js";

/** @import { HttpRequest, Transport } from "./http.js" */
/** @import { FileData, Watched } from "./options.js" */
/** @import { Routes } from "./routes.js" */
/** @import { Timer } from "./waiting.js" */

/** @typedef {Blob | AsyncIterable<Uint8Array>} Source */

const CHUNK_BYTES = 256 * 1024;

/** @param {Routes} routes @param {string} route @param {FileData} data @param {Watched & { size?: number, signal: AbortSignal }} options */
export async function upload(routes, route, data, { size, onProgress, signal }) {
  const source = await sourceOf(data, size, signal);
  const canRepeat = source instanceof Blob;
  const total = canRepeat ? source.size : (size ?? null);
  const send = (/** @type {HttpRequest} */ request) => sendOnce(request, source, total, onProgress);
  if (canRepeat) return routes.persist(send, "PUT", route, { signal, when: (error) => !hasKind(error, "quota_exceeded") });
  // A stream can be read only once, so another request waits out an outage or a stale token first.
  await routes.call("GET", "/v1/me", { signal });
  /** @type {Promise<any> | undefined} */
  let sent;
  return routes.persist((request) => (sent ??= send(request)), "PUT", route, { signal, when: () => !sent });
}

/** @param {FileData} data @param {number | undefined} size @param {AbortSignal} signal @returns {Promise<Source>} */
async function sourceOf(data, size, signal) {
  if (data instanceof Blob) return data;
  if (typeof data === "string" || data instanceof ArrayBuffer || ArrayBuffer.isView(data)) return new Blob([data]);
  if (!(data instanceof ReadableStream || Symbol.asyncIterator in Object(data))) throw invalidRequest("data must be a string, a Blob, bytes or a stream");
  if (size !== undefined && !(Number.isSafeInteger(size) && size >= 0)) throw invalidRequest("size must be a whole number of bytes");
  const chunks = checked(data instanceof ReadableStream ? readStream(data, signal) : data, size);
  if (!globalThis.XMLHttpRequest) return chunks;
  // A browser sends a stream only over HTTP/2, if at all. It keeps blobs outside the page's memory.
  const parts = [];
  for await (const chunk of chunks) {
    signal.throwIfAborted();
    parts.push(new Blob([/** @type {BlobPart} */ (chunk)]));
  }
  return new Blob(parts);
}

/** @param {HttpRequest} request @param {Source} source @param {number | null} total @param {Watched["onProgress"]} onProgress */
async function sendOnce(request, source, total, onProgress) {
  const failure = new AbortController();
  const signal = AbortSignal.any(request.signal ? [request.signal, failure.signal] : [failure.signal]);
  /** @type {Timer} */
  let silence;
  const report = (/** @type {number} */ loaded) => {
    if (signal.aborted) return;
    clearTimeout(silence);
    silence = after(request.timeout, () => failure.abort(timedOut("the upload")));
    notify(onProgress, { loaded, total });
  };
  const chunks = source instanceof Blob ? readBlob(source) : source;
  const transport = source instanceof Blob && globalThis.XMLHttpRequest ? byXhr(source, report) : byStream(chunks, total, report, failure);
  try {
    report(0);
    return await fetchJson({ ...request, headers: { "content-type": "application/octet-stream" }, timeout: Infinity, signal, transport });
  } finally {
    clearTimeout(silence);
    failure.abort();
  }
}

/** @param {Blob} blob @param {(loaded: number) => void} report @returns {Transport} */
function byXhr(blob, report) {
  return (url, { method, headers, signal }) =>
    new Promise((resolve, reject) => {
      const xhr = new globalThis.XMLHttpRequest();
      xhr.open(method, url);
      headers.forEach((value, name) => xhr.setRequestHeader(name, value));
      xhr.upload.onprogress = ({ loaded }) => report(loaded);
      xhr.onload = () => resolve(new Response(xhr.responseText || null, { status: xhr.status }));
      xhr.onerror = xhr.onabort = () => reject(new Error("the request failed"));
      signal.addEventListener("abort", () => xhr.abort());
      xhr.send(blob);
    });
}

/**
 * @param {AsyncIterable<Uint8Array>} chunks
 * @param {number | null} total
 * @param {(loaded: number) => void} report
 * @param {AbortController} failure Gets the source's own error, which fetch would report as the network's.
 * @returns {Transport}
 */
function byStream(chunks, total, report, failure) {
  return (url, init) => {
    const iterator = chunks[Symbol.asyncIterator]();
    failure.signal.addEventListener("abort", () => iterator.return?.().catch(ignore));
    let loaded = 0;
    const pull = async (/** @type {ReadableStreamDefaultController<Uint8Array>} */ stream) => {
      const { done, value } = await iterator.next().catch((error) => (failure.abort(error), Promise.reject(error)));
      // Closing the stream would tell the gateway that the file is whole.
      failure.signal.throwIfAborted();
      if (done) return stream.close();
      stream.enqueue(value);
      report((loaded += value.length));
    };
    if (total !== null) init.headers.set("content-length", String(total));
    // Unless redirects are errors, fetch keeps all that it has sent, to send it again.
    const streaming = { body: new ReadableStream({ pull }, { highWaterMark: 0 }), duplex: "half", window: null };
    return fetch(url, { ...init, ...streaming, redirect: "error" });
  };
}

/** @param {Blob} blob */
async function* readBlob(blob) {
  for (let start = 0; start < blob.size; start += CHUNK_BYTES) yield new Uint8Array(await blob.slice(start, start + CHUNK_BYTES).arrayBuffer());
}

/** Not every browser can loop over a stream. @param {ReadableStream<Uint8Array>} stream @param {AbortSignal} signal */
async function* readStream(stream, signal) {
  const reader = stream.getReader();
  const cancel = () => reader.cancel().catch(ignore);
  signal.addEventListener("abort", cancel);
  try {
    for (let read; !(read = await reader.read()).done; ) yield read.value;
    signal.throwIfAborted();
  } finally {
    signal.removeEventListener("abort", cancel);
    cancel();
  }
}

/** A stream's bytes, in small pieces. It fails unless there are `size` of them. @param {AsyncIterable<unknown>} stream @param {number} [size] */
async function* checked(stream, size) {
  let count = 0;
  // With the last bytes the gateway saves the file, so they wait until no more follow.
  let last;
  for await (const item of stream) {
    const bytes = typeof item === "string" ? new TextEncoder().encode(item) : item;
    if (!(bytes instanceof Uint8Array)) throw invalidRequest("a stream must give bytes or strings");
    for (let start = 0; start < bytes.length; start += CHUNK_BYTES) {
      const chunk = bytes.subarray(start, start + CHUNK_BYTES);
      count += chunk.length;
      if (count > (size ?? Infinity)) throw invalidRequest(`the stream has more than its size of ${size} bytes`);
      if (count === size) last = chunk;
      else yield chunk;
    }
  }
  if (count < (size ?? 0)) throw invalidRequest(`the stream ended after ${count} of its ${size} bytes`);
  if (last) yield last;
}
