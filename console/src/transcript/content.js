import { element } from "../dom.js";

/** @import { Content } from "../../../sdk/js/src/index.js" */

/** @param {Content | null | undefined} content */
export function textOf(content) {
  if (typeof content === "string") return content;
  return (content ?? []).flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

/** @param {Content} content */
export function imagesOf(content) {
  const urls = typeof content === "string" ? [] : content.flatMap((part) => (part.type === "image_url" ? [part.image_url.url] : []));
  return urls.filter((url) => url.startsWith("data:image/")).map((src, index) => element("img", { src, alt: `Image ${index + 1}` }));
}

/** @param {Content} content */
export function userMessage(content) {
  return element("article", { class: "user", "aria-label": "You" }, ...imagesOf(content), element("p", {}, textOf(content)));
}
