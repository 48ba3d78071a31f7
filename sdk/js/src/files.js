import { Download } from "./download.js";
import { invalidRequest } from "./errors.js";
import { withQuery } from "./routes.js";
import { SharedFiles } from "./shared-files.js";
import { upload } from "./upload.js";

/** @import { ByteRange, FileData, InProject, Page, Watched } from "./options.js" */
/** @import { Routes } from "./routes.js" */
/** @import { FileEntry, FileList } from "./wire.js" */

/** The files of the user's project. A path is from its top, with `/` between names. */
export class Files {
  #routes;
  #profile;

  /** Use `client.files` or `runs.files`. @param {Routes} routes @param {string} [profile] */
  constructor(routes, profile) {
    this.#routes = routes;
    this.#profile = profile;
    this.shared = new SharedFiles(routes, profile);
  }

  /**
   * Makes or replaces a file, and its folders. If it fails, the old file stays.
   * @param {string} path
   * @param {FileData} data A string is the file's text.
   * @param {InProject & Watched & { size?: number }} [options] `size` is that of a stream, if you know it.
   * @returns {Promise<FileEntry>}
   */
  async put(path, data, { size, onProgress, signal, ...place } = {}) {
    return upload(this.#routes, this.#routeOf(path, place), data, { size, onProgress, signal: this.#routes.untilClosed(signal) });
  }

  /** Resolves once the file begins to arrive. @param {string} path @param {InProject & ByteRange & Watched} [options] */
  async get(path, { cwd, profile, ...options } = {}) {
    return Download.open(this.#routes, this.#routeOf(path, { cwd, profile }), options);
  }

  /** One page of a folder, by name. @param {string} [path] @param {InProject & Page} [options] @returns {Promise<FileList>} */
  list(path, { cwd, profile = this.#profile, limit, cursor, signal } = {}) {
    const route = withQuery("/v1/files", { path, cwd, profile, limit, cursor });
    return this.#routes.call("GET", route, { signal: this.#routes.untilClosed(signal) });
  }

  /** All that a folder holds. Pages of `limit` are read as they are needed. @param {string} [path] @param {InProject & Page} [options] */
  async *all(path, { cursor, ...options } = {}) {
    do {
      const page = await this.list(path, { ...options, cursor });
      yield* page.files;
      cursor = page.nextCursor;
    } while (cursor);
  }

  /** A folder has to be empty, unless `recursive` is set. @param {string} path @param {InProject & { recursive?: boolean }} [options] */
  async delete(path, { recursive, signal, ...place } = {}) {
    const route = this.#routeOf(path, place, { recursive: recursive ? "true" : undefined });
    await this.#routes.call("DELETE", route, { signal: this.#routes.untilClosed(signal) });
  }

  /** @param {string} path @param {InProject} place @param {Record<string, string | undefined>} [query] */
  #routeOf(path, { cwd, profile = this.#profile }, query) {
    const names = path.split("/").filter((name) => name !== ".");
    // A URL resolves `..` before it is sent, which would lead to another route.
    if (names.includes("..") || names.every((name) => name === "")) throw invalidRequest(`${JSON.stringify(path)} names no file inside the project`);
    if (/\p{Surrogate}/u.test(path)) throw invalidRequest(`${JSON.stringify(path)} is not valid Unicode`);
    return withQuery(`/v1/files/${names.map(encodeURIComponent).join("/")}`, { cwd, profile, ...query });
  }
}
