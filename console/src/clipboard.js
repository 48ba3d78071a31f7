import { announce } from "./dom.js";
import { showNotice } from "./notices.js";

const CONFIRMATION_MS = 1500;

/**
 * @param {string} text
 * @param {HTMLElement} source the button, which says for a moment that it worked
 */
export async function copy(text, source) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    return showNotice("Copying needs https or localhost, and the browser's permission. Select the text instead.");
  }
  announce("Copied");
  source.classList.add("copied");
  setTimeout(() => source.classList.remove("copied"), CONFIRMATION_MS);
}
