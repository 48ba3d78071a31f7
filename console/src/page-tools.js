// Tools that run in this page, because only the browser can do what they do.

import { element } from "./dom.js";

const DOWNLOAD_LIFE_MS = 60_000;

/** @param {{name: string, content: string}} file */
function saveFile({ name, content }) {
  // Never a type that the browser would run, since a blob has this page's origin.
  const blob = new Blob([content], { type: "application/octet-stream" });
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_LIFE_MS);
  return `Handed ${name} (${blob.size} bytes) to the browser as a download.`;
}

function localTime() {
  const { timeZone, locale } = Intl.DateTimeFormat().resolvedOptions();
  const local = new Date().toLocaleString("en-GB", { dateStyle: "full", timeStyle: "long" });
  return JSON.stringify({ local, utc: new Date().toISOString(), timeZone, locale }, null, 2);
}

export const pageTools = {
  local_time: {
    description: "The date, time, time zone and locale on the user's device.",
    parameters: { type: "object", properties: {} },
    capability: /** @type {const} */ ("read"),
    run: localTime,
  },
  save_file: {
    description: "Save a text file to the user's device, as a browser download.",
    parameters: {
      type: "object",
      properties: {
        name: { type: "string", description: "A file name with its extension", minLength: 1, maxLength: 128 },
        content: { type: "string" },
      },
      required: ["name", "content"],
      additionalProperties: false,
    },
    run: saveFile,
  },
};
