import { element } from "../dom.js";

/** @import { Content } from "../../../sdk/js/src/index.js" */

/** @param {Content | null | undefined} content */
export function textOf(content) {
  if (typeof content === "string") return content;
  return (content ?? []).flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

/**
 * Replaces the text of a message, and keeps its images.
 * @param {Content} content
 * @param {string} text
 * @returns {Content}
 */
export function withText(content, text) {
  return typeof content === "string" ? text : [{ type: "text", text }, ...content.filter((part) => part.type !== "text")];
}

/** @param {Content} content */
export function imageUrlsOf(content) {
  const urls = typeof content === "string" ? [] : content.flatMap((part) => (part.type === "image_url" ? [part.image_url.url] : []));
  return urls.filter((url) => url.startsWith("data:image/"));
}

/** @param {Content} content */
export const imagesOf = (content) => imageUrlsOf(content).map((src, index) => element("img", { src, alt: `Image ${index + 1}` }));

/** @param {Content} content */
function pdfNamesOf(content) {
  if (typeof content === "string") return [];
  return content.flatMap((part) => (part.type === "file" ? [element("p", {}, `PDF: ${part.file.filename}`)] : []));
}

/** @param {Content} content */
export function userMessage(content) {
  return element("article", { class: "user", "aria-label": "You" }, ...imagesOf(content), ...pdfNamesOf(content), element("p", {}, textOf(content)));
}
