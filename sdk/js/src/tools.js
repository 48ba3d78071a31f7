// Plain functions as tools: their declarations, and their results.

import { hasKind, JangateError, messageOf, ToolError } from "./errors.js";
import { toJson } from "./frames.js";

/** @import { Tools } from "./options.js" */
/** @import { Content, ToolDeclaration, ToolRequest, ToolRespondParams } from "./wire.js" */

/** @typedef {{ content: Content, isError?: boolean }} Outcome */

const FAILED = "the tool failed; its log has the cause";
const MAY_HAVE_RUN = "the client restarted before this call had a result, so it may have run; it was not run again";
const MAX_ERROR_LENGTH = 16 * 1024;

/** @param {Tools<any>} tools @returns {ToolDeclaration[]} */
export function declare(tools) {
  return Object.entries(tools).map(([key, tool]) => {
    // The runtime trims names, and its calls have the trimmed one.
    const name = key.trim();
    if (typeof tool === "function") return { name };
    if (typeof tool?.run !== "function") throw invalidTools(`the tool ${name} must be a function, or have a function run`);
    const { description, parameters, capability, idempotent } = tool;
    return { name, description, parameters, capability, idempotent };
  });
}

/** @param {Tools<any>} tools @param {string} name */
export const findDeclared = (tools, name) => declare(tools).find((tool) => tool.name === name);

/** Only a run's calls bring a key. A turn's id is as unique as a run's. @param {ToolRequest} call @param {string} turnId */
export const idempotencyKeyOf = (call, turnId) => call.idempotencyKey ?? `${turnId}:${call.request_id}`;

/**
 * Finds the tool that a prompt names. Prompts have the model's name for it, which the runtime respells if a provider
 * would refuse the declared one.
 * @param {Tools} tools
 * @param {string} advertisedName
 */
export async function findAdvertised(tools, advertisedName) {
  for (const declaration of declare(tools)) {
    if (await isAdvertisedAs(declaration.name, advertisedName)) return declaration;
  }
}

/** @param {string} name @param {string} advertisedName */
async function isAdvertisedAs(name, advertisedName) {
  if (/^[\w-]{1,58}$/.test(name) && !name.includes("__")) return advertisedName === `host__${name}`;
  const stem = (name.match(/[A-Za-z0-9-]+/g)?.join("_") ?? "tool").slice(0, 49).replace(/_$/, "");
  // A page on plain HTTP has no `crypto.subtle`, so the hash is left until it is needed.
  if (!advertisedName.startsWith(`host__${stem}_`)) return false;
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(name));
  return advertisedName === `host__${stem}_${new DataView(digest).getUint32(0).toString(16).padStart(8, "0")}`;
}

/** @param {string} content @returns {Outcome} */
const failure = (content) => ({ content, isError: true });

/**
 * Never throws. An exception's text can hold secrets, so only that of a `ToolError` is passed on.
 * @template Context
 * @param {Tools<Context>} tools
 * @param {ToolRequest} request
 * @param {Context & { signal: AbortSignal }} context
 * @returns {Promise<Outcome>}
 */
export async function runCall(tools, { tool_name: name, args }, context) {
  const [, tool] = Object.entries(tools).find(([key]) => key.trim() === name) ?? [];
  if (!tool) return failure(`this client has no tool named ${name}`);
  let result;
  try {
    result = await (typeof tool === "function" ? tool(args ?? {}, context) : tool.run(args ?? {}, context));
  } catch (error) {
    if (error instanceof ToolError) return failure(error.message.slice(0, MAX_ERROR_LENGTH) || FAILED);
    if (!context.signal.aborted) console.error("jangate: the tool %s failed:", name, error);
    return failure(FAILED);
  }
  try {
    return { content: toContent(result) };
  } catch (error) {
    console.error("jangate: the result of the tool %s is not JSON:", name, error);
    return failure("the tool ran, but its result is not JSON");
  }
}

/**
 * For a call that an earlier page or process may have begun. It is run only if a repeat does no harm.
 * @type {typeof runCall}
 */
export async function runInherited(tools, request, context) {
  const tool = findDeclared(tools, request.tool_name);
  return tool?.capability === "read" || tool?.idempotent ? runCall(tools, request, context) : failure(MAY_HAVE_RUN);
}

/**
 * Sends a call's outcome, unless the call has been withdrawn. Never throws.
 * @param {string} requestId
 * @param {Outcome} outcome
 * @param {AbortSignal} signal
 * @param {(answer: ToolRespondParams) => Promise<unknown>} respond
 * @returns {Promise<unknown>} Why no answer could be given, if so.
 */
export async function answerCall(requestId, outcome, signal, respond) {
  const refusal = await deliver(() => respond({ requestId, ...outcome }), signal);
  // A refused answer leaves the call pending, so the model is told why instead.
  return refusal && deliver(() => respond({ requestId, ...failure(`the tool ran, but its result was refused: ${messageOf(refusal)}`) }), signal);
}

/**
 * Answers a call or a prompt that is still open.
 * @param {() => Promise<unknown>} send
 * @param {AbortSignal} signal
 * @returns {Promise<unknown>} Why the answer was not taken, if so.
 */
export async function deliver(send, signal) {
  try {
    if (!signal.aborted) await send();
  } catch (error) {
    if (!hasKind(error, "not_pending")) return error;
  }
}

/** Parts are copied, so that none of the tool's code runs when they are sent. @param {unknown} result @returns {Content} */
function toContent(result) {
  if (typeof result === "string") return result;
  const json = toJson(result);
  return Array.isArray(result) && result.length > 0 && result.every(isPart) ? JSON.parse(json) : json;
}

/** @param {any} value */
const isPart = (value) =>
  (value?.type === "text" && typeof value.text === "string") ||
  (value?.type === "image_url" && typeof value.image_url?.url === "string") ||
  (value?.type === "file" && typeof value.file?.file_data === "string");

/** @param {string} message */
const invalidTools = (message) => new JangateError(message, { kind: "invalid_tools" });
