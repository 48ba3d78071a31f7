import { announce, byId, element } from "./dom.js";
import { iconButton } from "./icons.js";
import { showNotice } from "./notices.js";
import { revealed } from "./wording.js";

/** @typedef {(file: File, transfer: import("./files.js").Transfer) => Promise<string>} Upload Gives the file's path in the project. */

/**
 * @typedef {object} Attachment
 * @property {{url: string, size: number}} [image] What the model is shown.
 * @property {File} [file] What is saved in the project.
 * @property {string} [path] Where, once it is saved.
 */

// The runtime's limits, checked here so that a refusal names the file.
const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_COUNT = 8;
const MAX_BYTES = 5 * 2 ** 20;
const MAX_TOTAL_BYTES = 10 * 2 ** 20;

/**
 * @param {File} file
 * @returns {Promise<string>}
 */
function readDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** The images and files that will go with the next message. */
export class Attachments {
  /** @type {Map<Attachment, HTMLProgressElement>} */
  #items = new Map();
  /** @type {AbortController | null} */
  #uploading = null;
  #upload;

  /** @param {Upload} [upload] Without it, only images are taken. */
  constructor(upload) {
    this.#upload = upload;
  }

  get urls() {
    return this.#images.map((image) => image.url);
  }

  get #images() {
    return [...this.#items.keys()].flatMap(({ image }) => image ?? []);
  }

  /** @param {File[]} files */
  async add(files) {
    for (const file of files) {
      const url = this.#objection(file) ? "" : await readDataUrl(file);
      // The limits are checked again, because another paste may have landed during the read.
      const objection = this.#objection(file);
      const image = objection || !url ? undefined : { url, size: file.size };
      if (image || this.#upload) this.#show({ image, file }, revealed(file.name));
      else showNotice(`${file.name} was not attached: ${objection ?? "there was no room"}.`);
    }
  }

  /** Saves the files in the project, and gives their paths. Null if it was stopped, or is already under way. */
  async upload() {
    if (!this.#upload) return [];
    if (this.#uploading) return null;
    const { signal } = (this.#uploading = new AbortController());
    try {
      for (const [item, bar] of this.#items) {
        if (!item.file || item.path) continue;
        bar.hidden = false;
        item.path = await this.#upload(item.file, { signal, onProgress: ({ loaded, total }) => (bar.value = loaded / (total || 1)) });
      }
      return [...this.#items.keys()].flatMap(({ path }) => path ?? []);
    } catch (error) {
      for (const [item, bar] of this.#items) bar.hidden = !item.path;
      if (signal.aborted) return null;
      throw error;
    } finally {
      this.#uploading = null;
    }
  }

  /** The next conversation may have another project, so what was saved is saved again. */
  stopUploading() {
    this.#uploading?.abort();
    for (const [item, bar] of this.#items) [item.path, bar.hidden] = [undefined, true];
  }

  /** @param {string} url of an image that was not sent */
  handBack(url) {
    this.#show({ image: { url, size: (url.length * 3) / 4 } }, `Image ${this.#images.length + 1}`);
  }

  clear() {
    this.#items.clear();
    byId("attachments").replaceChildren();
  }

  /** Why the model cannot be shown it. @param {File} file */
  #objection({ type, size }) {
    const total = this.#images.reduce((sum, image) => sum + image.size, size);
    if (!TYPES.includes(type)) return "it is not a PNG, JPEG, GIF or WebP image";
    if (size > MAX_BYTES) return "an image can be at most 5 MiB";
    if (this.#images.length >= MAX_COUNT) return `a message holds at most ${MAX_COUNT} images`;
    return total > MAX_TOTAL_BYTES ? "a message holds at most 10 MiB of images" : null;
  }

  /**
   * @param {Attachment} attachment
   * @param {string} name
   */
  #show(attachment, name) {
    const remove = iconButton("close", `Remove ${name}`, () => {
      this.#uploading?.abort();
      this.#items.delete(attachment);
      item.remove();
      byId("message").focus();
    });
    const preview = attachment.image ? element("img", { src: attachment.image.url, alt: name }) : element("span", { title: name }, name);
    const bar = element("progress", { hidden: "", "aria-label": `Uploading ${name}` });
    const item = element("li", {}, preview, bar, remove);
    this.#items.set(attachment, bar);
    byId("attachments").append(item);
    announce(`Attached ${name}`);
  }
}
