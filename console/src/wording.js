/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * One turn often costs less than a cent, so small amounts keep two digits that are not zero.
 * @param {number} amount
 */
export function dollars(amount) {
  const isUnderACent = amount > 0 && amount < 0.01;
  return amount.toLocaleString("en", { style: "currency", currency: "USD", maximumSignificantDigits: isUnderACent ? 2 : undefined });
}

/** @param {number} bytes */
export function fileSize(bytes) {
  if (bytes < 2 ** 10) return plural(bytes, "byte");
  return bytes < 2 ** 20 ? `${Math.round(bytes / 2 ** 10)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {number} time milliseconds since the Unix epoch */
export function when(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}

/**
 * Spells out the characters that hide or reorder text, so that a command reads as it will run.
 * @param {string} text
 */
export function revealed(text) {
  const hidden = /(?![\t\n\r])[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff]/gu;
  return text.replace(hidden, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
