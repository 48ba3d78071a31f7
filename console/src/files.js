// Files on their way into the project, and those that the agent shares.

import { JangateError } from "../../sdk/js/src/index.js";
import { byId, element } from "./dom.js";
import { icon } from "./icons.js";
import { reporting } from "./notices.js";
import { fileSize, revealed } from "./wording.js";

/** @import { Files, Progress, SharedFile } from "../../sdk/js/src/index.js" */
/** @typedef {{signal: AbortSignal, onProgress: (progress: Progress) => void}} Transfer */

const FOLDER = "uploads";

/**
 * Saves an attachment under a name that is still free, and returns its path.
 * @param {Files} files
 * @param {File} file
 * @param {Transfer & {cwd?: string}} options
 */
export async function saveAttachment(files, file, { cwd, signal, onProgress }) {
  const taken = new Set();
  try {
    for await (const { path } of files.all(FOLDER, { cwd, signal })) taken.add(path);
  } catch (error) {
    if (!(error instanceof JangateError && error.kind === "unknown_file")) throw error;
  }
  let path = `${FOLDER}/${file.name}`;
  for (let copy = 2; taken.has(path); copy++) path = `${FOLDER}/${file.name.replace(/(?<=.)(\.[^.]*)?$/, ` (${copy})$&`)}`;
  return (await files.put(path, file, { cwd, signal, onProgress })).path;
}

/** @param {SharedFile} file */
export function downloadButton({ file_id, name, size }) {
  const attributes = { type: "button", class: "shared-file", "data-file-id": file_id, "aria-label": `Download ${revealed(name)}` };
  return element("button", attributes, icon("down"), revealed(name), element("small", {}, fileSize(size)));
}

/** A link lasts only minutes, so it is asked for at the click. @param {import("./connection.js").Connection} connection */
export function serveDownloads(connection) {
  const download = async (/** @type {MouseEvent} */ { target }) => {
    const fileId = target instanceof Element && target.closest(".shared-file")?.getAttribute("data-file-id");
    if (!fileId) return;
    const { url } = await (await connection.client()).files.shared.link(fileId);
    // Behind a proxy, the gateway may not know the address that this page has.
    element("a", { href: `v1/shared-files/${encodeURIComponent(fileId)}${new URL(url).search}`, download: "" }).click();
  };
  byId("transcript").addEventListener("click", reporting(download));
}
