import { Download } from "./download.js";
import { withQuery } from "./routes.js";

/** @import { ByteRange, InProfile, Watched } from "./options.js" */
/** @import { Routes } from "./routes.js" */
/** @import { Event, FileLink, RunRecord, SharedFile } from "./wire.js" */

/** The file that an event shares, also from within a subagent. @param {Event | RunRecord} event @returns {SharedFile | null} */
export function sharedFileOf(event) {
  if (event.type === "subagent") return sharedFileOf(event.event);
  return event.type === "file" ? event : null;
}

/** The copies that agents have handed to the user with `share_file`. */
export class SharedFiles {
  #routes;
  #profile;

  /** Use `files.shared`. @param {Routes} routes @param {string} [profile] */
  constructor(routes, profile) {
    this.#routes = routes;
    this.#profile = profile;
  }

  /** An address that needs no token, for five minutes. @param {string} fileId @param {InProfile} [options] @returns {Promise<FileLink>} */
  async link(fileId, { profile, signal } = {}) {
    /** @type {FileLink} */
    const link = await this.#routes.call("POST", this.#routeOf(fileId, profile, "/link"), { signal: this.#routes.untilClosed(signal) });
    return link.url.startsWith("/") ? { ...link, url: this.#routes.base + link.url } : link;
  }

  /** Resolves once the file begins to arrive. @param {string} fileId @param {InProfile & ByteRange & Watched} [options] */
  async download(fileId, { profile, ...options } = {}) {
    return Download.open(this.#routes, this.#routeOf(fileId, profile), options);
  }

  /** @param {string} fileId @param {InProfile} [options] */
  async delete(fileId, { profile, signal } = {}) {
    await this.#routes.call("DELETE", this.#routeOf(fileId, profile), { signal: this.#routes.untilClosed(signal) });
  }

  /** @param {string} fileId */
  #routeOf(fileId, profile = this.#profile, rest = "") {
    return withQuery(`/v1/shared-files/${encodeURIComponent(fileId)}${rest}`, { profile });
  }
}
