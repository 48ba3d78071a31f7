import { announce, byId, element } from "./dom.js";
import { iconButton } from "./icons.js";
import { showNotice } from "./notices.js";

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

/** The images that will go with the next message. */
export class Attachments {
  /** @type {Set<{url: string, size: number}>} */
  #images = new Set();

  get urls() {
    return [...this.#images].map((image) => image.url);
  }

  /** @param {File[]} files */
  async add(files) {
    for (const file of files) {
      const url = this.#objection(file) ? "" : await readDataUrl(file);
      // The limits are checked again, because another paste may have landed during the read.
      const objection = this.#objection(file);
      if (objection || !url) showNotice(`${file.name} was not attached: ${objection ?? "there was no room"}.`);
      else this.#show({ url, size: file.size }, file.name);
    }
  }

  /** @param {string} url of an image that was not sent */
  handBack(url) {
    this.#show({ url, size: (url.length * 3) / 4 }, `Image ${this.#images.size + 1}`);
  }

  clear() {
    this.#images.clear();
    byId("attachments").replaceChildren();
  }

  /** @param {File} file */
  #objection({ type, size }) {
    const total = [...this.#images].reduce((sum, image) => sum + image.size, size);
    if (!TYPES.includes(type)) return "it is not a PNG, JPEG, GIF or WebP image";
    if (size > MAX_BYTES) return "an image can be at most 5 MiB";
    if (this.#images.size >= MAX_COUNT) return `a message holds at most ${MAX_COUNT} images`;
    return total > MAX_TOTAL_BYTES ? "a message holds at most 10 MiB of images" : null;
  }

  /**
   * @param {{url: string, size: number}} image
   * @param {string} name
   */
  #show(image, name) {
    const remove = iconButton("close", `Remove ${name}`, () => {
      this.#images.delete(image);
      item.remove();
      byId("message").focus();
    });
    const item = element("li", {}, element("img", { src: image.url, alt: name }), remove);
    this.#images.add(image);
    byId("attachments").append(item);
    announce(`Attached ${name}`);
  }
}
