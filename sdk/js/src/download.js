import { closedError, invalidRequest, JangateError, notify } from "./errors.js";
import { fetchBytes } from "./http.js";
import { backoff, pause } from "./waiting.js";

/** @import { ByteReply } from "./http.js" */
/** @import { Abortable, ByteRange, Watched } from "./options.js" */
/** @import { Routes } from "./routes.js" */

/** How many connections in a row may bring nothing. */
const MAX_FRUITLESS_TRIES = 5;

/** A file that has begun to arrive. Read it once, or cancel its `body`. A lost connection is resumed. */
export class Download {
  /** @param {Routes} routes @param {string} route @param {Abortable & ByteRange & Watched} options */
  static async open(routes, route, { offset, length, onProgress, signal: given }) {
    const hangUp = new AbortController();
    const signal = AbortSignal.any([hangUp.signal, routes.untilClosed(given)]);
    const ask = (/** @type {Record<string, string>} */ headers) => routes.persist(fetchBytes, "GET", route, { headers, signal });
    const range = rangeOf({ offset, length });
    const reply = await ask(range ? { range } : {});
    if (range && reply.status !== 206 && sizeOf(reply) !== 0) {
      hangUp.abort();
      throw new JangateError("the whole file came in place of the range", { kind: "protocol_error" });
    }
    return new Download(reply, resumed(reply, ask, signal), hangUp, onProgress);
  }

  /**
   * Use `files.get` or `files.shared.download`.
   * @param {ByteReply} reply
   * @param {AsyncIterator<Uint8Array, void>} chunks
   * @param {AbortController} hangUp
   * @param {Watched["onProgress"]} onProgress
   */
  constructor(reply, chunks, hangUp, onProgress) {
    this.name = nameOf(reply);
    this.mediaType = reply.headers.get("content-type") ?? "application/octet-stream";
    /** The bytes that will arrive. Null if a proxy hides that. */
    this.size = sizeOf(reply);
    let loaded = 0;
    const pull = async (/** @type {ReadableStreamDefaultController<Uint8Array>} */ stream) => {
      try {
        const { value } = await chunks.next();
        if (value || loaded === 0) notify(onProgress, { loaded: (loaded += value?.length ?? 0), total: this.size });
        if (value) stream.enqueue(value);
        else stream.close();
      } catch (error) {
        hangUp.abort();
        throw error;
      }
    };
    /** @type {ReadableStream<Uint8Array>} */
    this.body = new ReadableStream({ pull, cancel: () => hangUp.abort(closedError("download")) }, { highWaterMark: 0 });
  }

  async blob() {
    // `Response` would do this too, but browsers replace the stream's error with one of their own.
    const [reader, parts] = [this.body.getReader(), /** @type {Blob[]} */ ([])];
    for (let read; !(read = await reader.read()).done; ) parts.push(new Blob([/** @type {BlobPart} */ (read.value)]));
    return new Blob(parts, { type: this.mediaType });
  }

  async bytes() {
    return new Uint8Array(await (await this.blob()).arrayBuffer());
  }

  async text() {
    return (await this.blob()).text();
  }
}

/**
 * The reply's bytes, and after a lost connection the rest of that same version of the file.
 * @param {ByteReply} first
 * @param {(headers: Record<string, string>) => Promise<ByteReply>} ask
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Uint8Array, void>}
 */
async function* resumed(first, ask, signal) {
  const [size, version] = [sizeOf(first), first.headers.get("etag")];
  const start = Number(first.headers.get("content-range")?.match(/\d+/) ?? 0);
  for (let reply = first, loaded = 0, fruitlessTries = 0; ; ) {
    try {
      for await (const chunk of reply.chunks) {
        [loaded, fruitlessTries] = [loaded + chunk.length, 0];
        yield chunk;
      }
      return;
    } catch (error) {
      signal.throwIfAborted();
      if (loaded === size) return;
      if (size === null || !version || fruitlessTries >= MAX_FRUITLESS_TRIES) throw error;
    }
    await pause(backoff(fruitlessTries++), signal);
    reply = await ask({ range: `bytes=${start + loaded}-${start + size - 1}`, "if-range": version });
    if (reply.status !== 206) throw new JangateError("the file changed during its download", { kind: "file_changed" });
  }
}

/** @param {ByteRange} range */
function rangeOf({ offset = 0, length }) {
  if (!Number.isSafeInteger(offset)) throw invalidRequest("offset must be a whole number");
  if (length === undefined) return offset === 0 ? null : offset < 0 ? `bytes=${offset}` : `bytes=${offset}-`;
  if (!Number.isSafeInteger(length) || length < 1 || offset < 0) throw invalidRequest("length must be 1 or more, with an offset of 0 or more");
  return `bytes=${offset}-${offset + length - 1}`;
}

/** @param {ByteReply} reply */
function sizeOf({ headers }) {
  const length = headers.get("content-length");
  return length === null || headers.has("content-encoding") ? null : Number(length);
}

/** @param {ByteReply} reply */
function nameOf({ headers }) {
  const disposition = headers.get("content-disposition") ?? "";
  const encoded = disposition.match(/filename\*=UTF-8''([^;"]+)$/i)?.[1];
  return encoded ? decodeURIComponent(encoded) : (disposition.match(/filename="([^"]*)"/)?.[1] ?? "");
}
